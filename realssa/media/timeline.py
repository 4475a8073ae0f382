"""One clock for a file's sound and picture, and decoding that goes on past a damaged packet."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition, Stream

from realssa.media.containers import MediaFile, UnusableError, opened, remark

_RESTARTS_S = ((0.0, 10.0), (-0.5, 10.0), (-0.5, np.inf))
"""Steps back and forward past which a clock has restarted. The first pair that sound and picture agree on holds."""
_SOUND_OVERHANG_S = 0.25  # encoders pad sound at both ends, and that much may be lost at a join
_MOST_DAMAGED = 0.1  # of a stream's packets, not counting the last
_STAMP = np.dtype([("number", int), ("due_s", float), ("start_s", float), ("end_s", float)])


class Join(NamedTuple):
    """The start of a recording that follows another in one file."""

    at_s: float
    shift_s: float
    """What is added to its own clock."""
    first_packets: dict[int, int]
    """By stream, how many packets come before it."""


class Timeline:
    """The sound and picture of an open file. Time zero is when the first of them begins.

    Recordings that were joined end to end each keep their own clock in the file. Here they follow one another.
    With `literal`, the first sound track is taken and the clock is believed, as for data sets of format 1.
    """

    def __init__(self, source: MediaFile, container: InputContainer, literal: bool = False) -> None:
        self.source, self.container, self._literal = source, container, literal
        tracks = container.streams.audio
        defaults = [] if literal else [track for track in tracks if track.disposition & Disposition.default]
        self.sound = next(iter([*defaults, *tracks]), None)
        moving = (each for each in container.streams.video if not each.disposition & Disposition.attached_pic)
        self.picture = next(moving, None)
        starts = (
            float(stream.start_time * stream.time_base)
            for stream in (self.sound, self.picture)
            if stream and stream.time_base and stream.start_time is not None
        )
        self.origin_s = min(starts, default=0.0)

    def packets(self, stream: Stream) -> Iterator[av.Packet]:
        """The stream's packets. After a join, their timestamps go on from those before it."""
        shifts_s = {join.first_packets.get(stream.index): join.shift_s for join in self.joins}
        shift = 0
        for number, packet in enumerate(packet for packet in self.container.demux(stream) if packet.size):
            if number in shifts_s:
                shift = round(shifts_s[number] / float(stream.time_base))
            if shift:
                packet.pts, packet.dts = (
                    None if stamp is None else stamp + shift for stamp in (packet.pts, packet.dts)
                )
            yield packet

    def frames(self, stream: Any) -> Iterator[Any]:
        """The stream's decoded frames. A few packets that cannot be decoded are passed over, with a remark."""
        decoded, time_s = 0, 0.0
        faults: list[tuple[float, av.InvalidDataError]] = []
        for packet in itertools.chain(self.packets(stream), [None]):
            try:
                frames = stream.cctx.decode(packet)
            except av.InvalidDataError as error:
                faults.append((time_s, error))
                continue
            for frame in frames:
                frame.time_base = stream.time_base
                decoded, time_s = decoded + 1, (frame.time or 0) - self.origin_s
                yield frame
        if faults:
            first_s, first_error = faults[0]
            if not decoded or len(faults) - 1 > _MOST_DAMAGED * decoded:
                raise first_error
            remark(self.source, "damaged", f"is cut short or damaged near {first_s:.1f} s. What can be decoded is used")

    @cached_property
    def joins(self) -> list[Join]:
        """Where each recording after the first begins. Only formats made for broadcasting let a clock restart."""
        if self._literal or not self.picture or not self.container.format.flags & Flags.ts_discont.value:
            return []
        picture = self.picture.index
        recordings = _recordings(self.source, [stream.index for stream in (self.picture, self.sound) if stream])
        joins, shift_s = [], 0.0
        for earlier, later in itertools.pairwise(recordings):
            overlaps_s = {index: earlier[index]["end_s"].max() - later[index]["start_s"].min() for index in later}
            shift_s += max(each if index == picture else each - _SOUND_OVERHANG_S for index, each in overlaps_s.items())
            first_packets = {index: int(stamps["number"][0]) for index, stamps in later.items()}
            joins.append(Join(later[picture]["start_s"].min() + shift_s - self.origin_s, shift_s, first_packets))
        return joins


@contextmanager
def timeline_of(source: MediaFile, literal: bool = False) -> Iterator[Timeline]:
    """Open `source` for decoding."""
    with opened(source) as container:
        yield Timeline(source, container, literal)


def _recordings(source: MediaFile, streams: list[int]) -> list[dict[int, np.ndarray]]:
    """For each recording in the file, each stream's timestamps."""
    stamps = _stamps(source, streams)
    for back_s, forward_s in _RESTARTS_S:
        parts = []
        for each in stamps.values():
            steps_s = np.diff(each["due_s"])
            parts.append(np.split(each, np.flatnonzero((steps_s < back_s) | (steps_s > forward_s)) + 1))
        if len({len(each) for each in parts}) <= 1:
            return [dict(zip(stamps, recording, strict=True)) for recording in zip(*parts, strict=True)]
    raise UnusableError(source, "joins recordings that do not all have both sound and picture")


def _stamps(source: MediaFile, streams: list[int]) -> dict[int, np.ndarray]:
    rows: dict[int, list[tuple[int, float, float, float]]] = defaultdict(list)
    numbers = {index: itertools.count() for index in streams}
    with opened(source) as container:
        for packet in container.demux():
            if packet.size and (index := packet.stream_index) in streams:
                number, tick_s = next(numbers[index]), float(packet.time_base)
                if packet.dts is not None:
                    start = packet.dts if packet.pts is None else packet.pts
                    end = start + (packet.duration or 0)
                    rows[index].append((number, packet.dts * tick_s, start * tick_s, end * tick_s))
    return {index: np.array(each, _STAMP) for index, each in rows.items()}
