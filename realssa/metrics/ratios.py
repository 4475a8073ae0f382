"""Energy ratios in dB: SI-SNR, plain SNR and BSS-Eval's SDR, their improvements, and the wrong-speaker test."""

from collections.abc import Callable

import numpy as np
import scipy.fft
import scipy.linalg
from numpy.typing import NDArray

from realssa.metrics.trial import Trial, Unscorable, defect, required
from realssa.units import SAMPLE_RATE, Audio

LIMIT_DB = 100.0
"""Ratios stop at ± this, so that a perfect estimate has a finite score."""

FILTER_TAPS = 512
OFFSET_SHARE = 1e-3
"""A mean with over this share of a signal's power is an offset of the recording, and no part of the voice."""


def si_snr(estimate: Audio, reference: Audio) -> float:
    """Scale-invariant SNR (Le Roux et al., 2019), with both means removed."""
    output, truth = _centred(estimate), _centred(reference)
    wanted = truth * ((output * truth).sum() / _energy(truth))
    return decibels(_energy(wanted), _energy(output - wanted))


def snr(estimate: Audio, reference: Audio) -> float:
    """Plain SNR with both means removed. The Falcon, Swift-Net and CTCNet scripts print this as "SDR"."""
    truth = _centred(reference)
    return decibels(_energy(truth), _energy(_centred(estimate) - truth))


def sdr(estimate: Audio, reference: Audio) -> float:
    """BSS-Eval's SDR (Vincent et al., 2006): what a 512-tap filter of the reference explains, over the rest.

    With one reference the normal equations are Toeplitz, so Levinson's recursion solves them. Means are kept,
    unless the reference has an offset: no estimate should have to copy that, so both are then removed.
    """
    signals = np.stack([reference, estimate]).astype(np.float64)
    if has_offset(reference):
        signals -= signals.mean(axis=1, keepdims=True)
    size = scipy.fft.next_fast_len(len(reference) + FILTER_TAPS, real=True)
    spectra = scipy.fft.rfft(signals, size)
    auto, cross = scipy.fft.irfft(spectra * spectra[0].conj(), size)[:, :FILTER_TAPS]
    auto[0] *= 1 + 1e-13  # keeps a band-limited reference solvable
    explained = float((scipy.linalg.solve_toeplitz(auto, cross) * cross).sum())
    return decibels(explained, _energy(signals[1]) - explained)


def measure_si_snr(trial: Trial) -> dict[str, float]:
    """SI-SNR, and its improvement over the mixture where there is one."""
    return _with_improvement("si_snr", si_snr, trial)


def measure_snr(trial: Trial) -> dict[str, float]:
    """SNR, and its improvement."""
    return _with_improvement("snr", snr, trial)


def measure_sdr(trial: Trial) -> dict[str, float]:
    """SDR, and its improvement."""
    return _with_improvement("sdr", sdr, trial)


def measure_confusion(trial: Trial) -> dict[str, float]:
    """1 if the estimate is closer, by SI-SNR, to one of the near talkers than to the target."""
    talkers = [] if trial.near is None else [talker for talker in trial.near if not defect(talker)]
    if not talkers:
        raise Unscorable("no near talker")
    to_target = si_snr(trial.estimate, required(trial.reference, "reference"))
    return {"wrong_speaker": float(any(si_snr(trial.estimate, talker) > to_target for talker in talkers))}


def has_offset(signal: Audio) -> bool:
    """Whether the mean is a DC offset. In a signal of a few periods it may well be part of the sound."""
    return len(signal) >= SAMPLE_RATE // 4 and bool(signal.mean() ** 2 > OFFSET_SHARE * signal.var())


def _with_improvement(name: str, ratio: Callable[[Audio, Audio], float], trial: Trial) -> dict[str, float]:
    reference = required(trial.reference, "reference")
    value = ratio(trial.estimate, reference)
    if trial.mixture is None:
        return {name: value}
    return {name: value, f"{name}i": value - ratio(trial.mixture, reference)}


def _centred(signal: Audio) -> NDArray[np.float64]:
    return signal.astype(np.float64) - signal.mean(dtype=np.float64)


def _energy(signal: NDArray[np.float64]) -> float:
    return float(np.square(signal).sum())  # not BLAS, whose sums depend on its number of threads


def decibels(wanted: float, unwanted: float) -> float:
    """The ratio of two energies, within ± `LIMIT_DB`."""
    least = 10 ** (-LIMIT_DB / 10)
    return float(10 * np.log10(max(wanted, least * unwanted) / max(unwanted, least * wanted)))
