"""Measurements of an impulse response."""

import math

import numpy as np

from realssa.units import SAMPLE_RATE, Audio

DIRECT_SAMPLES = SAMPLE_RATE * 25 // 10_000
"""What arrives within 2.5 ms of the direct sound counts as direct."""

DRIEST_DRR_DB = 15
"""Above this, the direct sound leaves under 20 dB of the 30 dB over which a decay is measured."""
_STEP = SAMPLE_RATE // 2000
_LEAST_FIT = 0.9
"""The share of the curve's variance that a line must explain. Lone echoes make steps, which have no slope."""


def t30_s(response: Audio) -> float:
    """RT60 from a line through Schroeder's curve between −5 and −35 dB; NaN if that part is not a decay."""
    steps = response[: len(response) // _STEP * _STEP].reshape(-1, _STEP)
    remaining = np.cumsum(np.einsum("ij,ij->i", steps, steps)[::-1], dtype=np.float64)
    low, high = np.searchsorted(remaining, remaining.max(initial=0) * np.array([10**-3.5, 10**-0.5]))
    if high - low < 4:
        return math.nan
    curve_db, times = 10 * np.log10(remaining[low:high]), np.arange(high - low) - (high - low - 1) / 2
    db_per_step = (times * curve_db).mean() / times.var()
    is_straight = db_per_step**2 * times.var() > _LEAST_FIT * curve_db.var()
    is_long = curve_db[-1] - curve_db[0] >= 35 - DRIEST_DRR_DB
    return float(60 / db_per_step * _STEP / SAMPLE_RATE) if is_straight and is_long else math.nan


def drr_db(response: Audio, arrival: int) -> float:
    """The direct-to-reverberant ratio, for a direct sound at sample `arrival`."""
    direct, rest = (float(np.square(part).sum()) for part in np.split(response, [arrival + DIRECT_SAMPLES]))
    return 10 * math.log10(direct / rest) if rest else math.inf
