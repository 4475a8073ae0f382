"""A scene: the ranges from which recipes are drawn. Every range is uniform, with both ends included."""

import math
from collections import Counter
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from realssa.acoustics import walls
from realssa.simulation.placement import MIC_MARGIN_M, SOURCE_MARGIN_M
from realssa.simulation.recipe import Reference, responses_role
from realssa.storage.settings import Strict
from realssa.units import FRAME_RATE

LONGEST_TARGET_S = 60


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
            raise ValueError(f"it must lie between {lowest:g} and {highest:g} {unit}")
        return pair

    return AfterValidator(check)


Range = Annotated[tuple[float, float], BeforeValidator(_as_pair)]
Side = Annotated[Range, _between(*walls.SIDE_LIMITS_M, "metres")]
Metres = Annotated[Range, _between(0.1, 200, "metres")]
Decibels = Annotated[Range, _between(-30, 40, "dB")]
Count = Annotated[tuple[int, int], BeforeValidator(_as_pair), _between(0, 50, "sources")]
Share = Annotated[float, Field(ge=0, le=1)]
Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class RoomSettings(Strict):
    length_m: Side
    width_m: Side
    height_m: Side
    rt60_s: Annotated[Range, _between(*walls.RT60_LIMITS_S, "seconds (not milliseconds)")]
    absorption: Annotated[float, Field(gt=0, le=1)] | None = None
    source_height_m: Metres = (1.0, 1.9)
    mic_height_m: Metres = (1.2, 1.8)
    mic_spacing_m: Annotated[float, Field(ge=0.001, le=0.1)] = 0.028


class TargetSettings(Strict):
    length_s: Annotated[Range, _between(0.4, LONGEST_TARGET_S, "seconds")] = (0.5, 7.5)
    cut: Annotated[Literal["words", "start"], Word] = "words"
    level_lufs: Annotated[float, Field(ge=-30, le=-10)] = -23.0
    reference: Annotated[Reference, Word] = "reverberant"

    @property
    def frames(self) -> tuple[int, int]:
        return math.ceil(self.length_s[0] * FRAME_RATE - 1e-6), math.floor(self.length_s[1] * FRAME_RATE + 1e-6)


class NearSettings(Strict):
    count: Count
    distance_m: Metres = (0.5, 1.5)
    sir_db: Decibels = (2.0, 15.0)
    source: Annotated[Literal["speech", "target"], Word] = "speech"
    ladder: tuple[Annotated[float, Field(ge=-1, le=1)], ...] = ()
    """Talkers' gains as multiples of one draw from `sir_db`. The target takes a random rung."""


class FarSettings(Strict):
    count: Count
    distance_m: Metres = (3.0, 15.0)
    sir_db: Decibels = (20.0, 35.0)


class NoiseSettings(Strict):
    probability: Share = 1.0
    sir_db: Decibels = (5.0, 15.0)
    source: Annotated[Literal["noise", "music"], Word] = "noise"


class EventSettings(Strict):
    probability: Share
    count: Count = (1, 1)
    distance_m: Metres = (1.0, 10.0)
    sir_db: Decibels = (5.0, 15.0)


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
        if self.room:
            self._check_decay(self.room)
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
        if min(length, width) < 2 * MIC_MARGIN_M:
            raise ValueError(f"room.length_m and room.width_m must be at least {2 * MIC_MARGIN_M:g}")
        if room.height_m[0] < (top := max(room.source_height_m[1], room.mic_height_m[1]) + 0.1):
            raise ValueError(f"room.height_m must be at least {top:g} to clear the heads; found {room.height_m[0]:g}")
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
