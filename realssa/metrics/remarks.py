"""Notes on an estimate that scores badly for a reason that has nothing to do with how well it separates."""

import numpy as np
import scipy.fft

from realssa.metrics.ratios import has_offset, si_snr
from realssa.metrics.trial import Trial, defect, fitted_gain
from realssa.units import SAMPLE_RATE, Audio

LONGEST_DELAY = SAMPLE_RATE
WORTH_A_NOTE_DB = 3


def remarks(trial: Trial) -> list[str]:
    """For a trial whose estimate and reference are not silent."""
    notes = []
    if np.abs(trial.estimate).max() > 2:
        notes.append("the estimate is far above full scale, which lowers DNSMOS, NISQA and SNR")
    if trial.reference is None:
        return notes
    if has_offset(trial.reference):
        notes.append("the reference has a DC offset, so SDR leaves the means out")
    elif has_offset(trial.estimate):
        notes.append("the estimate has a DC offset, which lowers SDR")
    if delay := _delay(trial.estimate, trial.reference):
        when = f"is delayed by {delay}" if delay > 0 else f"is early by {-delay}"
        notes.append(f"the estimate {when} samples, which lowers SI-SNR")
    return notes


def is_far_too_quiet(estimate: Audio, mixture: Audio) -> bool:
    """Whether the estimate is over 10 dB below the level that its voice has in the mixture."""
    return abs(fitted_gain(estimate, mixture)) > 10 ** (10 / 20)


def is_in_other_channel(first: Audio, mean: Audio, reference: Audio | None) -> bool:
    """Whether the mean of a file's channels holds much more of the voice than its first channel does."""
    if np.array_equal(first, mean) or defect(mean):
        return False
    if defect(first) or mean.var() > 100 * first.var():
        return True
    if reference is None or defect(reference):
        return False
    return si_snr(mean, reference) > max(si_snr(first, reference) + WORTH_A_NOTE_DB, -10)


def _delay(estimate: Audio, reference: Audio) -> int:
    """The samples by which the estimate lags, if it is a good estimate once that is undone. Else 0."""
    start = max(0, int(np.abs(reference).argmax()) - SAMPLE_RATE // 2)
    loudest = reference[start : start + SAMPLE_RATE]
    around = np.pad(estimate - estimate.mean(), LONGEST_DELAY)[start : start + SAMPLE_RATE + 2 * LONGEST_DELAY]
    size = SAMPLE_RATE + 2 * LONGEST_DELAY
    match = scipy.fft.irfft(scipy.fft.rfft(around, size) * scipy.fft.rfft(loudest - loudest.mean(), size).conj())
    lag = int(np.abs(match[: 2 * LONGEST_DELAY + 1]).argmax()) - LONGEST_DELAY
    if not 0 < abs(lag) < len(reference) // 2:
        return 0
    moved, truth = (estimate[lag:], reference[:-lag]) if lag > 0 else (estimate[:lag], reference[-lag:])
    if defect(moved) or defect(truth):
        return 0
    return lag if si_snr(moved, truth) > max(si_snr(estimate, reference) + WORTH_A_NOTE_DB, -WORTH_A_NOTE_DB) else 0
