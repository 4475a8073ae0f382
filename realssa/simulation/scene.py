"""A scene: the ranges from which recipes are drawn. Every range is uniform, with both ends included."""

import itertools
import math
from collections import Counter
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from realssa.acoustics import walls
from realssa.media.degradation import VideoFaults
from realssa.simulation.draws import Draws
from realssa.simulation.placement import SOURCE_MARGIN_M, array_margin_m
from realssa.simulation.recipe import Point, Reference, responses_role
from realssa.storage.settings import Strict
from realssa.units import FRAME_RATE, MOUTH_PX

LONGEST_TARGET_S = 60
LONGEST_SOLO_S = 2
"""In partial overlap, near talkers are heard for up to so long before or after the target."""
LONGEST_MIXTURE_S = LONGEST_TARGET_S + LONGEST_SOLO_S
MOST_SOURCES, MOST_MICS = 50, 16
FASTEST_M_PER_S = 3
LONGEST_OFFSET_MS = 4000
_WIDEST_ARRAY_M, _CLOSEST_MICS_M = 3, 0.001


def _as_pair(value: Any) -> tuple[float, float]:
    ends = value.split(":") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
    try:
        low, high = (float(str(end).replace("−", "-")) for end in (ends if len(ends) != 1 else [*ends, *ends]))
    except ValueError:
        raise ValueError("write a number, or a range as [low, high] or low:high, with decimal points") from None
    return low, high


def _between(lowest: float, highest: float, unit: str) -> AfterValidator:
    def check(pair: tuple[float, float]) -> tuple[float, float]:
        if pair[0] > pair[1]:
            raise ValueError("write the lower end first")
        if not lowest <= pair[0] <= pair[1] <= highest:
            raise ValueError(f"it must lie between {lowest:g} and {highest:g} {unit}".strip())
        return pair

    return AfterValidator(check)


def _as_array(value: Any) -> tuple[Point, ...]:
    """Offsets from the first microphone. A row of two numbers lies level."""
    try:
        points = np.array([[*row, 0] if len(row) == 2 else row for row in value], float)
    except (TypeError, ValueError):
        points = np.zeros(0)
    if points.shape[1:] != (3,) or not np.isfinite(points).all():
        raise ValueError("write one [x, y, z] in metres for each microphone, such as [[0, 0, 0], [0.05, 0, 0]]")
    if len(points) > MOST_MICS:
        raise ValueError(f"an array has at most {MOST_MICS} microphones; found {len(points)}")
    if not all(_CLOSEST_MICS_M <= math.dist(*pair) <= _WIDEST_ARRAY_M for pair in itertools.combinations(points, 2)):
        raise ValueError(f"any two microphones must be {_CLOSEST_MICS_M:g} to {_WIDEST_ARRAY_M:g} metres apart")
    return tuple((x, y, z) for x, y, z in (points - points[0]).tolist())


