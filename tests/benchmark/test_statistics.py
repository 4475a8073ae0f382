"""Means, intervals and paired tests, against scipy and against simulations whose truth is known."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from realssa.benchmark import statistics
from realssa.benchmark.statistics import Score, Terms, gap, mean_of
from realssa.metrics import METRICS

TRIALS = 2000
SPEAKERS = (3, 4, 6, 10, 30)
EFFECTS = {  # each with mean 0 and deviation 1
    "normal": lambda rng, count: rng.normal(size=count),
    "skewed": lambda rng, count: 1 - rng.exponential(size=count),
}


def draw_units(rng, speakers, unequal):
    """Ten items a speaker, or a log-normal number: of ten speakers, the largest has some 20 times the smallest's."""
    sizes = np.ceil(rng.lognormal(2.3, 1, speakers)).astype(int) if unequal else np.full(speakers, 10)
    return np.arange(speakers).repeat(sizes)


def draw_scores(rng, units, effects):
    """Scores in dB with a true mean of 0. Speakers differ by 2 dB, and so do a speaker's items."""
    return 2 * EFFECTS[effects](rng, units[-1] + 1)[units] + rng.normal(0, 2, len(units))


@pytest.mark.parametrize("speakers", SPEAKERS)
@pytest.mark.parametrize("unequal", [False, True])
@pytest.mark.parametrize("effects", EFFECTS)
def test_means_and_ties_cover_the_truth_nine_times_in_ten(speakers, unequal, effects):
    rng = np.random.default_rng(speakers)
    covered = tied = 0
    for _ in range(TRIALS):
        units = draw_units(rng, speakers, unequal)
        first = draw_scores(rng, units, effects)
        second = first + draw_scores(rng, units, effects)  # as good in truth, but better on some speakers
        scores = [Score.of([Terms.of(values)], units) for values in (first, second)]
        covered += scores[0].mean.low <= 0 <= scores[0].mean.high
        tied += not gap(*scores, units).differs_from_zero
    print(f"coverage {covered / TRIALS:.3f}, ties {tied / TRIALS:.3f}")
    assert 0.9 <= covered / TRIALS <= 0.98
    assert 0.9 <= tied / TRIALS <= 0.98


@pytest.mark.parametrize("speakers", SPEAKERS)
@pytest.mark.parametrize("unequal", [False, True])
@pytest.mark.parametrize("truth", [0.01, 0.15])
def test_pooled_wer_and_its_ties_are_covered_nine_times_in_ten(speakers, unequal, truth):
    rng = np.random.default_rng(speakers)
    covered = tied = 0
    for _ in range(TRIALS // 2):
        units = draw_units(rng, speakers, unequal)
        words = rng.integers(3, 15, len(units)).astype(float)
        rates = truth * rng.lognormal(-0.32, 0.8, (2, speakers))  # a few speakers make most of the errors
        errors = rng.poisson(words * rates[:, units]).astype(float)
        scores = [Score.of([Terms(each, words)], units, rate=True) for each in errors]
        covered += sum(0 <= score.mean.low <= truth <= score.mean.high for score in scores)
        tied += not gap(*scores, units).differs_from_zero
    print(f"coverage {covered / TRIALS:.3f}, ties {2 * tied / TRIALS:.3f}")
    assert covered / TRIALS >= 0.9
    assert 2 * tied / TRIALS >= 0.9


@pytest.mark.parametrize("speakers", [3, 10])
def test_one_of_many_equal_models_ties_with_the_luckiest(speakers):
    rng = np.random.default_rng(0)
    tied = 0
    for _ in range(1000):
        units = draw_units(rng, speakers, unequal=True)
        rows = [Terms.of(draw_scores(rng, units, "normal")) for _ in range(12)]
        own, best = (Score.of([terms], units) for terms in (rows[0], max(rows, key=lambda terms: terms.mean)))
        tied += not gap(own, best, units, len(rows)).differs_from_zero
    assert tied >= 900


def test_equal_speakers_with_no_skew_get_students_interval():
    by_speaker = np.array([1.0, 3, 4, 6, 7, 9])
    expected = scipy.stats.ttest_1samp(by_speaker, 0).confidence_interval()
    mean = mean_of(Terms.of(by_speaker.repeat(50)), np.arange(6).repeat(50))
    assert (mean.low, mean.value, mean.high, mean.count) == pytest.approx((expected.low, 5, expected.high, 300))


def test_seeds_that_differ_get_welchs_interval():
    first, second, units = [1.0, 2.0, 4.0], [3.0, 3.5], np.arange(8)
    scores = [Score.of([Terms.of(np.full(8, value)) for value in seeds], units) for seeds in (first, second)]
    expected = scipy.stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    found = gap(*scores, units)
    assert (found.low, found.high) == pytest.approx(expected)


@given(st.lists(st.floats(-30, 30), min_size=6, max_size=40), st.integers(2, 6), st.floats(-10, 10))
def test_an_interval_holds_its_mean_and_moves_with_the_scores(values, speakers, shift):
    scores, units = np.array(values), np.arange(len(values)) % speakers
    mean, moved = mean_of(Terms.of(scores), units), mean_of(Terms.of(shift - scores), units)
    assert mean.low <= mean.value <= mean.high
    assert (moved.low, moved.high) == pytest.approx((shift - mean.high, shift - mean.low), abs=1e-6)


@pytest.mark.parametrize(
    ("speakers", "expected"),
    [("aabb", ("speaker", [0, 0, 1, 1])), ("aaaa", ("clip", [0, 1, 0, 2])), ([""] * 4, ("clip", [0, 1, 0, 2]))],
)
def test_intervals_are_over_clips_only_without_two_speakers(speakers, expected):
    items = pd.DataFrame({"id": list("abcd"), "target_speaker": list(speakers), "target_clip": list("xyxz")})
    noun, units = statistics.units_of(items)
    assert (noun, units.tolist()) == expected


def test_wer_is_errors_over_words_not_a_mean_of_clips():
    items = pd.DataFrame({"wer_errors": [1, 0, np.nan], "wer_words": [1, 9, np.nan]})
    mean = mean_of(statistics.terms(items, "wer"), np.arange(3), rate=True)
    assert (mean.value, mean.count) == (pytest.approx(0.1), 2)


def test_no_errors_in_few_items_do_not_prove_a_rate_of_zero():
    mean = mean_of(Terms.of(np.zeros(30)), np.arange(30) % 5, rate=True)
    assert (mean.low, mean.high) == pytest.approx((0, -np.log(0.025) / 30))


@given(
    st.sampled_from(sorted(set(METRICS) - {"wer"})),
    st.lists(st.tuples(st.floats(-200, 200), st.booleans()), min_size=1),
)
def test_withholding_estimates_never_improves_a_mean(metric, scored):
    honest = pd.DataFrame({metric: [value for value, _ in scored], "failure": "", "silent_s": 1.0})
    muted = honest.copy()
    muted.loc[[mute for _, mute in scored], [metric, "failure"]] = np.nan, "the estimate is silent"
    assert (METRICS[metric].sign * (statistics.charged(honest, metric) - statistics.charged(muted, metric)) >= 0).all()
