"""A recipe holds every decision about one mixture, and no audio.

A field that is at its default plays no part in a recipe's hash. So a new field, with the default that turns it off,
changes no fingerprint.
"""

from collections.abc import Iterable, Iterator
from typing import Final, Literal, NamedTuple

from realssa.corpora import Clip
from realssa.media.degradation import VideoFaults
from realssa.units import SAMPLE_RATE, SOUND_M_PER_S

RECIPE_FORMAT: Final = 2
"""Of the recipes that are drawn today. It also says how they are rendered."""

Point = tuple[float, float, float]
Reference = Literal["reverberant", "early", "direct"]
Kind = Literal["target", "near", "events", "far", "noise"]
"""The stem that a track goes into. A recipe lists its tracks in this order."""


class Track(NamedTuple):
    """`samples` of a clip from its sample `start`, placed at sample `at` of the mixture.

    Far talkers and noise began before the mixture (`at` ≤ 0) and repeat until it ends.
    """

    name: str
    """`target`, or the kind and a number: `near0`, `far11`."""
    kind: Kind
    role: str
    """The corpus that the clip is from."""
    clip: Clip
    start: int
    samples: int
    at: int
    sir_db: float = 0.0
    position_m: Point | None = None
    distance_m: float | None = None
    """From `position_m` to the first microphone."""
    response: Clip | None = None
    """A measured room response, in place of a position."""
    end_m: Point | None = None
    """A moving talker walks from `position_m` straight to here, and back again if there is time."""
    speed_m_per_s: float = 0.0
    absent: bool = False
    """The face is seen at rest, and the voice is not heard."""

    @property
    def speaker(self) -> str:
        """Empty for a sound that is not a voice."""
        return self.clip.speaker

    @property
    def flight(self) -> int:
        """The samples that its sound takes from `position_m` to the first microphone."""
        return round((self.distance_m or 0) * SAMPLE_RATE / SOUND_M_PER_S)


class Room(NamedTuple):
    """A shoebox with one corner at the origin."""

    size_m: Point
    rt60_s: float
    absorption: float | None
    """Given in open air; indoors the walls are fitted to `rt60_s`."""
    mics_m: tuple[Point, ...]


class Recipe(NamedTuple):
    """One mixture, as a list of named tracks.

    >>> import realssa
    >>> recipe = realssa.load("realssa-data")[0].recipe
    >>> [track.name for track in recipe.tracks[:2]], recipe.near[0].name
    (['target', 'near0'], 'near0')
    """

    id: str
    split: str
    scene: str
    seed: int
    samples: int
    text: str
    """The words of the target's track."""
    level_lufs: float
    reference: Reference
    room: Room | None
    """None in a dry scene, and with measured responses."""
    tracks: tuple[Track, ...]
    skipped: tuple[str, ...]
    """Clips that were drawn before these voices and found unusable."""
    format_version: int
    overlap: float = 1.0
    """The share of the target's span that near talkers cover, if their clips are long enough."""
    video: VideoFaults = VideoFaults()

    @property
    def target(self) -> Track:
        """The talker whose face is shown."""
        return self.tracks[0]

    @property
    def near(self) -> tuple[Track, ...]:
        """The near talkers."""
        return self.of_kind("near")

    @property
    def far(self) -> tuple[Track, ...]:
        """The far talkers."""
        return self.of_kind("far")

    @property
    def events(self) -> tuple[Track, ...]:
        """The sudden events."""
        return self.of_kind("events")

    @property
    def noise(self) -> tuple[Track, ...]:
        """The background, if there is one."""
        return self.of_kind("noise")

    @property
    def spoken(self) -> str:
        """What the target is heard to say."""
        return "" if self.target.absent else self.text

    @property
    def room_m(self) -> Point | None:
        """The room's length, width and height."""
        return self.room and self.room.size_m

    @property
    def rt60_s(self) -> float | None:
        """The room's reverberation time, as drawn."""
        return self.room and self.room.rt60_s

    @property
    def mics_m(self) -> tuple[Point, ...] | None:
        """Where the microphones are."""
        return self.room and self.room.mics_m

    @property
    def microphones(self) -> int:
        """How many there are."""
        return len(self.room.mics_m) if self.room else 1

    def of_kind(self, *kinds: str) -> tuple[Track, ...]:
        """The tracks of these kinds, in order."""
        return tuple([track for track in self.tracks if track.kind in kinds])

    def with_tracks(self, changed: Iterable[Track]) -> "Recipe":
        """A copy in which each of these tracks replaces its namesake."""
        by_name = {track.name: track for track in changed}
        return self._replace(tracks=tuple(by_name.get(track.name, track) for track in self.tracks))

    def clips(self) -> Iterator[tuple[str, Clip]]:
        """Every clip that the mixture needs, with its corpus's role."""
        for track in self.tracks:
            yield track.role, track.clip
            if track.response:
                yield responses_role(self.scene), track.response


def responses_role(scene: str) -> str:
    """The role under which a scene's folder of measured responses is listed among the corpora."""
    return f"responses/{scene}"


def is_responses_role(role: str) -> bool:
    """Whether `responses_role` gave this role."""
    return role.startswith(responses_role(""))
