"""Suppression: how far the estimate's power lies below the mixture's, where the right output is silence."""

import numpy as np
from numpy.typing import NDArray

from realssa.metrics.ratios import decibels
from realssa.metrics.trial import Trial, is_absent, required
from realssa.units import SAMPLE_RATE, Audio

FRAME = SAMPLE_RATE // 50
PAUSE_BELOW_DB = 30
SHORTEST_PAUSE_S = 0.5


def measure(trial: Trial) -> dict[str, float]:
    """In dB, over all the item's silent samples together. An item that has none gets no value."""
    mixture = required(trial.mixture, "mixture")
    silent = silent_samples(trial.reference, mixture)
    if not silent.any():
        return {}
    heard, left = (float(signal[silent].var(dtype=np.float64)) for signal in (mixture, trial.estimate))
    return {"suppression": decibels(heard, left)}


def silent_samples(reference: Audio | None, mixture: Audio) -> NDArray[np.bool_]:
    """All samples if the target is absent. Else its long pauses, if the mixture holds anything to suppress there.

    A long pause is at least 0.5 s of 20 ms frames that are 30 dB below the target's loudest.
    """
    silent = np.full(len(mixture), is_absent(reference))
    if reference is None or silent.all() or len(reference) < FRAME:
        return silent
    power = reference[: len(reference) // FRAME * FRAME].reshape(-1, FRAME).var(axis=1)
    quiet = power < power.max() * 10 ** (-PAUSE_BELOW_DB / 10)
    edges = np.flatnonzero(np.diff(quiet, prepend=False, append=False)) * FRAME
    for start, end in edges.reshape(-1, 2):
        silent[start:end] = end - start >= SHORTEST_PAUSE_S * SAMPLE_RATE and np.ptp(mixture[start:end]) > 0
    return silent
