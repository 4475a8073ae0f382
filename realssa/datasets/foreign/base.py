"""What the readers share. A reader lists a split's items as rows, and says how to read one."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from realssa.corpora import Clip, Store
from realssa.corpora.locators import Files
from realssa.corpora.store import CACHE_FORMAT
from realssa.datasets.base import Dataset, Example, TargetClip
from realssa.datasets.foreign.files import content_hash
from realssa.errors import RealssaError
from realssa.media.audio import fitted
from realssa.media.containers import ArchivedFile, MediaFile, UnusableError
from realssa.media.mouth_arrays import is_array_file
from realssa.media.mouths import count_frames, read_mouths
from realssa.storage.file_cache import remembered
from realssa.terminal import console
from realssa.units import FRAME_RATE, SAMPLE_RATE, SAMPLES_PER_FRAME, Audio, Mouth
from realssa.workers import parallel_map

if TYPE_CHECKING:
    import pandas as pd

type ItemRow = dict[str, Any]
"""One item: `id`, `scene`, `samples`, `target_speaker`, `text`, any further columns, and the absolute paths
`_sounds` and `_faces`. `target_clip` and `_corpus` say where the target comes from, if that is known. Columns that
begin with `_` stay out of the public table."""

SPLITS = ("train", "val", "test")

_PUBLISHED_SPEAKER = re.compile(r"id\d{5}|\d{12,}|[\w-]{11}")  # VoxCeleb2, LRS2, LRS3
_CHECKED_AT_ONCE = 50
_HELD_FRAMES = 12
"""How far the lips may end before the sound. More than half a second means another frame rate, or a cut file."""


class ForeignExample(Example):
    """An item of another's set, read from its row."""

    has_near = False
    has_reference = True
    splits_overlap_as_published = False
    defining: tuple[str, ...] = ("id", "text")
    """The columns that the fingerprint covers, beside the content of the files."""

    def __init__(self, row: ItemRow) -> None:
        self._row, self._samples = row, row["samples"]
        self.id, self.text, self.speaker = row["id"], row["text"], row["target_speaker"]

    @cached_property
    def mouth_key(self) -> str:  # type: ignore[override]
        face = self._face()
        content = (
            hashlib.sha256(face.getvalue()).hexdigest()[:32] if isinstance(face, ArchivedFile) else content_hash(face)
        )
        return f"{content}-{self._samples}-{CACHE_FORMAT}"

    def read_mouth(self) -> Mouth:
        return self._lips(self._face())

    def _face(self) -> MediaFile:
        return Path(self._row["_faces"][0])

    def _lips(self, face: MediaFile) -> Mouth:
        frames = read_mouths(face) if isinstance(face, ArchivedFile) or is_array_file(face) else video_mouths(face)
        if (len(frames) + _HELD_FRAMES) * SAMPLES_PER_FRAME < self._samples:
            lengths = f"{len(frames) / FRAME_RATE:.2f} s of lips for {self._samples / SAMPLE_RATE:.2f} s of sound"
            raise UnusableError(face, f"has {lengths}, at {FRAME_RATE} frames a second")
        return self._in_step(frames)

    def _in_step(self, frames: Mouth) -> Mouth:
        """One frame for each 640 samples begun; the last is held."""
        return frames.take(np.arange(-(-self._samples // SAMPLES_PER_FRAME)), axis=0, mode="clip")

    def _whole(self, signal: Audio, origin: object) -> Audio:
        """`signal` at the mixture's exact length, which resampling can miss by a little."""
        if abs(signal.shape[-1] - self._samples) > SAMPLES_PER_FRAME:
            raise UnusableError(origin, f"has {signal.shape[-1]:,} samples, where {self._samples:,} are expected")
        return fitted(signal, self._samples)


class TalkersExample(ForeignExample):
    """A few voices and nothing else. `_near_faces` lists the other talkers' lips. A format reads
    the stems `mixture`, `target` and `near`."""

    has_near = True

    def read_stem(self, name: str) -> Audio:
        return self._voices(name) if name in ("mixture", "target", "near") else np.zeros(self._samples, np.float32)

    def _voices(self, name: str) -> Audio:
        raise NotImplementedError

    @cached_property
    def near_mouths(self) -> list[Mouth | None]:
        return [self._lips(Path(face)) if face else None for face in self._row["_near_faces"]]


class Listing(NamedTuple):
    """A data set, found but not yet indexed."""

    name: str
    kind: type[ForeignExample]
    splits: Mapping[str, Callable[[], list[ItemRow]]]


class ForeignSet(Dataset):
    """Only the view's own splits are indexed and fingerprinted, so a test split alone equals that of a whole copy."""

    def __init__(self, listing: Listing, split: str | None) -> None:
        self.name, self._kind, self.split = listing.name, listing.kind, split
        self.splits = tuple(each for each in SPLITS if each in listing.splits)
        self.has_near = self._kind.has_near
        self.has_reference = self.trainable = self._kind.has_reference
        self.splits_overlap_as_published = self._kind.splits_overlap_as_published
        self.require_split()
        self._parts = {each: self._as_table(listing.splits[each]()) for each in self.splits if split in (None, each)}
        labelled = (rows.add_column(1, "split", pa.repeat(each, len(rows))) for each, rows in self._parts.items())
        self._rows = pa.concat_tables(labelled, promote_options="permissive")

    @cached_property
    def table(self) -> "pd.DataFrame":
        return self._rows.select([name for name in self._rows.column_names if name[0] != "_"]).to_pandas()

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        total = hashlib.sha256(self._kind.__name__.encode())
        for split, rows in self._parts.items():
            files = [[*a, *b] for a, b in zip(rows["_sounds"].to_pylist(), rows["_faces"].to_pylist(), strict=True)]
            hashes = remembered(content_hash, itertools.chain(*files), f"Fingerprinting {self.name}, {split}")
            columns = [rows[name].to_pylist() for name in self._kind.defining]
            total.update(json.dumps([split, columns, [[hashes[path] for path in item] for item in files]]).encode())
        return total.hexdigest()[:32]

    @cached_property
    def microphones(self) -> int:  # type: ignore[override]
        """Those of the first item."""
        return len(np.atleast_2d(self.example(0).mixture))

    def target_clips(self) -> list[TargetClip]:
        """A clip of a published corpus is known by its name, and any other by the content of its lips' file."""
        columns = {"split", "id", "target_speaker", "target_clip", "_corpus", "_faces"} & set(self._rows.column_names)
        rows = self._rows.select(list(columns)).to_pylist()
        faces = (face for row in rows if not _is_published(row) for face in row["_faces"])
        contents = remembered(clip_digest, faces, f"Comparing the targets of {self.name}")

        def target(row: ItemRow) -> TargetClip:
            if _is_published(row):
                return TargetClip.published(row["target_speaker"], row["target_clip"])
            name = row.get("target_clip") or f"{row['split']}/{row['id']}"
            content = contents[row["_faces"][0]] if row["_faces"] else ""
            return TargetClip(row.get("_corpus") or self.fingerprint, row["target_speaker"].casefold(), name, content)

        return [target(row) for row in rows]

    def __len__(self) -> int:
        return len(self._rows)

    def example(self, index: int) -> Example:
        return self._kind(self._rows.slice(index, 1).to_pylist()[0])

    def _as_table(self, rows: list[ItemRow]) -> pa.Table:
        seen: set[str] = set()
        for row in rows:
            if row["id"] in seen:
                raise RealssaError(f"{self.name} has the item {row['id']} twice. Remove or rename one of them.")
            seen.add(row["id"])
        try:
            return pa.Table.from_pylist(rows)
        except UnicodeEncodeError as error:
            raise RealssaError(f"{self.name} has a name that is not UTF-8: {error.object!r}. Rename it.") from None


def _is_published(row: ItemRow) -> bool:
    return bool(row.get("target_clip") and _PUBLISHED_SPEAKER.fullmatch(row["target_speaker"]))


def clip_digest(path: Path) -> str:
    """What a corpus's index calls this file."""
    return Files(path.parent).digest(path.name)


def video_mouths(video: Path) -> Mouth:
    """Cropped once, and kept in the cache that the generator uses."""
    name = video.name
    clip = Clip(str(video), "", clip_digest(video), count_frames(video) * SAMPLES_PER_FRAME, name, name)
    return Store.of(Files(video.parent)).mouth(clip)


def remark_on_size(name: str, split: str, found: int, published: int) -> None:
    """Tell the user of a split that is not as large as the published one."""
    if found != published:
        console.print(f"{name} has {found:,} {split} mixtures, where the published set has {published:,}.")


def unreadable_items(dataset: Dataset) -> list[str]:
    """Read every item's sound and lips, and say what is wrong with each that fails."""
    firsts = range(0, len(dataset), _CHECKED_AT_ONCE)
    tasks = ((dataset[first : first + _CHECKED_AT_ONCE],) for first in firsts)
    return list(itertools.chain.from_iterable(parallel_map(_faults, tasks, "Verifying", len(firsts))))


def _faults(examples: list[ForeignExample]) -> list[str]:
    faults = []
    for example in examples:
        try:
            example.read_stem("mixture")
            if example.has_reference:
                example.read_stem("target")
            if example.has_near:
                example.read_stem("near")
            example.read_mouth()
        except UnusableError as error:
            faults.append(f"{example.id}: {error}")
    return faults
