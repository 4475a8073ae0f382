"""Intelligibility: STOI (Taal et al., 2011) and ESTOI (Jensen and Taal, 2016), from one shared analysis."""

import functools

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from realssa.metrics.trial import Trial, Unscorable, required

Array = NDArray[np.float64]

RATE = 10_000
FRAME, HOP, FFT_SIZE = 256, 128, 512
BANDS, LOWEST_CENTRE_HZ = 15, 150
SEGMENT_FRAMES = 30
SPEECH_RANGE_DB = 40
CLIP = 1 + 10 ** (15 / 20)
_REACH = 58  # input samples to either side of the resampling filter's centre
_TINY = np.finfo(np.float64).eps
_TOO_SHORT = "under 0.4 s of speech"


def measure(trial: Trial) -> dict[str, float]:
    """Both correlations, which are 1 for a perfect estimate."""
    pair = np.stack([required(trial.reference, "reference"), trial.estimate]).astype(np.float64)
    speech = _without_pauses(_resampled(pair))
    spectra = scipy.fft.rfft(_frames(speech), FFT_SIZE)
    power = spectra.real**2 + spectra.imag**2
    edges = _band_edges()
    envelopes = np.sqrt(np.add.reduceat(power[..., : edges[-1]], edges[:-1], axis=-1))
    clean, degraded = sliding_window_view(envelopes, SEGMENT_FRAMES, axis=1)  # segments × bands × frames

    clipped = np.minimum(degraded * (_norm(clean, -1) / (_norm(degraded, -1) + _TINY)), CLIP * clean)
    clean = _standard(clean, -1)
    return {
        "stoi": float((clean * _standard(clipped, -1)).sum(-1).mean()),
        "estoi": float((_standard(clean, -2) * _standard(_standard(degraded, -1), -2)).sum(-2).mean()),
    }


def _resampled(pair: Array) -> Array:
    """16 kHz → 10 kHz: every 8 samples in give 5 out."""
    windows = sliding_window_view(np.pad(pair, ((0, 0), (_REACH, _REACH + 7))), 2 * _REACH + 8, axis=-1)[:, ::8]
    return np.array([(each.copy() @ _phases()).ravel() for each in windows])[:, : -(-pair.shape[1] * 5 // 8)]


@functools.cache
def _phases() -> Array:
    """Inputs × 5 outputs of the 60 dB Kaiser filter with which Octave resamples. It runs at 80 kHz."""
    half = 5 * _REACH
    taps = np.sinc(np.arange(-half, half + 1) / 8) * np.kaiser(2 * half + 1, 0.1102 * (60 - 8.7))
    offsets = 5 * np.arange(2 * _REACH + 8)[:, None] - 8 * np.arange(5)
    return np.pad(5 * taps / taps.sum(), 40)[offsets + 40]


@functools.cache
def _band_edges() -> NDArray[np.intp]:
    """The bins at which the third-octave bands meet."""
    edges_hz = LOWEST_CENTRE_HZ * 2 ** ((np.arange(BANDS + 1) - 0.5) / 3)
    return np.rint(edges_hz * FFT_SIZE / RATE).astype(np.intp)


def _frames(signals: Array) -> Array:
    if signals.shape[-1] <= FRAME + (SEGMENT_FRAMES - 1) * HOP:
        raise Unscorable(_TOO_SHORT)
    return sliding_window_view(signals[:, :-1], FRAME, axis=-1)[:, ::HOP] * np.hanning(FRAME + 2)[1:-1]


def _without_pauses(pair: Array) -> Array:
    """Both signals, less the frames in which the first is over 40 dB below its loudest."""
    frames = _frames(pair)
    level = _norm(frames[0], -1)[:, 0]
    kept = frames[:, level > level.max() * 10 ** (-SPEECH_RANGE_DB / 20)]
    joined = np.zeros((2, kept.shape[1] + 1, HOP))
    joined[:, :-1] = kept[..., :HOP]
    joined[:, 1:] += kept[..., HOP:]
    return joined.reshape(2, -1)


def _norm(values: Array, axis: int) -> Array:
    return np.sqrt(np.square(values).sum(axis, keepdims=True))


def _standard(values: Array, axis: int) -> Array:
    centred = values - values.mean(axis, keepdims=True)
    return centred / (_norm(centred, axis) + _TINY)
