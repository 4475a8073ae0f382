"""A video's pictures at 25 frames a second, chosen by timestamp and turned upright."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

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


class Extent(NamedTuple):
    frames: int
    size_px: tuple[int, int]


def extent(source: Source) -> Extent:
    """A video's length at 25 frames a second, and its stored width and height. Nothing is decoded."""
    with opened(source) as container:
        stream = _required_stream(container, source)
        origin, period_s = origin_s(container), nominal_period_s(stream)
        end_s = 0.0
        for packet in container.demux(stream):
            if packet.size and not packet.is_discard:
                stamp = packet.dts if packet.pts is None else packet.pts
                start_s = end_s if stamp is None else float(stamp * packet.time_base) - origin
                end_s = max(end_s, start_s + (float((packet.duration or 0) * packet.time_base) or period_s))
        return Extent(_frames_before(end_s), (stream.width, stream.height))


def pictures(source: Source, colour: Literal["gray", "rgb24"], every: int = 1) -> Iterator[Image]:
    """Pictures 0, `every`, 2·`every`, …, where picture k is the one on show in the middle of the k-th 40 ms."""
    with opened(source) as container:
        stream = _required_stream(container, source)
        stream.thread_type = "AUTO"
        stream.codec_context.thread_count = 0 if stream.width * stream.height > _THREADED_PX else 1
        reformatter, size = VideoReformatter(), _square_pixel_size(stream)
        wanted = 0
        for frame, until_s in _showings(container, stream):
            if due := range(wanted, _frames_before(until_s), every):
                image = reformatter.reformat(frame, *size, colour, threads=1).to_ndarray()
                upright = np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)), np.uint8)
                yield from (upright for _ in due)
                wanted = due[-1] + every


def _showings(container: InputContainer, stream: VideoStream) -> Iterator[tuple[av.VideoFrame, float]]:
    """Each decoded frame, with the time at which the next replaces it."""
    origin, period_s = origin_s(container), nominal_period_s(stream)
    shown, end_s = None, 0.0
    for frame in container.decode(stream):
        start_s = end_s if frame.time is None else frame.time - origin
        if shown is not None:
            yield shown, start_s
        shown, end_s = frame, start_s + (float(frame.duration * (frame.time_base or 0)) or period_s)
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
    if stream.width == stream.height == MOUTH_PX:  # a ready crop, whatever pixel shape it inherited from its source
        return MOUTH_PX, MOUTH_PX
    shrink = min(1.0, _LONGEST_PX / max(width, height))
    return round(width * shrink), round(height * shrink)
