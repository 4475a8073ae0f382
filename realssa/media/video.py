"""A video's pictures at 25 frames a second, chosen by timestamp and turned upright."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from numpy.typing import NDArray

from realssa.media.containers import Source, UnusableError, opened, origin_s, picture_stream
from realssa.units import FRAME_RATE, MOUTH_PX

Image = NDArray[np.uint8]
"""Height × width, with a last axis of 3 (RGB) if in colour."""

_LONGEST_PX = 1920  # more pixels add time and nothing to a 96-pixel crop
_THREADED_PX = 500_000  # smaller pictures decode faster than threads start
_HELD_PX = 40_000_000


class Film:
    """A video's pictures, for several passes. Picture k is the one on show in the middle of the k-th 40 ms.

    Opening decodes nothing. A short video is then decoded once and held; a long one is decoded again for each pass.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        with opened(source) as container:
            stream = _required_stream(container, source)
            self.frames = _frames_before(_end_s(container, stream))
            self.is_mouth_crop = stream.width == stream.height == MOUTH_PX
            self._size = (MOUTH_PX, MOUTH_PX) if self.is_mouth_crop else _square_pixel_size(stream)
            self._pixels = stream.width * stream.height
        self._held: list[av.VideoFrame] | None = None

    def pictures(self, colour: Literal["gray", "rgb24"], every: int = 1) -> Iterator[Image]:
        """Pictures 0, `every`, 2·`every`, …"""
        if self._held is None and self.frames * self._pixels < _HELD_PX:
            self._held = list(self._decoded())
        reformatter = VideoReformatter()
        for frame in itertools.islice(self._held or self._decoded(), 0, None, every):
            image = reformatter.reformat(frame, *self._size, colour, threads=1).to_ndarray()
            turns = round(frame.rotation / 90)
            yield np.ascontiguousarray(np.rot90(image, turns) if turns else image, np.uint8)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        with opened(self.source) as container:
            stream = _required_stream(container, self.source)
            stream.thread_type = "AUTO"
            stream.codec_context.thread_count = 0 if self._pixels > _THREADED_PX else 1
            given = 0
            for frame, until_s in _showings(container, stream):
                while given < min(_frames_before(until_s), self.frames):
                    yield frame
                    given += 1


def _end_s(container: InputContainer, stream: VideoStream) -> float:
    origin, period_s, tick_s = origin_s(container), nominal_period_s(stream), float(stream.time_base or 0)
    end_s = 0.0
    for packet in container.demux(stream):
        if packet.size and not packet.is_discard:
            stamp = packet.dts if packet.pts is None else packet.pts
            start_s = end_s if stamp is None else stamp * tick_s - origin
            end_s = max(end_s, start_s + ((packet.duration or 0) * tick_s or period_s))
    return end_s


def _showings(container: InputContainer, stream: VideoStream) -> Iterator[tuple[av.VideoFrame, float]]:
    """Each decoded frame, with the time at which the next replaces it."""
    origin, period_s, tick_s = origin_s(container), nominal_period_s(stream), float(stream.time_base or 0)
    shown, end_s = None, 0.0
    for frame in container.decode(stream):
        start_s = end_s if frame.time is None else frame.time - origin
        if shown is not None:
            yield shown, start_s
        shown, end_s = frame, start_s + (frame.duration * tick_s or period_s)
    if shown is not None:
        yield shown, end_s


def _frames_before(time_s: float) -> int:
    """How many frames have their middle at or before `time_s`. The small margin absorbs rounded timestamps."""
    return max(0, math.floor(time_s * FRAME_RATE + 0.52))


def _required_stream(container: InputContainer, source: Source) -> VideoStream:
    stream = picture_stream(container)
    if stream is None:
        raise UnusableError(source, "has no picture")
    if stream.codec_context is None or not stream.width:
        raise UnusableError(source, "is unreadable (its picture cannot be decoded)")
    return stream


def nominal_period_s(stream: VideoStream) -> float:
    """How long to show a frame whose file does not say."""
    return 1 / float(stream.guessed_rate or FRAME_RATE)


def _square_pixel_size(stream: VideoStream) -> tuple[int, int]:
    width, height = stream.width * float(stream.sample_aspect_ratio or 1), stream.height
    shrink = min(1.0, _LONGEST_PX / max(width, height))
    return round(width * shrink), round(height * shrink)
