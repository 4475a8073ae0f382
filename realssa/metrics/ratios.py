"""Energy ratios in dB: SI-SNR, plain SNR and BSS-Eval's SDR, their improvements, and the wrong-speaker test."""

import numpy as np
import scipy.fft
import scipy.linalg
from numpy.typing import NDArray

from realssa.metrics.trial import Trial, Unscorable, defect, required
from realssa.units import Audio

LIMIT_DB = 100.0
"""Ratios stop at ± this, so that a perfect estimate has a finite score."""

FILTER_TAPS = 512


def si_snr(estimate: Audio, reference: Audio) -> float:
    """Scale-invariant SNR (Le Roux et al., 2019), with both means removed."""
    output, truth = _centred(estimate), _centred(reference)
    wanted = truth * ((output * truth).sum() / _energy(truth))
    return _decibels(_energy(wanted), _energy(output - wanted))


def snr(estimate: Audio, reference: Audio) -> float:
    """Plain SNR with both means removed. The Falcon, Swift-Net and CTCNet scripts print this as "SDR"."""
    truth = _centred(reference)
    return _decibels(_energy(truth), _energy(_centred(estimate) - truth))


def sdr(estimate: Audio, reference: Audio) -> float:
    """BSS-Eval's SDR (Vincent et al., 2006): what a 512-tap filter of the reference explains, over the rest.

    With one reference the normal equations are Toeplitz, so Levinson's recursion solves them. Means are kept.
    """
    signals = np.stack([reference, estimate]).astype(np.float64)
    size = scipy.fft.next_fast_len(len(reference) + FILTER_TAPS, real=True)
    spectra = scipy.fft.rfft(signals, size)
    auto, cross = scipy.fft.irfft(spectra * spectra[0].conj(), size)[:, :FILTER_TAPS]
    auto[0] *= 1 + 1e-13  # keeps a band-limited reference solvable
    explained = float((scipy.linalg.solve_toeplitz(auto, cross) * cross).sum())
    return _decibels(explained, _energy(signals[1]) - explained)


def measure(trial: Trial, name: str) -> dict[str, float]:
    """The ratio `name`, and its improvement over the mixture where there is one."""
    ratio = {"si_snr": si_snr, "snr": snr, "sdr": sdr}[name]
    reference = required(trial.reference, "reference")
    value = ratio(trial.estimate, reference)
    if trial.mixture is None:
        return {name: value}
    return {name: value, f"{name}i": value - ratio(trial.mixture, reference)}


def measure_confusion(trial: Trial) -> dict[str, float]:
    """1 if the estimate is closer, by SI-SNR, to one of the near talkers than to the target."""
    talkers = [] if trial.near is None else [talker for talker in trial.near if not defect(talker)]
    if not talkers:
        raise Unscorable("no near talker")
    to_target = si_snr(trial.estimate, required(trial.reference, "reference"))
    return {"wrong_speaker": float(any(si_snr(trial.estimate, talker) > to_target for talker in talkers))}


def _centred(signal: Audio) -> NDArray[np.float64]:
    return signal.astype(np.float64) - signal.mean(dtype=np.float64)


def _energy(signal: NDArray[np.float64]) -> float:
    return float(np.square(signal).sum())  # not BLAS, whose sums depend on its number of threads


def _decibels(wanted: float, unwanted: float) -> float:
    least = 10 ** (-LIMIT_DB / 10)
    return float(10 * np.log10(max(wanted, least * unwanted) / max(unwanted, least * wanted)))
