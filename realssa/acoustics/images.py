"""The native engine: image sources of a shoebox room (Allen and Berkley, 1979)."""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from realssa.units import SAMPLE_RATE, SOUND_M_PER_S, Audio

_TAPS, _PHASES = 32, 256
_LEAD = _TAPS // 2 - 1
_lags = np.arange(_TAPS) - _LEAD - np.arange(_PHASES)[:, None] / _PHASES
_PULSES = (np.sinc(_lags) * np.cos(np.pi * _lags / _TAPS) ** 2).astype(np.float32)
"""Hann-windowed sinc pulses, one for each fraction of a sample."""


def image_sources(
    room_m: NDArray, reflection: float, sources_m: NDArray, mics_m: NDArray, ends: NDArray[np.int64]
) -> Audio:
    """Sources × microphones × samples, valid up to `ends[source, microphone]`.

    An image of order n at distance d adds `reflection`ⁿ / (4πd) at time d / c.
    """
    padded = np.zeros((*ends.shape, ends.max() + 2 * _TAPS), np.float32)
    _add_images(room_m, reflection, sources_m, mics_m, ends, _PULSES, padded)
    return padded[..., _LEAD : _LEAD + ends.max()]


@numba.njit(cache=True)
def _along_axis(side: float, source: float, mic: float, reach: float, reflection: float) -> NDArray:
    """Squared offsets and gains of the images on one axis, as two rows."""
    most = int(reach / side) + 1 if reflection else 0
    images = np.empty((2, 2 * most + 1))
    for order in range(-most, most + 1):
        offset = order * side + (side - source if order % 2 else source) - mic
        images[0, order + most] = offset * offset
        images[1, order + most] = reflection ** abs(order)
    return images


@numba.njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def _add_images(
    room: NDArray, reflection: float, sources: NDArray, mics: NDArray, ends: NDArray, pulses: Audio, out: Audio
) -> None:
    ticks_per_m = SAMPLE_RATE * _PHASES / SOUND_M_PER_S
    for s in range(len(sources)):
        for m in range(len(mics)):
            response = out[s, m]
            reach = (ends[s, m] + _LEAD) * SOUND_M_PER_S / SAMPLE_RATE
            x = _along_axis(room[0], sources[s, 0], mics[m, 0], reach, reflection)
            y = _along_axis(room[1], sources[s, 1], mics[m, 1], reach, reflection)
            z = _along_axis(room[2], sources[s, 2], mics[m, 2], reach, reflection)
            for k in range(z.shape[1]):
                for j in range(y.shape[1]):
                    across = z[0, k] + y[0, j]
                    if across >= reach * reach:
                        continue
                    gain = z[1, k] * y[1, j] / (4 * math.pi)
                    for i in range(x.shape[1]):
                        if across + x[0, i] < reach * reach:
                            distance = math.sqrt(across + x[0, i])
                            tick = np.uint64(distance * ticks_per_m + 0.5)
                            first, phase = tick // np.uint64(_PHASES), tick % np.uint64(_PHASES)
                            height = np.float32(gain * x[1, i] / distance)
                            for tap in range(_TAPS):
                                response[first + np.uint64(tap)] += height * pulses[phase, tap]
