"""The time base and the array types. Time is whole samples and whole frames everywhere."""

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
FRAME_RATE = 25
SAMPLES_PER_FRAME = SAMPLE_RATE // FRAME_RATE
MOUTH_PX = 96
SOUND_M_PER_S = 343.0

Audio = NDArray[np.float32]
"""Samples at `SAMPLE_RATE`, with time on the last axis."""

Mouth = NDArray[np.uint8]
"""Grey mouth crops at `FRAME_RATE`: frames × `MOUTH_PX` × `MOUTH_PX`."""


def first_microphone(stem: Audio, axes: int = 1) -> Audio:
    """A stem that has `axes` axes without the microphones'."""
    return stem if stem.ndim == axes else stem[..., 0, :]
