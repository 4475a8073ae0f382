import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from scipy.stats import chisquare, kstest

from realssa import RealssaError
from realssa.datasets.manifest import fingerprint, recipe_hash
from realssa.simulation.draws import Draws
from realssa.simulation.pools import ClipPool
from realssa.simulation.protocols import read_protocol
from realssa.simulation.sampler import Sampler
from realssa.simulation.scene import TargetSettings
from realssa.simulation.scene_files import load_scenes
from tests.simulation.indexes import corpora, index

# The paper's table: sides, RT60, near count and distance, far distance, noise SIR, chance and most of events.
TABLE = {
    "meeting": ([(4, 6), (3, 5), (2.5, 3)], (0.3, 0.6), 5, (0.5, 1.5), None, (5, 15), 0.3, 1),
    "cafe": ([(8, 15), (8, 12), (3, 4)], (0.5, 0.9), 3, (1, 2.5), (3, 15), (5, 10), 0.4, 2),
    "mall": ([(20, 40), (15, 30), (4, 8)], (1, 2), 4, (1, 3), (5, 20), (2, 8), 0.5, 3),
    "street": ([], (0.05, 0.1), 4, (1, 4), (5, 25), (-2, 5), 0.4, 3),
}


def draw(scene, count, clips=None, overrides=None, **options):
    sampler = Sampler(load_scenes([scene], overrides), clips or corpora(), "train", 0, **options)
    sampler.check()
    return [sampler.recipe(i) for i in range(count)]


def assert_uniform(values, low=0, high=1):
    assert low <= min(values) and max(values) <= high
    assert kstest(values, "uniform", (low, high - low)).pvalue > 1e-4


def assert_even(counts, low, high):
    counts = Counter(counts)
    assert sorted(counts) == list(range(low, high + 1))
    assert low == high or chisquare(list(counts.values())).pvalue > 1e-4


def share_of_range(recipe, source, low, high):
    """Where a source's distance lies in the part of its range that the room holds, from 0 to 1."""
    (x, y, _), (length, width, _) = recipe.mics_m[0], recipe.room_m
    high = min(high, math.hypot(max(x, length - x) - 0.3, max(y, width - y) - 0.3))
    return (math.dist(source.position_m, recipe.mics_m[0]) - low) / (high - low)


@pytest.mark.parametrize("scene", TABLE)
def test_draws_follow_the_papers_table(scene):
    sides, rt60, most_near, near_m, far_m, noise_db, chance, most_events = TABLE[scene]
    recipes = draw(scene, 1500)
    for axis, side in enumerate(sides):
        assert_uniform([r.room_m[axis] for r in recipes], *side)
    assert_uniform([r.rt60_s for r in recipes], *rt60)
    assert_uniform([r.mics_m[0][2] for r in recipes], 1.2, 1.8)
    assert_even([len(r.near) for r in recipes], 1, most_near)
    assert_uniform([s.sir_db for r in recipes for s in r.near], 2, 15)
    assert_uniform([r.noise[0].sir_db for r in recipes], *noise_db)
    assert_uniform([share_of_range(r, s, *near_m) for r in recipes for s in (r.target, *r.near)])
    assert_even([len(r.far) for r in recipes], *((10, 15) if far_m else (0, 0)))
    if far_m:
        assert_uniform([s.sir_db for r in recipes for s in r.far], 20, 35)
        assert_uniform([share_of_range(r, s, *far_m) for r in recipes for s in r.far])
    assert np.mean([bool(r.events) for r in recipes]) == pytest.approx(chance, abs=0.04)
    assert_even([len(r.events) for r in recipes if r.events], 1, most_events)
    for recipe in recipes:
        talkers = (recipe.target, *recipe.near, *recipe.far)
        assert len({s.speaker for s in talkers}) == len(talkers)
        assert all((s.at, s.samples) == (0, recipe.samples) for s in recipe.near)
        for source in (*talkers, *recipe.events):
            assert all(0.2999 < source.position_m[k] < recipe.room_m[k] - 0.2999 for k in (0, 1))
            assert 1 <= source.position_m[2] <= 1.9


