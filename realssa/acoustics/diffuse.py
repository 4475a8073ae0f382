"""Signals with the coherence of a diffuse field, sinc(2πfd/c), between microphones (Habets et al., 2008)."""

import functools

import numba
import numpy as np
import scipy
from numpy.typing import NDArray

from realssa.units import SAMPLE_RATE, SOUND_M_PER_S, Audio

_GRID = 1024
_FRAME = 512


def fast_size(samples: int) -> int:
    """The least length from `samples` on that scipy transforms quickly."""
    return scipy.fft.next_fast_len(samples, real=True)


def further_microphones(first: Audio, independent: NDArray[np.complex64], size: int, mics_m: NDArray) -> Audio:
    """Signals × further microphones × samples, to go with signals × samples at the `first` microphone.

    `independent` holds, for each further microphone, the `size`-point transform of an unrelated signal with the
    first one's spectrum. It is overwritten.
    """
    gaps_m = np.linalg.norm(mics_m[:, None] - mics_m, axis=-1).round(5)
    nearest_bin = (np.arange(size // 2 + 1) * (2 * _GRID / size) + 0.5).astype(int)
    mixing = _mixing(tuple(map(tuple, gaps_m))).take(nearest_bin.repeat(2), axis=-1)
    _mix(scipy.fft.rfft(first, size).view(np.float32), independent.view(np.float32), mixing)
    return scipy.fft.irfft(independent, size, overwrite_x=True)[..., : first.shape[-1]]


@numba.njit(cache=True, nogil=True)
def _mix(first: NDArray, further: NDArray, mixing: NDArray) -> None:
    for s in range(len(first)):
        for mic in range(len(mixing) - 1, 0, -1):
            out = further[s, mic - 1]
            out *= mixing[mic, mic]
            for other in range(mic):
                signal, weights = further[s, other - 1] if other else first[s], mixing[mic, other]
                for f in range(len(out)):
                    out[f] += weights[f] * signal[f]


@functools.lru_cache(maxsize=8)
def _mixing(gaps_m: tuple[tuple[float, ...], ...]) -> NDArray[np.float32]:
    """The Cholesky factor of the coherence matrix: microphones × microphones × frequencies."""
    hertz = np.linspace(0, SAMPLE_RATE / 2, _GRID + 1)[:, None, None]
    coherence = np.sinc(2 * hertz * np.array(gaps_m) / SOUND_M_PER_S)
    # Close microphones hear nearly the same, so rounding their gaps can push an eigenvalue just under zero.
    floor = np.maximum(1e-9, -2 * np.linalg.eigvalsh(coherence)[:, :1, None])
    coherence += floor * np.eye(len(gaps_m))
    return np.ascontiguousarray(np.linalg.cholesky(coherence).transpose(1, 2, 0), np.float32)


def spread(recording: Audio, mics_m: NDArray, rng: np.random.Generator) -> Audio:
    """One recording as a diffuse field at two or more microphones: microphones × samples.

    The further signals that this needs have the recording's short-time magnitudes and random phases,
    so that a clatter reaches every microphone at the same moment.
    """
    hop = _FRAME // 2
    window = np.sin(np.pi * (np.arange(_FRAME, dtype=np.float32) + 0.5) / _FRAME)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(recording, (hop, _FRAME), "reflect"), _FRAME)[::hop]
    spectra = scipy.fft.rfft(frames * window)
    turns = np.exp(2j * np.pi * np.arange(256) / 256).astype(np.complex64)
    phases = turns[rng.integers(256, size=(len(mics_m) - 1, *spectra.shape), dtype=np.uint8)]
    pieces = scipy.fft.irfft(spectra * phases) * (window * 2**0.5)  # overlapping frames now add in power
    copies = (pieces[:, :-1, hop:] + pieces[:, 1:, :hop]).reshape(len(pieces), -1)[:, : len(recording)]
    size = fast_size(len(recording))
    further = further_microphones(recording[None], scipy.fft.rfft(copies, size)[None], size, mics_m)
    return np.vstack([recording, further[0]])
