"""Means that charge for failures, their intervals over speakers, and paired comparisons.

Every mean is a ratio of sums over items, Σ total / Σ weight. The weight is 1, or 0 where a metric is not defined;
for WER it is the number of words.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.special
from numpy.typing import NDArray

from realssa.metrics import METRICS, Metric

type ItemValues = NDArray[np.float64]
type Units = NDArray[np.intp]
"""For each item, the number of its target speaker, or of its clip."""

TAIL = 0.025
"""The chance that a 95 % interval misses on one side."""


class Terms(NamedTuple):
    """Each item's share of a mean's numerator and denominator."""

    total: ItemValues
    weight: ItemValues

    @classmethod
    def of(cls, values: ItemValues) -> "Terms":
        """The terms of a plain mean, which leaves out NaN.

        >>> Terms.of(np.array([1.0, np.nan, 4.0])).mean
        2.5
        """
        defined = ~np.isnan(values)
        return cls(np.where(defined, values, 0.0), defined.astype(float))

    @property
    def mean(self) -> float:
        """NaN if no item counts."""
        return float(self.total.sum() / self.weight.sum()) if self.weight.any() else math.nan

    def only(self, chosen: NDArray[np.bool_]) -> "Terms":
        """The same items, of which only the `chosen` count."""
        return Terms(self.total * chosen, self.weight * chosen)

    def minus(self, other: "Terms") -> "Terms":
        """The paired difference, over the items that both cover."""
        weight = np.minimum(self.weight, other.weight)
        with np.errstate(divide="ignore", invalid="ignore"):
            difference = self.total / self.weight - other.total / other.weight
        return Terms(np.where(weight > 0, difference, 0.0) * weight, weight)


@dataclass(frozen=True)
class Mean:
    """A mean over `count` items, with its 95 % interval. That is NaN if all the items belong to one unit."""

    value: float
    low: float
    high: float
    count: int

    @property
    def differs_from_zero(self) -> bool:
        """False too if there is no interval."""
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class Score:
    """One figure of a row: its terms averaged over the row's seeds, their mean, and each seed's own mean."""

    terms: Terms
    mean: Mean
    by_seed: tuple[float, ...]

    @classmethod
    def of(cls, seeds: Sequence[Terms], units: Units, rate: bool = False) -> "Score":
        """The score of runs that differ only in their seed. See `mean_of` for `rate`."""
        averaged = Terms(*np.mean(seeds, axis=0))
        return cls(averaged, mean_of(averaged, units, rate), tuple(seed.mean for seed in seeds))

    @property
    def deviation(self) -> float:
        """The sample standard deviation over seeds. NaN for one seed."""
        return float(np.std(self.by_seed, ddof=1)) if len(self.by_seed) > 1 else math.nan


def charged(items: pd.DataFrame, name: str, metric: Metric | None = None) -> ItemValues:
    """Each item's score, or the metric's worst value where the estimate failed. NaN where the metric is not defined.

    No real score counts as worse than a failure, so that withholding an estimate never helps. `metric` describes a
    user's column; if it states no worst value, the worst in the column is taken.
    """
    metric = metric or METRICS[name]
    gains = metric.sign * items[name].to_numpy(dtype=float)
    floor = pd.Series(gains).min() if metric.worst is None else metric.sign * metric.worst
    failed = np.isnan(gains) & (items["failure"] != "").to_numpy() & _applies(items, metric)
    return metric.sign * np.where(failed, floor, np.maximum(gains, floor))


def _applies(items: pd.DataFrame, metric: Metric) -> NDArray[np.bool_]:
    """The items on which a usable estimate would have had this score."""
    if metric.defined_where == "silent":
        return (items["silent_s"] > 0).to_numpy()
    if "target_absent" in items:
        return (items["target_absent"] != 1).to_numpy()
    return np.ones(len(items), bool)


def terms(items: pd.DataFrame, name: str, metric: Metric | None = None) -> Terms:
    """The terms of a metric's mean. WER is errors over words, where a failed estimate has deleted every word."""
    if name == "wer":
        return Terms(items["wer_errors"].fillna(0).to_numpy(float), items["wer_words"].fillna(0).to_numpy(float))
    return Terms.of(charged(items, name, metric))


def units_of(items: pd.DataFrame) -> tuple[str, Units]:
    """What an interval is over, and each item's unit: target speakers or, if two are not known, source clips."""
    if "target_speaker" in items and len(set(items["target_speaker"].dropna()) - {""}) > 1:
        noun, column = "speaker", "target_speaker"
    else:
        noun = "clip"
        column = next(each for each in ("recording", "target_clip", "id") if each in items and items[each].any())
    return noun, pd.factorize(items[column], sort=True, use_na_sentinel=False)[0]


