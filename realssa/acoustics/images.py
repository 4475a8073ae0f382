"""The native engine: image sources of a shoebox room (Allen and Berkley, 1979)."""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from realssa.units import SAMPLE_RATE, SOUND_M_PER_S, Audio

_TAPS, _POWERS = 33, 5
PULSE_REACH = _TAPS // 2
"""An arrival spreads over so many samples on each side."""
_fractions = np.cos(np.linspace(0, np.pi, 64)) / 2
_lags = np.arange(PULSE_REACH, -PULSE_REACH - 1, -1) - _fractions[:, None]
_pulses = np.sinc(_lags) * np.cos(np.pi * _lags / _TAPS) ** 2
_FILTERS = np.ascontiguousarray(np.polynomial.polynomial.polyfit(_fractions, _pulses, _POWERS - 1), np.float32)
"""A Hann-windowed sinc pulse, backwards, as a polynomial in its delay of −½ to ½ sample (Farrow, 1988).

An image then costs five additions, and the filters run once over the sums of all images.
"""


def image_sources(
    room_m: NDArray, reflection: float, sources_m: NDArray, mics_m: NDArray, ends: NDArray[np.int64]
) -> Audio:
    """Sources × microphones × samples, valid up to `ends[source, microphone]`.

    An image of order n at distance d adds `reflection`ⁿ / (4πd) at time d / c.
    """
    responses = np.zeros((*ends.shape, ends.max()), np.float32)
    _fill(room_m, reflection, sources_m, mics_m, ends, responses)
    return responses


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def delayed(signal: Audio, delays: NDArray[np.float64]) -> Audio:
    """Rows × samples: `signal` with every sample of each row late by its own `delays`, through the same pulse."""
    padded = np.zeros(len(signal) + _TAPS, np.float32)
    padded[PULSE_REACH : PULSE_REACH + len(signal)] = signal
    filtered = np.zeros((_POWERS, len(signal)), np.float32)
    for power in range(_POWERS):
        _add_filtered(padded, _FILTERS[power], filtered[power])
    late = np.zeros(delays.shape, np.float32)
    for row in range(len(delays)):
        for t in range(delays.shape[1]):
            whole = np.int64(delays[row, t] + 0.5)
            if 0 <= t - whole < len(signal):
                fraction, total = np.float32(delays[row, t] - whole), np.float32(0)
                for power in range(_POWERS - 1, -1, -1):
                    total = total * fraction + filtered[power, np.uint64(t - whole)]
                late[row, t] = total
    return late


@numba.njit(cache=True, nogil=True, fastmath={"contract"}, inline="always")
def _add_filtered(signal: Audio, taps: Audio, out: Audio) -> None:
    for t in range(len(out)):
        total = out[t]
        for tap in range(_TAPS):
            total += taps[tap] * signal[np.uint64(t + tap)]
        out[t] = total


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


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _add_images(x: NDArray, y: NDArray, z: NDArray, reach: float, sums: Audio) -> None:
    """Add to `sums[p, t]`, for each image that arrives at t + f, its height times fᵖ."""
    delays, heights = np.empty((2, x.shape[1] * y.shape[1] + 1))
    for k in range(z.shape[1]):
        count = np.uint64(0)
        for j in range(y.shape[1]):
            across, gain = z[0, k] + y[0, j], z[1, k] * y[1, j] / (4 * math.pi)
            for i in range(x.shape[1] if across < reach * reach else 0):
                delays[count], heights[count] = across + x[0, i], gain * x[1, i]
                count += np.uint64(across + x[0, i] < reach * reach)
        for n in range(count):
            distance = math.sqrt(delays[n])
            delays[n], heights[n] = distance * (SAMPLE_RATE / SOUND_M_PER_S) + PULSE_REACH, heights[n] / distance
        for n in range(count):
            sample = np.int64(delays[n] + 0.5)
            fraction, term = np.float32(delays[n] - sample), np.float32(heights[n])
            for power in range(_POWERS):
                sums[power, np.uint64(sample)] += term
                term *= fraction


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _fill(room: NDArray, reflection: float, sources: NDArray, mics: NDArray, ends: NDArray, out: Audio) -> None:
    for s in range(len(sources)):
        for m in range(len(mics)):
            response, end = out[s, m], ends[s, m]
            reach = (end + PULSE_REACH) * SOUND_M_PER_S / SAMPLE_RATE
            sums = np.zeros((_POWERS, end + _TAPS + 1), np.float32)
            x = _along_axis(room[0], sources[s, 0], mics[m, 0], reach, reflection)
            y = _along_axis(room[1], sources[s, 1], mics[m, 1], reach, reflection)
            z = _along_axis(room[2], sources[s, 2], mics[m, 2], reach, reflection)
            _add_images(x, y, z, reach, sums)
            for power in range(_POWERS):
                _add_filtered(sums[power], _FILTERS[power], response[:end])
