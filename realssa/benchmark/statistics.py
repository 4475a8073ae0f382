"""Means that charge for failures, and their bootstrap intervals.

Every mean is a ratio of sums over items, Σ total / Σ weight. The weight is 1, or 0 where a metric is not defined;
for WER it is the number of words. All figures over the same items use the same resamples, so they are paired.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.special
from numpy.typing import NDArray

from realssa.metrics import METRICS

Array = NDArray[np.float64]
Terms = tuple[Array, Array]
"""Each item's total and weight."""

RESAMPLES = 2000
LEAST_SPEAKERS = 10


@dataclass(frozen=True)
class Mean:
    """A mean over `count` items, with its 95 % interval (NaN if there is only one unit to resample)."""

    value: float
    low: float
    high: float
    count: int


def charged(items: pd.DataFrame, metric: str) -> Array:
    """Each item's score, or the metric's worst value where the estimate failed.

    No real score counts as worse than a failure, so that withholding an estimate never helps. (WER is the
    exception: insertions can take it past 100 %.)
    """
    spec = METRICS[metric]
    values = items[metric].to_numpy(dtype=float)
    if metric == "wer":  # a failed estimate is already counted, as deletions
        return values
    values = np.where(np.isnan(values) & (items["failure"] != "").to_numpy(), spec.worst, values)
    return spec.sign * np.maximum(spec.sign * values, spec.sign * spec.worst)


def terms(items: pd.DataFrame, metric: str) -> Terms:
    if metric == "wer":
        return items["wer_errors"].fillna(0).to_numpy(dtype=float), items["wer_words"].fillna(0).to_numpy(dtype=float)
    return plain_terms(charged(items, metric))


def plain_terms(values: Array) -> Terms:
    return np.nan_to_num(values), (~np.isnan(values)).astype(float)


def difference(first: Terms, second: Terms) -> Terms:
    """`first` − `second`, over the items that both cover."""
    weights = np.minimum(first[1], second[1])
    return np.where(weights > 0, first[0] - second[0], 0.0), weights


def units(items: pd.DataFrame) -> tuple[str, NDArray[np.intp]]:
    """What is resampled, and each item's unit: target speakers or, where there are few, source clips."""
    if "target_speaker" in items and items["target_speaker"].nunique() >= LEAST_SPEAKERS:
        name, column = "speaker", "target_speaker"
    else:
        name, column = "clip", next(each for each in ("recording", "target_clip", "id") if each in items)
    return name, pd.factorize(items[column].astype(str), sort=True, use_na_sentinel=False)[0]


def means(figures: Sequence[Terms], unit: NDArray[np.intp]) -> list[Mean]:
    """Percentile intervals, widened as Student's t is, since plain ones are too narrow for few units."""
    unit = np.unique(unit, return_inverse=True)[1]
    sums = np.array([[np.bincount(unit, weights=part) for part in figure] for figure in figures])
    count = sums.shape[-1]
    rng = np.random.default_rng(0)
    resampled = []
    for _ in range(RESAMPLES // 100):
        picks = np.array([np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(100)], float)
        resampled.append((sums.reshape(-1, count) @ picks.T).reshape(len(figures), 2, -1))

    results = []
    for (_, weights), whole, (total, weight) in zip(figures, sums, np.concatenate(resampled, axis=-1), strict=True):
        value = low = high = np.nan
        if used := np.count_nonzero(whole[1]):
            value = whole[0].sum() / whole[1].sum()
        if used > 1:
            tail = scipy.special.ndtr(np.sqrt(used / (used - 1)) * scipy.special.stdtrit(used - 1, 0.025))
            low, high = np.quantile(total[weight > 0] / weight[weight > 0], [tail, 1 - tail])
        results.append(Mean(float(value), float(low), float(high), int(np.count_nonzero(weights))))
    return results


def ranking_metric(names: Sequence[str]) -> str:
    """SI-SNRi where there is a reference, DNSMOS OVRL where there is none, else the first that was computed."""
    return next(name for name in ("si_snri", "si_snr", "sdri", "dnsmos_ovrl", *METRICS) if name in names)
