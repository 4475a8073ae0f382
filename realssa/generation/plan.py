"""A plan is a job's recipes, ready to be drawn or read one shard at a time."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping

from realssa.corpora import Clip, Store
from realssa.datasets.card import LeftOut
from realssa.datasets.mouths import blocks_of
from realssa.media.mouths import NoFaceError
from realssa.simulation.excerpts import is_audible
from realssa.simulation.pools import Piece
from realssa.simulation.recipe import Recipe
from realssa.workers import parallel_map

_SPEECH_FLOOR = 0.01
"""A piece of a long clip that stays 40 dB under the clip's peak is a pause."""


class Faces(defaultdict[tuple[str, Clip], set[int]]):
    """The blocks of mouth frames that a set needs, by role and clip."""

    def need(self, recipe: Recipe) -> None:
        """Add the frames of the recipe's target and near talkers."""
        for track in recipe.of_kind("target", "near"):
            if track.clip.video:
                self[track.role, track.clip].update(blocks_of(track))

    def forget(self, role: str, keys: Container[str]) -> None:
        """Take out a role's clips that turned out to have no face."""
        for clip in [clip for its_role, clip in self if its_role == role and clip.key in keys]:
            del self[role, clip]


@dataclasses.dataclass(frozen=True)
class RecipePlan:
    """All that writing a set needs to know."""

    counts: dict[str, int]
    """Mixtures by split."""
    recipes: Callable[[str, range], list[Recipe]]
    """A stretch of one split's recipes. Calls must come in order."""
    faces: Faces
    left_out: LeftOut


def screen(pieces: Iterable[tuple[str, Piece]], stores: Mapping[str, Store], shard: tuple[int, int]) -> LeftOut:
    """Crop the pieces' clips where that is still to do, and say which have no face or no sound.

    Each part of a job in parts starts at its own place in the list, so that they fill a shared cache together.
    """
    by_clip = defaultdict(list)
    for role, piece in pieces:
        by_clip[role, piece.clip].append(piece)
    tasks = []
    for (role, clip), its_pieces in sorted(by_clip.items()):
        parts = [piece for piece in its_pieces if role == "target" and piece.samples < clip.samples]
        if parts or not stores[role].has_mouth(clip):
            tasks.append((role, stores[role], clip, parts))
    start = len(tasks) * (shard[0] - 1) // shard[1]
    left_out: LeftOut = defaultdict(dict)
    for role, found in parallel_map(_screen_clip, tasks[start:] + tasks[:start], "Cropping mouths", len(tasks)):
        left_out[role] |= found
    return left_out


def _screen_clip(role: str, store: Store, clip: Clip, parts: list[Piece]) -> tuple[str, dict[str, str]]:
    try:
        if not store.has_mouth(clip):
            store.mouth(clip)
    except NoFaceError as error:
        return role, {clip.key: error.reason}
    pauses = [part for part in parts if not is_audible(store.audio(clip, part.start, part.samples), _SPEECH_FLOOR)]
    return role, {pause.name: "is a pause" for pause in pauses}
