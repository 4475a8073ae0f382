"""One split's share of a corpus, arranged for drawing: by speaker (or room), then by piece of a clip."""

import itertools
import math
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from realssa.corpora import Clip
from realssa.simulation.draws import Draws
from realssa.simulation.recipe import is_responses_role
from realssa.simulation.scene import TargetSettings
from realssa.units import SAMPLES_PER_FRAME

_PAUSE_FRAMES = 5
"""How much of a pause stays on each side of the words of a piece."""


class Piece(NamedTuple):
    """A stretch of a clip: for a target at most one mixture long, otherwise all that is not silence."""

    clip: Clip
    start: int
    samples: int
    text: str = ""

    @property
    def name(self) -> str:
        """The clip's key, and for a part of it also where that starts."""
        return self.clip.key if self.samples == self.clip.samples else f"{self.clip.key}@{self.start}"

    def among(self, names: Container[str]) -> bool:
        """Whether `names` has this piece, or its whole clip."""
        return self.clip.key in names or self.name in names


class ClipPool:
    """Clips are turned into pieces one speaker at a time, on first use, so a small job over a large corpus is quick."""

    def __init__(self, clips: pa.Table, target: TargetSettings | None = None, by: str = "speaker") -> None:
        if target:
            clips = clips.filter(pc.field("samples") >= target.frames[0] * SAMPLES_PER_FRAME)
        self._clips, self._target = clips.sort_by([(by, "ascending"), ("key", "ascending")]), target
        counts = pc.value_counts(self._clips[by])
        self.speakers: list[str] = counts.field("values").to_pylist()
        self.people = {speaker.casefold() for speaker in self.speakers}
        self._firsts = [0, *itertools.accumulate(counts.field("counts").to_pylist())]
        self._pieces: dict[int, list[Piece]] = {}

    def draw_speaker(self, draws: Draws) -> list[Piece]:
        """The pieces of a random speaker."""
        index = draws.below(len(self.speakers))
        if index not in self._pieces:
            self._pieces[index] = _pieces(self._clips[self._firsts[index] : self._firsts[index + 1]], self._target)
        return self._pieces[index]

    def draw(self, draws: Draws) -> Piece:
        """A random piece of a random speaker."""
        return draws.pick(self.draw_speaker(draws))

    def count(self, unusable: Callable[[Piece], bool], clips: bool) -> int:
        """How many speakers (or `clips`) have a usable piece. Only pieces that were drawn can be known as unusable."""
        seen = [{p.clip.key for p in pieces if not unusable(p)} for pieces in self._pieces.values()]
        if clips:
            unseen = len(self._clips) - sum(self._firsts[index + 1] - self._firsts[index] for index in self._pieces)
            return unseen + sum(map(len, seen))
        return len(self.speakers) - len(seen) + sum(map(bool, seen))


def with_groups(role: str, clips: pa.Table) -> pa.Table:
    """Measured responses in one subfolder are of one room, and so one group; a file outside any is a room by itself."""
    if not is_responses_role(role):
        return clips
    rooms = pc.replace_substring_regex(clips["key"], "/[^/]*$", "")
    return clips.set_column(clips.column_names.index("group"), "group", rooms)


def _pieces(rows: pa.Table, target: TargetSettings | None) -> list[Piece]:
    def each(*columns: str) -> Iterator[tuple[Any, ...]]:
        return zip(*(rows[column].to_pylist() for column in columns), strict=True)

    clips = map(Clip._make, each(*Clip._fields))
    if target is None:
        return [Piece(clip, a, b - a) for clip, (a, b) in zip(clips, each("onset", "offset"), strict=True)]
    said = zip(clips, rows["text"].to_pylist(), rows["words"], strict=True)
    return [piece for clip, text, words in said for piece in _cut(clip, text, words, target)]


def _cut(clip: Clip, text: str, words: pa.ListScalar, target: TargetSettings) -> list[Piece]:
    frames, (least, most) = clip.samples // SAMPLES_PER_FRAME, target.frames
    if frames <= most:
        spans = [(0, frames, text)]
    elif target.cut == "start":
        spans = [(0, most, "")]
    else:
        spans = [span for span in _at_words(words.as_py() or [], frames, most) if least <= span[1] - span[0] <= most]
    if not spans:
        length = max(least, frames // math.ceil(frames / most))
        spans = [(first, first + length, "") for first in range(0, frames - length + 1, length)]
    return [Piece(clip, a * SAMPLES_PER_FRAME, (b - a) * SAMPLES_PER_FRAME, text) for a, b, text in spans]


def _at_words(words: list[dict[str, Any]], frames: int, most: int) -> Iterator[tuple[int, int, str]]:
    """Runs of as many whole words as fit in `most` frames: first frame, end frame and text."""
    if not words:
        return
    middles = [round((a["end"] + b["start"]) / (2 * SAMPLES_PER_FRAME)) for a, b in itertools.pairwise(words)]
    starts = [
        max(m, w["start"] // SAMPLES_PER_FRAME - _PAUSE_FRAMES) for m, w in zip([0, *middles], words, strict=True)
    ]
    ends = [
        min(m, frames, w["end"] // SAMPLES_PER_FRAME + _PAUSE_FRAMES)
        for m, w in zip([*middles, frames], words, strict=True)
    ]
    first = 0
    for after in range(1, len(words) + 1):
        if after == len(words) or ends[after] - starts[first] > most:
            yield starts[first], ends[after - 1], " ".join(word["word"] for word in words[first:after])
            first = after
