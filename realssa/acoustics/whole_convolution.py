"""`convolution` as recipes of format 1 are rendered, with one transform a signal. Its arithmetic must not change."""

import math
from collections.abc import Sequence

import numba
import numpy as np
import scipy
from numpy.typing import NDArray

from realssa.acoustics.diffuse import fast_size
from realssa.acoustics.loudness import OFFSET_DB, spectral_weights
from realssa.units import Audio

_LANES = 4
"""scipy transforms this many rows at once for the price of fewer than two."""


def convolve(dry: Sequence[Audio], responses: Audio, samples: int) -> Audio:
    """Sources × microphones × `samples`: each source as it reaches each microphone, starting from silence."""
    responses = responses[..., :samples]
    size = fast_size(samples + responses.shape[-1] - 1)
    sources, rooms = _spectra(dry, responses, size)
    count = rooms.shape[0] * rooms.shape[1]
    products = np.zeros((_in_lanes(count), rooms.shape[-1]), np.complex64)
    np.multiply(rooms, sources[:, None], out=products[:count].reshape(rooms.shape))
    return scipy.fft.irfft(products, size, overwrite_x=True)[:count, :samples].reshape(*rooms.shape[:2], samples)


def period(responses: Audio, samples: int) -> int:
    """How long `babble`'s sources must be for a result of `samples`."""
    return fast_size(samples)


def babble(dry: Sequence[Audio], responses: Audio, lufs: Sequence[float]) -> Audio:
    """Microphones × samples: the sum of sources that have been repeating for ever, each at its own loudness."""
    size = len(dry[0])
    sources, rooms = _spectra(dry, responses, size)
    powers = 10 ** ((np.array(lufs) - OFFSET_DB) / 10)
    total = np.zeros(rooms.shape[1:], np.complex64)
    _add_levelled(sources, rooms, spectral_weights(size), powers, total)
    return scipy.fft.irfft(total, size, overwrite_x=True)


def _in_lanes(rows: int) -> int:
    return rows if rows % _LANES == 1 else -(-rows // _LANES) * _LANES


def _spectra(dry: Sequence[Audio], responses: Audio, size: int) -> tuple[NDArray, NDArray]:
    """The spectra of sources and of responses. A response longer than `size` wraps around."""
    signals = [*dry, *responses.reshape(-1, responses.shape[-1])]
    rows = np.empty((_in_lanes(len(signals)), size), np.float32)
    rows[len(signals) :] = 0
    for row, signal in zip(rows, signals, strict=False):
        row[: len(signal)] = signal[:size]
        row[len(signal) :] = 0
        for start in range(size, len(signal), size):
            row[: len(signal) - start] += signal[start : start + size]
    spectra = scipy.fft.rfft(rows, overwrite_x=True)
    return spectra[: len(dry)], spectra[len(dry) : len(signals)].reshape(*responses.shape[:2], -1)


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _add_levelled(sources: NDArray, rooms: NDArray, weights: NDArray, powers: NDArray, total: NDArray) -> None:
    for s in range(len(sources)):
        source, first = sources[s], rooms[s, 0]
        power = np.float32(0)
        for f in range(len(weights)):
            heard = source[f] * first[f]
            power += weights[f] * (heard.real * heard.real + heard.imag * heard.imag)
        gain = np.float32(math.sqrt(powers[s] / power))
        for m in range(len(total)):
            room, out = rooms[s, m], total[m]
            for f in range(len(weights)):
                out[f] += gain * (source[f] * room[f])