def mean_of(figure: Terms, units: Units, rate: bool = False, tail: float = TAIL) -> Mean:
    """A mean and its interval: Student's t on the jackknife's standard error, leaving out one unit at a time.

    For units of equal size that is the t interval of their means. It is widened where it would cover too seldom:
    unequal units give fewer degrees of freedom (Kish's effective count), and the end on the side to which the units
    are skewed moves out by the first Cornish-Fisher term. A `rate` is a count of errors, which cannot be negative.

    >>> mean = mean_of(Terms.of(np.array([1.0, 2.0, 3.0])), np.arange(3))
    >>> round(mean.low, 2), mean.value, round(mean.high, 2)
    (-0.48, 2.0, 4.48)
    """
    value, count = figure.mean, int(np.count_nonzero(figure.weight))
    totals, weights = (np.bincount(units, part).astype(float) for part in figure)
    totals, weights = totals[weights > 0], weights[weights > 0]
    size = len(weights)
    if size < 2:
        return Mean(value, math.nan, math.nan, count)

    pulls = value - (totals.sum() - totals) / (weights.sum() - weights)
    spread = float(np.linalg.norm(pulls))
    error = spread * math.sqrt((size - 1) / size)
    skew = float(np.sum((pulls / spread) ** 3)) if spread else 0.0
    effective_size = weights.sum() ** 2 / np.sum(weights**2)
    freedom = max(effective_size - 1, min(size - 1, 2))
    margin = error * _student(freedom, tail)
    lean = error * skew * (2 * _student(freedom, TAIL) ** 2 + 1) / 6
    low, high = value - margin + min(lean, 0), value + margin + max(lean, 0)
    if rate:
        low, high = max(low, 0.0), _highest_rate(Terms(totals, weights), margin, high)
    return Mean(value, low, high, count)


def _highest_rate(by_unit: Terms, margin: float, high: float) -> float:
    """Few speakers often lack the rare one with many errors, so a rate's upper end is also taken on a log scale.

    Poisson's exact limit holds where there are few errors or none. Only insertions can take the end past 100 %.
    """
    rate = by_unit.mean
    on_log_scale = rate * math.exp(min(margin / rate, 50)) if rate else 0.0
    poisson = scipy.special.gammaincinv(by_unit.total.sum() + 1, 1 - TAIL) / by_unit.weight.sum()
    widest = max(high, on_log_scale, poisson)
    exceeds_one = (by_unit.total > by_unit.weight).any()
    return float(min(widest, max(high, 1.0) if exceeds_one else 1.0))


def gap(own: Score, best: Score, units: Units, rows: int = 2) -> Mean:
    """`own` − `best`, paired by item. The interval covers the choice of speakers, and of seeds where there are several.

    The best of many equal `rows` leads by luck, so beyond three rows the interval is widened by Bonferroni's rule.
    """
    tail = min(TAIL, 2 * TAIL / max(rows - 1, 1))
    paired = mean_of(own.terms.minus(best.terms), units, tail=tail)
    over_seeds = _seed_margin([own, best], tail) if own is not best else 0.0
    low = paired.value - math.hypot(paired.value - paired.low, over_seeds)
    high = paired.value + math.hypot(paired.high - paired.value, over_seeds)
    return Mean(paired.value, low, high, paired.count)


def _seed_margin(scores: Sequence[Score], tail: float) -> float:
    """Welch's half-width for a difference of means over seeds. A row of one seed adds nothing."""
    varied = [score for score in scores if score.deviation > 0]
    if not varied:
        return 0.0
    seeds = np.array([len(score.by_seed) for score in varied])
    variances = np.array([score.deviation**2 for score in varied]) / seeds
    freedom = variances.sum() ** 2 / np.sum(variances**2 / (seeds - 1))
    return _student(freedom, tail) * math.sqrt(variances.sum())


def _student(freedom: float, tail: float) -> float:
    return float(scipy.special.stdtrit(freedom, 1 - tail))


def ranking_metric(names: Sequence[str]) -> str:
    """SI-SNRi where there is a reference, DNSMOS OVRL where there is none, else the first of ours, else a user's.

    Suppression comes last, because silence wins it.

    >>> ranking_metric(["suppression", "mine", "pesq"])
    'pesq'
    """
    preferred = [name for name in ("si_snri", "si_snr", "sdri", "dnsmos_ovrl", *METRICS, *names) if name in names]
    return next((name for name in preferred if name != "suppression"), preferred[0])
