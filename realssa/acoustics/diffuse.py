"""Signals with the coherence of a diffuse field, sinc(2πfd/c), between microphones (Habets et al., 2008)."""

import functools

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from realssa.units import SAMPLE_RATE, SOUND_M_PER_S, Audio

_GRID = 2048
_FRAME = 512


def make_diffuse(independent: Audio, mics_m: NDArray) -> Audio:
    """Mix … × microphones × samples of equal spectrum. The first microphone's signal stays as it is."""
    samples = independent.shape[-1]
    size = scipy.fft.next_fast_len(samples, real=True)
    gaps_m = np.linalg.norm(mics_m[:, None] - mics_m, axis=-1).round(5)
    nearest_bin = (np.arange(size // 2 + 1) * (2 * _GRID / size) + 0.5).astype(int)
    mixing = _mixing(tuple(map(tuple, gaps_m))).take(nearest_bin, axis=-1)
    spectra = scipy.fft.rfft(independent, size)
    for mic in reversed(range(1, len(mics_m))):
        spectra[..., mic, :] *= mixing[mic, mic]
        for other in range(mic):
            spectra[..., mic, :] += mixing[mic, other] * spectra[..., other, :]
    mixed = scipy.fft.irfft(spectra, size, overwrite_x=True)[..., :samples]
    mixed[..., 0, :] = independent[..., 0, :]
    return mixed


@functools.lru_cache(maxsize=8)
def _mixing(gaps_m: tuple[tuple[float, ...], ...]) -> NDArray[np.float32]:
    """The Cholesky factor of the coherence matrix: microphones × microphones × frequencies."""
    hertz = np.linspace(0, SAMPLE_RATE / 2, _GRID + 1)[:, None, None]
    coherence = np.sinc(2 * hertz * np.array(gaps_m) / SOUND_M_PER_S) + 1e-9 * np.eye(len(gaps_m))
    return np.ascontiguousarray(np.linalg.cholesky(coherence).transpose(1, 2, 0), np.float32)


def spread(recording: Audio, mics_m: NDArray, rng: np.random.Generator) -> Audio:
    """One recording as a diffuse field: microphones × samples.

    The further signals that this needs have the recording's short-time magnitudes and random phases,
    so that a clatter reaches every microphone at the same moment.
    """
    if len(mics_m) == 1:
        return recording[None]
    hop = _FRAME // 2
    window = np.sin(np.pi * (np.arange(_FRAME, dtype=np.float32) + 0.5) / _FRAME)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(recording, (hop, _FRAME), "reflect"), _FRAME)[::hop]
    spectra = scipy.fft.rfft(frames * window)
    turns = np.exp(2j * np.pi * np.arange(256) / 256).astype(np.complex64)
    phases = turns[rng.integers(256, size=(len(mics_m) - 1, *spectra.shape), dtype=np.uint8)]
    pieces = scipy.fft.irfft(spectra * phases) * (window * 2**0.5)  # overlapping frames now add in power
    copies = (pieces[:, :-1, hop:] + pieces[:, 1:, :hop]).reshape(len(pieces), -1)[:, : len(recording)]
    return make_diffuse(np.vstack([recording, copies]), mics_m)
