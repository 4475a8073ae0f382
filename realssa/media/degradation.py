"""Bad video: the one piece of code behind scenes, training augmentation and sweeps."""

from typing import NamedTuple

import numpy as np

from realssa.media.mouths import BLANK
from realssa.units import FRAME_RATE, MOUTH_PX, Mouth


class VideoFaults(NamedTuple):
    """What is wrong with one clip's video. The defaults change nothing."""

    occlusion: float = 0.0
    """The share of the frames, in one span, in which the mouth is hidden."""
    resolution_px: int = MOUTH_PX
    """How many pixels the camera had across the crop."""
    dropped: float = 0.0
    """The share of the frames that never arrive, so that the one before stays on show."""
    offset_ms: float = 0.0
    """How much later than its sound the picture comes, rounded to whole frames. Negative is earlier."""


def degrade(mouth: Mouth, faults: VideoFaults, seed: int) -> Mouth:
    """`mouth` (frames × side × side) with `faults`. It keeps its shape, and the input is not changed.

    `seed` places the hidden span and the dropped frames. With one seed, a larger share holds every smaller one.

    >>> frames = np.arange(4, dtype=np.uint8)[:, None, None].repeat(96, 1).repeat(96, 2)
    >>> degrade(frames, VideoFaults(offset_ms=40), seed=0)[:, 0, 0].tolist()
    [0, 0, 1, 2]
    """
    if faults == VideoFaults():
        return mouth
    count, rng = len(mouth), np.random.default_rng(seed)
    hidden = np.argsort(np.abs(np.arange(count) - rng.uniform(0, count)))[: round(faults.occlusion * count)]
    lost = 1 + rng.permutation(count - 1)[: round(faults.dropped * count)]

    arrived = np.arange(count)
    arrived[lost] = 0
    shown = np.maximum.accumulate(arrived) - round(faults.offset_ms * FRAME_RATE / 1000)
    frames = _at_resolution(mouth.take(shown, axis=0, mode="clip"), faults.resolution_px)
    frames[hidden] = BLANK[0, 0, 0]
    return frames


def _at_resolution(frames: Mouth, resolution_px: int) -> Mouth:
    if resolution_px >= MOUTH_PX:
        return frames
    import cv2

    side = frames.shape[-1]
    coarse = max(1, round(side * resolution_px / MOUTH_PX))
    for frame in frames:
        small = cv2.resize(frame, (coarse, coarse), interpolation=cv2.INTER_AREA)
        frame[:] = cv2.resize(small, (side, side), interpolation=cv2.INTER_LINEAR)
    return frames
