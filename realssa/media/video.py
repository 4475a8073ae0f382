"""A video's pictures at 25 frames a second, chosen by timestamp and turned upright."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from numpy.typing import NDArray

from realssa.media.containers import MediaFile, UnusableError
from realssa.media.timeline import Timeline, timeline_of
from realssa.units import FRAME_RATE, MOUTH_PX

type Image = NDArray[np.uint8]
"""Height × width, with a last axis of 3 (RGB) if in colour."""
type Colour = Literal["gray", "rgb24"]

_LONGEST_PX = 1920  # more pixels add time and nothing to a 96-pixel crop
_THREADED_PX = 500_000  # smaller pictures decode faster than threads start
_HELD_PX = 40_000_000
_SAMPLED_PX, _BLANK_LEVELS = 48, 4  # a picture is blank if a grid of this side spans no more grey levels


class KeyPicture(NamedTuple):
    """An RGB picture on which faces are looked for."""

    frame: int
    image: Image
    starts_shot: bool


class Film:
    """A video's pictures, for several passes. Picture k is the one on show in the middle of the k-th 40 ms.

    Opening decodes nothing. A short video is then decoded once and held; a long one is decoded again for each pass.
    """

    def __init__(self, source: MediaFile) -> None:
        self.source = source
        with timeline_of(source) as timeline:
            stream = _required_stream(timeline)
            self.frames = _frames_before(_end_s(timeline, stream))
            self.is_mouth_crop = stream.cctx.width == stream.cctx.height == MOUTH_PX
            self._pixels = stream.cctx.width * stream.cctx.height
            self._pixel_shape = float(stream.sample_aspect_ratio or 1)
            self._joins = {_frames_before(join.at_s) for join in timeline.joins}
        self.shots: list[range] = []
        """Runs of frames with no blank picture, change of size or join in them. `key_pictures` finds them."""
        self._held: list[av.VideoFrame] | None = None
        self._matrices: dict[tuple[int, int, int], NDArray[np.int32]] = {}

    def pictures(self, colour: Colour) -> Iterator[Image]:
        """Every picture."""
        reformatter = VideoReformatter()
        return (self._upright(frame, colour, reformatter) for frame in self._frames())

    def key_pictures(self, every: int) -> Iterator[KeyPicture]:
        """The first picture of each shot, and each `every`-th after it."""
        reformatter, shrinker = VideoReformatter(), VideoReformatter()
        self.shots, last_geometry = [], None
        for number, frame in enumerate(self._frames()):
            if _is_blank(frame, shrinker):
                last_geometry = None
                continue
            goes_on = _geometry(frame) == last_geometry and number not in self._joins
            start = self.shots.pop().start if goes_on else number
            self.shots.append(range(start, number + 1))
            last_geometry = _geometry(frame)
            if (number - start) % every == 0:
                yield KeyPicture(number, self._upright(frame, "rgb24", reformatter), number == start)

    def _upright(self, frame: av.VideoFrame, colour: Colour, reformatter: VideoReformatter) -> Image:
        """As a player shows it: with square pixels, and turned or mirrored by the display matrix."""
        image = reformatter.reformat(frame, *self._size(frame), colour, threads=1).to_ndarray()
        if _geometry(frame) not in self._matrices:
            self._matrices[_geometry(frame)] = _display_matrix(frame)
        matrix = self._matrices[_geometry(frame)]
        if abs(matrix[0, 1]) > abs(matrix[0, 0]):
            image, matrix = image.swapaxes(0, 1), matrix[::-1]
        across, down = np.where(matrix.diagonal() < 0, -1, 1)
        return np.ascontiguousarray(image[::down, ::across], np.uint8)

    def _size(self, frame: av.VideoFrame) -> tuple[int, int]:
        if self.is_mouth_crop:
            return MOUTH_PX, MOUTH_PX
        width, height = frame.width * self._pixel_shape, frame.height
        shrink = min(1.0, _LONGEST_PX / max(width, height))
        return round(width * shrink), round(height * shrink)

    def _frames(self) -> Iterable[av.VideoFrame]:
        if self._held is None and self.frames * self._pixels < _HELD_PX:
            self._held = list(self._decoded())
        return self._held or self._decoded()

    def _decoded(self) -> Iterator[av.VideoFrame]:
        with timeline_of(self.source) as timeline:
            stream = _required_stream(timeline)
            stream.cctx.thread_type = "AUTO"
            stream.cctx.thread_count = 0 if self._pixels > _THREADED_PX else 1
            given = 0
            for frame, until_s in _showings(timeline, stream):
                while given < min(_frames_before(until_s), self.frames):
                    yield frame
                    given += 1


def _geometry(frame: av.VideoFrame) -> tuple[int, int, int]:
    return frame.width, frame.height, frame.rotation


def _display_matrix(frame: av.VideoFrame) -> NDArray[np.int32]:
    """The 2 × 2 matrix that takes a stored (x, y), as a row, to its place on the screen."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2, dtype=np.int32) if stored is None else np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2]


def _is_blank(frame: av.VideoFrame, shrinker: VideoReformatter) -> bool:
    samples = shrinker.reformat(frame, _SAMPLED_PX, _SAMPLED_PX, "gray", interpolation="POINT", threads=1)
    return int(np.ptp(np.asarray(samples.to_ndarray(), np.uint8))) <= _BLANK_LEVELS


def _end_s(timeline: Timeline, stream: VideoStream) -> float:
    period_s, tick_s = nominal_period_s(stream), float(stream.time_base or 0)
    end_s = 0.0
    for packet in timeline.packets(stream):
        if not packet.is_discard:
            stamp = packet.dts if packet.pts is None else packet.pts
            start_s = end_s if stamp is None else stamp * tick_s - timeline.origin_s
            end_s = max(end_s, start_s + ((packet.duration or 0) * tick_s or period_s))
    return end_s


def _showings(timeline: Timeline, stream: VideoStream) -> Iterator[tuple[av.VideoFrame, float]]:
    """Each decoded frame, with the time at which the next replaces it."""
    period_s, tick_s = nominal_period_s(stream), float(stream.time_base or 0)
    shown, end_s = None, 0.0
    for frame in timeline.frames(stream):
        start_s = end_s if frame.time is None else frame.time - timeline.origin_s
        if shown is not None:
            yield shown, start_s
        shown, end_s = frame, start_s + (frame.duration * tick_s or period_s)
    if shown is not None:
        yield shown, end_s


def _frames_before(time_s: float) -> int:
    """How many frames have their middle at or before `time_s`. The small margin absorbs rounded timestamps."""
    return max(0, math.floor(time_s * FRAME_RATE + 0.52))


def _required_stream(timeline: Timeline) -> VideoStream:
    stream = timeline.picture
    if stream is None:
        raise UnusableError(timeline.source, "has no picture")
    if stream.cctx is None or not stream.cctx.width:
        raise UnusableError(timeline.source, "is unreadable (its picture cannot be decoded)")
    return stream


def nominal_period_s(stream: VideoStream) -> float:
    """How long to show a frame whose file does not say."""
    return 1 / float(stream.guessed_rate or FRAME_RATE)
