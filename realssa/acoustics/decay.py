"""Measurements of an impulse response."""

import math

import numpy as np

from realssa.units import SAMPLE_RATE, Audio

DIRECT_SAMPLES = SAMPLE_RATE * 25 // 10_000
"""What arrives within 2.5 ms of the direct sound counts as direct."""


def t30_s(response: Audio) -> float:
    """RT60 from a line through Schroeder's curve between −5 and −35 dB; NaN if it has no such part."""
    remaining = np.cumsum(np.square(response[::-1]), dtype=np.float64)
    low, high = np.searchsorted(remaining, remaining[-1] * np.array([10**-3.5, 10**-0.5]))
    if high - low < 16:
        return math.nan
    steps = np.arange(high - low) - (high - low - 1) / 2
    db_per_sample = 10 * (steps * np.log10(remaining[low:high])).sum() / np.square(steps).sum()
    return float(60 / db_per_sample / SAMPLE_RATE) if db_per_sample > 0 else math.nan


def drr_db(response: Audio, arrival: int) -> float:
    """The direct-to-reverberant ratio, for a direct sound at sample `arrival`."""
    direct, rest = (float(np.square(part).sum()) for part in np.split(response, [arrival + DIRECT_SAMPLES]))
    return 10 * math.log10(direct / rest) if rest else math.inf