def test_targets_are_drawn_by_speaker_not_by_clip():
    clips = corpora() | {"target": pa.concat_tables([index("many", 1, 200), index("few", 1, 1)])}
    assert np.mean([r.target.speaker == "few0" for r in draw("meeting", 600, clips)]) == pytest.approx(0.5, abs=0.07)


def test_an_unusable_target_gives_way_and_is_recorded_and_nothing_else_changes():
    before, after = draw("cafe", 200), draw("cafe", 200, unusable=lambda piece: piece.clip.key == "face3/1")
    assert any(r.target.clip.key == "face3/1" for r in before)
    for old, new in zip(before, after, strict=True):
        if old.target.clip.key == "face3/1":
            assert "face3/1" in new.skipped and new.target.clip.key != "face3/1"
        else:
            assert old == new


def test_one_speaker_serves_only_when_split_by_clip():
    clips, hard = corpora() | {"target": index("only", 1, 8)}, {"near.source": "target"}
    with pytest.raises(RealssaError, match=r"need 6 .* found 1"):
        draw("meeting", 1, clips, hard)
    for recipe in draw("meeting", 50, clips, hard, by_clip=True):
        assert len({s.clip.key for s in (recipe.target, *recipe.near)}) == 1 + len(recipe.near)


def test_four_microphones_extend_the_single_one_in_a_line():
    for one, four in zip(draw("cafe", 20), draw("cafe", 20, mics=4), strict=True):
        assert four._replace(room=four.room._replace(mics_m=four.mics_m[:1])) == one
        assert [math.dist(four.mics_m[0], mic) for mic in four.mics_m] == pytest.approx(0.028 * np.arange(4), abs=1e-5)


WILD = read_protocol("wild")[1].settings


def test_a_setting_that_is_off_changes_no_recipe_and_no_fingerprint():
    off = {"near.overlap": 1, "target.absent": 0, "near.speed_m_per_s": 0, "video.dropped": 0, "video.offset_ms": 0}
    unlikely = {"target.speed_m_per_s": 1, "target.moving": 0, "video.occlusion": 0.5, "video.probability": 0}
    for overrides in ({}, off, unlikely):  # a change of this value changes the fingerprint of every published protocol
        assert (
            fingerprint(map(recipe_hash, draw("cafe", 40, overrides=overrides))) == "adc5d75eac0e6d34daa94c87f36059d9"
        )


@pytest.mark.parametrize(
    ("setting", "value", "touched"),
    [
        ("far.count", 3, {"far"}),
        ("events.probability", 1, {"events"}),
        ("noise.probability", 0.5, {"noise"}),
        ("near.sir_db", 0, {"near"}),
        ("near.speed_m_per_s", 1, {"near"}),
        ("target.speed_m_per_s", 1, {"target"}),
        ("target.absent", 0.5, {"target"}),
        ("room.rt60_s", 0.6, set()),
        ("video.dropped", 0.5, set()),
    ],
)
def test_a_setting_changes_only_its_own_decision_and_the_fingerprint(setting, value, touched):
    usual, other = draw("cafe", 30), draw("cafe", 30, overrides={setting: value})
    pairs = list(zip(usual, other, strict=True))
    assert {track.kind for a, b in pairs for track in set(a.tracks) ^ set(b.tracks)} == touched
    assert all((a.room_m, a.mics_m) == (b.room_m, b.mics_m) for a, b in pairs)
    assert all((a == b) == (recipe_hash(a) == recipe_hash(b)) for a, b in pairs) and usual != other