Range = Annotated[tuple[float, float], BeforeValidator(_as_pair)]
Side = Annotated[Range, _between(*walls.SIDE_LIMITS_M, "metres")]
Metres = Annotated[Range, _between(0.1, 200, "metres")]
Decibels = Annotated[Range, _between(-30, 40, "dB")]
Count = Annotated[tuple[int, int], BeforeValidator(_as_pair), _between(0, MOST_SOURCES, "sources")]
Share = Annotated[float, Field(ge=0, le=1)]
Shares = Annotated[Range, _between(0, 1, "")]
Speed = Annotated[Range, _between(0, FASTEST_M_PER_S, "metres a second")]
Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class RoomSettings(Strict):
    """The `[room]` table."""

    length_m: Side
    width_m: Side
    height_m: Side
    rt60_s: Annotated[Range, _between(*walls.RT60_LIMITS_S, "seconds (not milliseconds)")]
    absorption: Annotated[float, Field(gt=0, le=1)] | None = None
    source_height_m: Metres = (1.0, 1.9)
    mic_height_m: Metres = (1.2, 1.8)
    mic_spacing_m: Annotated[float, Field(ge=0.001, le=0.1)] = 0.028
    mics_m: Annotated[tuple[Point, ...], BeforeValidator(_as_array)] | None = None

    def array_m(self, mics: int) -> tuple[Point, ...]:
        """Each microphone's offset from the first: `mics_m`, or else a line of so many."""
        return self.mics_m or tuple((number * self.mic_spacing_m, 0, 0) for number in range(mics))

    def check_array(self, mics: int) -> None:
        """Raise `ValueError` unless the array fits into the smallest room, however it is placed."""
        array_m = self.array_m(mics)
        if min(self.length_m[0], self.width_m[0]) < (side := 2 * array_margin_m(array_m)):
            raise ValueError(f"room.length_m and room.width_m must be at least {side:.2f} to hold the microphones")
        heights_m = [first + z for first in self.mic_height_m for _, _, z in array_m]
        if min(heights_m) < 0:
            raise ValueError("room.mics_m reaches under the floor. Raise room.mic_height_m")
        if self.height_m[0] < (top := max(self.source_height_m[1], *heights_m) + 0.1):
            raise ValueError(f"room.height_m must be at least {top:g} to clear the heads; found {self.height_m[0]:g}")


class TalkerSettings(Strict):
    """What the target and the near talkers both have."""

    speed_m_per_s: Speed = (0.0, 0.0)
    moving: Share = 1.0
    """The probability that a talker walks, where the speed is above 0."""


class TargetSettings(TalkerSettings):
    """The `[target]` table."""

    length_s: Annotated[Range, _between(0.4, LONGEST_TARGET_S, "seconds")] = (0.5, 7.5)
    cut: Annotated[Literal["words", "start"], Word] = "words"
    level_lufs: Annotated[float, Field(ge=-30, le=-10)] = -23.0
    reference: Annotated[Reference, Word] = "reverberant"
    absent: Share = 0.0

    @property
    def frames(self) -> tuple[int, int]:
        """`length_s` in whole frames."""
        return math.ceil(self.length_s[0] * FRAME_RATE - 1e-6), math.floor(self.length_s[1] * FRAME_RATE + 1e-6)


class NearSettings(TalkerSettings):
    """The `[near]` table."""

    count: Count
    distance_m: Metres = (0.5, 1.5)
    sir_db: Decibels = (2.0, 15.0)
    source: Annotated[Literal["speech", "target"], Word] = "speech"
    ladder: tuple[Annotated[float, Field(ge=-1, le=1)], ...] = ()
    """Talkers' gains as multiples of one draw from `sir_db`. The target takes a random rung."""
    overlap: Shares = (1.0, 1.0)


class FarSettings(Strict):
    """The `[far]` table."""

    count: Count
    distance_m: Metres = (3.0, 15.0)
    sir_db: Decibels = (20.0, 35.0)


class NoiseSettings(Strict):
    """The `[noise]` table."""

    probability: Share = 1.0
    sir_db: Decibels = (5.0, 15.0)
    source: Annotated[Literal["noise", "music"], Word] = "noise"


class EventSettings(Strict):
    """The `[events]` table."""

    probability: Share
    count: Count = (1, 1)
    distance_m: Metres = (1.0, 10.0)
    sir_db: Decibels = (5.0, 15.0)


class VideoSettings(Strict):
    """The `[video]` table: the ranges of `VideoFaults`."""

    probability: Share = 1.0
    """That a mixture has a fault, for each fault by itself."""
    occlusion: Shares = (0.0, 0.0)
    resolution_px: Annotated[Range, _between(1, MOUTH_PX, "pixels")] = (MOUTH_PX, MOUTH_PX)
    dropped: Shares = (0.0, 0.0)
    offset_ms: Annotated[Range, _between(-LONGEST_OFFSET_MS, LONGEST_OFFSET_MS, "milliseconds")] = (0.0, 0.0)

    def draw(self, seed: int) -> VideoFaults:
        """One clip's faults. Each is drawn by itself."""
        faults = VideoFaults()
        for fault, off in VideoFaults._field_defaults.items():
            if (bounds := getattr(self, fault)) != (off, off):
                draws = Draws(seed, f"video/{fault}")
                if draws.happens(self.probability):
                    faults = with_fault(faults, fault, draws.uniform(bounds))
        return faults


