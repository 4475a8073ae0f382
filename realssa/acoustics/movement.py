"""The early sound of a source that moves. The diffuse tail is the same all over a room, so it stays as it is."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from realssa.acoustics.convolution import convolve_each
from realssa.acoustics.images import PULSE_REACH, delayed
from realssa.acoustics.responses import direct_paths, remove_drift
from realssa.units import SAMPLE_RATE, SOUND_M_PER_S, Audio

_HOP = 4096
"""Samples between the places whose reflections are computed: 0.36 m of a brisk walk."""
_WINDOW = np.sin(np.arange(2 * _HOP, dtype=np.float32) * np.float32(np.pi / (2 * _HOP))) ** 2
_STEP = 32
"""Samples between the moments at which the direct sound's delay is solved for."""


class Walk(NamedTuple):
    """A straight path at constant speed from sample 0 on. At either end the walker turns back."""

    start_m: tuple[float, float, float]
    end_m: tuple[float, float, float]
    speed_m_per_s: float

    def at(self, samples: NDArray) -> NDArray:
        """Moments × 3: the walker's places.

        >>> Walk((0, 0, 1), (2, 0, 1), 1.0).at(np.array([0, 16_000, 48_000]))[:, 0].tolist()
        [0.0, 1.0, 1.0]
        """
        start, course = np.array(self.start_m), np.subtract(self.end_m, self.start_m)
        lengths_walked = samples * (self.speed_m_per_s / SAMPLE_RATE / math.dist(self.start_m, self.end_m))
        return start + (1 - np.abs(lengths_walked % 2 - 1))[:, None] * course


def direct_sound(dry: Audio, walk: Walk, mics_m: NDArray, samples: int) -> Audio:
    """Microphones × samples. Each sample has the delay and the spreading loss of the place that it left from."""
    moments = np.arange(0, samples + _STEP, _STEP, dtype=float)
    delays = np.zeros((len(mics_m), len(moments)))
    for mic_m, delay in zip(mics_m, delays, strict=True):
        for _ in range(2):  # the first pass gives the moment of emission to a hundredth of the delay
            delay[:] = np.linalg.norm(walk.at(moments - delay) - mic_m, axis=1) * (SAMPLE_RATE / SOUND_M_PER_S)
    between = delays[:, :-1, None] + np.diff(delays)[..., None] * (np.arange(_STEP) / _STEP)
    delays = np.ascontiguousarray(between.reshape(len(mics_m), -1)[:, :samples])
    heard = delayed(dry, delays)
    heard *= np.float32(SAMPLE_RATE / (4 * math.pi * SOUND_M_PER_S)) / delays.astype(np.float32)
    return heard


def reflected_sound(
    dry: Audio, walk: Walk, mics_m: NDArray, samples: int, images: Callable[[NDArray, NDArray], Audio], lasting: int
) -> Audio:
    """Microphones × samples: the reflections that arrive up to `lasting` samples after the direct sound.

    `images(sources_m, ends)` is an `Engine` for this room. The source is cut into overlapping Hann windows, which sum
    to one, and each sounds from the place at its middle. So the responses fade into each other, and nothing clicks.
    """
    count = math.ceil(len(dry) / _HOP) + 1
    padded = np.pad(dry, (_HOP, count * _HOP - len(dry)))
    pieces = np.lib.stride_tricks.sliding_window_view(padded, 2 * _HOP)[::_HOP] * _WINDOW

    places_m = walk.at(np.arange(count) * _HOP)
    flights = np.linalg.norm(places_m[:, None] - mics_m, axis=-1) * (SAMPLE_RATE / SOUND_M_PER_S)
    ends = np.ceil(flights).astype(np.int64) + max(lasting, PULSE_REACH + 1)
    responses, direct = images(places_m, ends), direct_paths(places_m, mics_m)
    responses[..., : direct.shape[-1]] -= direct
    for response, end in zip(responses.reshape(ends.size, -1), ends.flat, strict=True):
        remove_drift(response[:end])
        response[end:] = 0

    parts = convolve_each(pieces, responses)
    heard = np.zeros((len(mics_m), max(count * _HOP + parts.shape[-1], _HOP + samples)), np.float32)
    for number, part in enumerate(parts):
        heard[:, number * _HOP : number * _HOP + part.shape[-1]] += part
    return heard[:, _HOP : _HOP + samples]