def test_further_conditions_are_drawn_for_each_item_as_the_protocol_says():
    recipes = draw("meeting", 1000, overrides=WILD)
    assert_uniform([r.overlap for r in recipes])
    assert_uniform([t.speed_m_per_s for r in recipes for t in r.tracks if t.end_m], 0.5, 1.4)
    assert_uniform([r.video.occlusion for r in recipes if r.video.occlusion], 0.1, 0.5)
    flags = np.array([(r.target.absent, bool(r.target.end_m), bool(r.near[0].end_m), r.target.at > 0) for r in recipes])
    faults = np.array([(r.video.dropped > 0, r.video.resolution_px < 96) for r in recipes])
    assert np.c_[flags, faults].mean(0) == pytest.approx([0.15, 0.3, 0.2, 0.5, 0.25, 0.25], abs=0.05)
    assert np.abs(np.corrcoef(np.c_[flags, faults].T) - np.eye(6)).max() < 0.12
    assert {r.video.offset_ms for r in recipes} == set(range(-200, 201, 40))
    assert all(len({t.name for t in r.tracks}) == len(r.tracks) for r in recipes)


@given(st.integers(0, 999), st.integers(2, 16), st.floats(0.02, 0.45), st.floats(0.1, 3))
def test_any_array_keeps_its_shape_and_walkers_keep_clear_of_it_and_of_the_walls(seed, mics, radius_m, speed):
    array = np.random.default_rng(seed).uniform(-radius_m, radius_m, (mics, 3))
    overrides = {"room.mics_m": array.tolist(), "near.speed_m_per_s": speed, "room.mic_height_m": 1.4}
    for recipe in draw("meeting", 4, overrides=overrides, mics=mics):
        placed = np.array(recipe.mics_m)
        assert pdist(placed) == pytest.approx(pdist(array), abs=1e-9)
        assert (placed > 0).all() and (placed < recipe.room_m).all()
        for track in recipe.near:
            path = np.linspace(track.position_m, track.end_m, 200)
            assert track.speed_m_per_s == speed and math.dist(path[0], path[-1]) <= speed * 4 + 1e-5
            assert (path[:, :2] > 0.2999).all() and (path[:, :2] < np.subtract(recipe.room_m[:2], 0.2999)).all()
            assert cdist(path, placed).min() > min(0.2999, 0.899 * cdist(path[:1], placed).min()) > 0.04


def test_one_person_under_two_spellings_never_talks_twice():
    clips = corpora() | {"target": index("Voice", 3), "speech": index("voice", 7)}
    for recipe in draw("meeting", 60, clips):
        assert recipe.target.speaker.lower() not in [track.speaker for track in recipe.near]


def test_the_standard_mixtures_have_their_gains():
    two = draw("2mix", 800)
    assert {(r.room, r.samples, r.target.start, r.far, r.noise, r.events) for r in two} == {
        (None, 32_000, 0, (), (), ())
    }
    assert_uniform([r.near[0].sir_db for r in two], -10, 10)
    for recipe in draw("4mix", 50):
        levels = np.sort([0, *(-s.sir_db for s in recipe.near)])
        assert (levels - levels[0]) / np.ptp(levels) == pytest.approx([0, 0.25, 0.5, 1])


@given(st.lists(st.tuples(st.integers(0, 20_000), st.integers(2000, 12_000)), min_size=70, max_size=90))
def test_a_long_clip_is_cut_between_words_with_its_own_text(gaps_and_lengths):
    words, now = [], 0
    for number, (gap, length) in enumerate(gaps_and_lengths):
        words.append({"word": str(number), "start": now + gap, "end": (now := now + gap + length)})
    clips = index("long", 1, 1, (now // 640 + 1) * 640, words=words)
    for piece in ClipPool(clips, TargetSettings()).draw_speaker(Draws(0, "")):
        assert piece.samples <= 120_000 and piece.start % 640 == piece.samples % 640 == 0
        heard = [w for w in words if w["end"] - 320 > piece.start and w["start"] + 320 < piece.start + piece.samples]
        assert piece.text.split() == [word["word"] for word in heard]
        assert piece.start <= heard[0]["start"] + 320 and heard[-1]["end"] - 320 <= piece.start + piece.samples


def test_a_long_clip_without_word_times_has_no_text():
    pieces = ClipPool(index("long", 1, 1, 320_000), TargetSettings()).draw_speaker(Draws(0, ""))
    assert [(piece.samples, piece.text) for piece in pieces] == [(166 * 640, "")] * 3