def with_fault(faults: VideoFaults, fault: str, value: float) -> VideoFaults:
    """`faults` with one of them at `value`, in whole pixels and frames."""
    if fault == "offset_ms":
        value = round(value * FRAME_RATE / 1000) * 1000 / FRAME_RATE
    typed: dict[str, Any] = {fault: round(value) if fault == "resolution_px" else float(value)}
    return faults._replace(**typed)


class Scene(Strict):
    """A table that a scene file leaves out means no such source; with neither `room` nor `responses` it is dry."""

    description: str = ""
    responses: str | None = None
    room: RoomSettings | None = None
    target: TargetSettings = TargetSettings()
    near: NearSettings = NearSettings(count=(0, 0))
    far: FarSettings = FarSettings(count=(0, 0))
    noise: NoiseSettings = NoiseSettings(probability=0)
    events: EventSettings = EventSettings(probability=0)
    video: VideoSettings = VideoSettings()

    def needs(self, name: str) -> Counter[str]:
        """For each corpus role, the most speakers (or files) that one mixture can need."""
        needs = Counter({"target": 1, "speech": self.far.count[1]})
        needs[self.near.source] += self.near.count[1]
        needs[self.noise.source] = int(self.noise.probability > 0)
        needs["events"] = int(self.events.probability * self.events.count[1] > 0)
        needs[responses_role(name)] = int(self.responses is not None)
        return +needs

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.target.frames[0] > self.target.frames[1]:
            raise ValueError("target.length_s must hold a whole number of frames, which last 0.04 s")
        if self.near.ladder and set(self.near.count) != {len(self.near.ladder) - 1}:
            raise ValueError("near.ladder needs one rung for the target and one for each of near.count")
        if self.room and self.responses:
            raise ValueError("give either a [room] table or `responses`, not both")
        if self.target.absent and not self.near.count[0] + self.far.count[0]:
            raise ValueError("target.absent needs someone else to talk, so near.count must be at least 1")
        if not self.room and (self.target.speed_m_per_s[1] or self.near.speed_m_per_s[1]):
            raise ValueError("talkers can move only in a simulated [room]")
        if self.room:
            self._check_decay(self.room)
            self.room.check_array(1)
            self._check_fit(self.room)
        return self

    @staticmethod
    def _check_decay(room: RoomSettings) -> None:
        smallest, largest = np.array([room.length_m, room.width_m, room.height_m]).T
        walls.check_room(smallest, room.rt60_s[1])
        if room.absorption is None and room.rt60_s[0] < (shortest := walls.shortest_rt60_s(largest)):
            raise ValueError(
                f"a room of {largest.tolist()} m needs room.rt60_s of at least {math.ceil(shortest * 100) / 100}; "
                f"found {room.rt60_s[0]:g}. Make the room smaller, or set room.absorption = 0.99 for open air"
            )

    def _check_fit(self, room: RoomSettings) -> None:
        """Even the smallest room, with the microphone at its centre, must hold the start of every distance range."""
        length, width = room.length_m[0], room.width_m[0]
        reach = math.hypot(length / 2 - SOURCE_MARGIN_M, width / 2 - SOURCE_MARGIN_M)
        gap = max(room.source_height_m[0] - room.mic_height_m[0], room.mic_height_m[1] - room.source_height_m[1], 0)
        used = {"near": True, "far": self.far.count[1], "events": self.events.probability}
        for name in (name for name, present in used.items() if present):
            low, high = getattr(self, name).distance_m
            if max(low, gap) > min(high, reach):
                raise ValueError(
                    f"{name}.distance_m is {low:g} to {high:g} m, but in a room of {length:g} × {width:g} m only "
                    f"{gap:.1f} to {reach:.1f} m is sure to fit. Change the distance or the room"
                )
