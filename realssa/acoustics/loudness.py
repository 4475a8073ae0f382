"""Loudness by ITU-R BS.1770, in LUFS, with the filters and block edges of pyloudnorm."""

import functools
import math

import numba
import numpy as np
from numpy.typing import NDArray

from realssa.units import SAMPLE_RATE, Audio

BLOCK_S = 0.4
OFFSET_DB = -0.691
_ABSOLUTE_GATE = 10 ** ((-70 - OFFSET_DB) / 10)


def _k_weighting() -> NDArray:
    """Two biquads as rows of b₀ b₁ b₂ a₀ a₁ a₂: a 4 dB shelf at 1.5 kHz, and a high-pass at 38 Hz."""
    lift, angle = 10 ** (4 / 40), 2 * math.pi * 1500 / SAMPLE_RATE
    cos, width = math.cos(angle), math.sqrt(2 * lift) * math.sin(angle)
    upper, lower = lift + 1 + (lift - 1) * cos, lift + 1 - (lift - 1) * cos
    zeros = [lift * (upper + width), -2 * lift * (lift - 1 + (lift + 1) * cos), lift * (upper - width)]
    shelf = [*zeros, lower + width, 2 * (lift - 1 - (lift + 1) * cos), lower - width]
    angle = 2 * math.pi * 38 / SAMPLE_RATE
    cos, sin = math.cos(angle), math.sin(angle)
    sections = np.array([shelf, [(1 + cos) / 2, -1 - cos, (1 + cos) / 2, 1 + sin, -2 * cos, 1 - sin]])
    return sections / sections[:, 3:4]


_SECTIONS = _k_weighting()


class Meter:
    """One signal's loudness at any gain. The gates make that more than an addition.

    A signal shorter than one block of 0.4 s is measured whole.
    """

    def __init__(self, signal: Audio) -> None:
        self._powers = _block_powers(np.ascontiguousarray(signal, np.float32), _SECTIONS)

    def lufs(self, gain: float = 1.0, gates_db: float = 0.0) -> float:
        """The loudness at `gain`. `gates_db` raises both gates, to see whether a block lies on the edge of one."""
        power = _gated_power(self._powers, gain * gain, 10 ** (gates_db / 10))
        return OFFSET_DB + 10 * math.log10(power) if power > 0 else -math.inf

    def gain_for(self, lufs: float) -> float:
        """The gain that brings the signal to `lufs`, however quiet it is now."""
        gain = 1 / math.sqrt(self._powers.max())
        for _ in range(3):
            if math.isfinite(now := self.lufs(gain)):
                gain *= 10 ** ((lufs - now) / 20)
        return gain


@functools.lru_cache(maxsize=64)
def spectral_weights(size: int) -> NDArray[np.float32]:
    """Weights w such that Σ w·|rfft(x)|² is the K-weighted mean square of x, of length `size`."""
    delays = np.exp(-2j * np.pi * np.fft.rfftfreq(size)) ** np.arange(3)[:, None]
    response = np.prod([(row[:3, None] * delays).sum(0) / (row[3:, None] * delays).sum(0) for row in _SECTIONS], 0)
    return (2 * np.abs(response) ** 2 / size**2).astype(np.float32)


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _block_powers(signal: Audio, sections: NDArray) -> NDArray:
    b0, b1, b2, _, a1, a2 = sections[0]
    c0, _, _, _, d1, d2 = sections[1]  # its zeros take the difference twice, and c₀ is left until the end
    running = np.empty(len(signal) + 1)
    running[0] = total = x1 = x2 = y1 = y2 = rise1 = z1 = z2 = 0.0
    for t in range(len(signal)):
        x = signal[t] + 1e-30  # keeps silence out of the slow, denormal range
        y = b0 * x + b1 * x1 + b2 * x2 - a2 * y2 - a1 * y1
        rise = y - y1
        z = rise - rise1 + 1e-30 - d2 * z2 - d1 * z1
        x1, x2, y1, y2, rise1, z1, z2 = x, x1, y, y1, rise, z, z1
        total += z * z
        running[t + 1] = total
    if len(signal) < BLOCK_S * SAMPLE_RATE:
        return np.full(1, c0**2 * total / len(signal))
    powers = np.empty(round((len(signal) / SAMPLE_RATE - BLOCK_S) / (BLOCK_S / 4)) + 1)
    for j in range(len(powers)):
        first, last = int(BLOCK_S * (j / 4) * SAMPLE_RATE), int(BLOCK_S * (j / 4 + 1) * SAMPLE_RATE)
        powers[j] = c0**2 * (running[min(last, len(signal))] - running[first]) / (BLOCK_S * SAMPLE_RATE)
    return powers


@numba.njit(cache=True)
def _gated_power(powers: NDArray, scale: float, gate_scale: float) -> float:
    gate = _ABSOLUTE_GATE * gate_scale if len(powers) > 1 else 0.0
    mean = 0.0
    for _ in range(2):
        total, count = 0.0, 0
        for power in powers:
            if power * scale > gate:
                total, count = total + power * scale, count + 1
        mean = total / max(count, 1)
        gate = max(gate, mean / 10 * gate_scale)
    return mean
