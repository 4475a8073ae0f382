"""A recipe holds every decision about one mixture, and no audio."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from realssa.corpora import Clip

Point = tuple[float, float, float]
Reference = Literal["reverberant", "early", "direct"]


class Source(NamedTuple):
    """`samples` of a clip from its sample `start`, placed at sample `at` of the mixture.

    Far talkers and noise began before the mixture (`at` ≤ 0) and repeat until it ends.
    """

    role: str
    """The corpus that the clip is from."""
    clip: Clip
    start: int
    samples: int
    at: int
    sir_db: float = 0.0
    position_m: Point | None = None
    distance_m: float | None = None
    """To the first microphone."""
    response: Clip | None = None
    """A measured room response, in place of a position."""

    @property
    def speaker(self) -> str:
        return self.clip.speaker


class Room(NamedTuple):
    size_m: Point
    rt60_s: float
    absorption: float | None
    """Given in open air; indoors the walls are fitted to `rt60_s`."""
    mics_m: tuple[Point, ...]


class Recipe(NamedTuple):
    id: str
    split: str
    scene: str
    seed: int
    samples: int
    text: str
    level_lufs: float
    reference: Reference
    room: Room | None
    """None in a dry scene, and with measured responses."""
    target: Source
    near: tuple[Source, ...]
    far: tuple[Source, ...]
    events: tuple[Source, ...]
    noise: tuple[Source, ...]
    skipped: tuple[str, ...]
    """Clips that were drawn before these voices and found unusable."""

    @property
    def room_m(self) -> Point | None:
        return self.room and self.room.size_m

    @property
    def rt60_s(self) -> float | None:
        return self.room and self.room.rt60_s

    @property
    def mics_m(self) -> tuple[Point, ...] | None:
        return self.room and self.room.mics_m

    def clips(self) -> Iterator[tuple[str, Clip]]:
        """Every clip that the mixture needs, with its corpus's role."""
        for source in (self.target, *self.near, *self.far, *self.events, *self.noise):
            yield source.role, source.clip
            if source.response:
                yield responses_role(self.scene), source.response


def responses_role(scene: str) -> str:
    """The role under which a scene's folder of measured responses is listed among the corpora."""
    return f"responses/{scene}"


def is_responses_role(role: str) -> bool:
    return role.startswith(responses_role(""))
