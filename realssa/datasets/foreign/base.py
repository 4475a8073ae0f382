"""What the readers share. A reader lists a split's items as rows, and says how to read one."""

import hashlib
import itertools
import json
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from realssa.corpora import Clip, Store
from realssa.corpora.locators import Files
from realssa.corpora.store import CACHE_FORMAT
from realssa.datasets.base import Dataset, Example
from realssa.datasets.foreign.memo import content_hash, remembered
from realssa.errors import RealssaError
from realssa.media.audio import fitted
from realssa.media.containers import Member, Source, UnusableError
from realssa.media.mouth_arrays import is_array_file
from realssa.media.mouths import count_frames, read_mouths
from realssa.terminal import console
from realssa.units import FRAME_RATE, SAMPLE_RATE, SAMPLES_PER_FRAME, Audio, Mouth

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]
"""One item: `id`, `scene`, `samples`, `target_speaker`, `text`, any further columns, and the absolute paths
`_sounds` and `_faces`. Columns that begin with `_` stay out of the public table."""

SPLITS = ("train", "val", "test")

_HELD_FRAMES = 12
"""How far the lips may end before the sound. More than half a second means another frame rate, or a cut file."""


class ForeignExample(Example):
    has_near = False
    has_reference = True
    defining: tuple[str, ...] = ("id", "text")
    """The columns that the fingerprint covers, beside the content of the files."""

    def __init__(self, row: Row) -> None:
        self._row, self._samples = row, row["samples"]
        self.id, self.text, self.speaker = row["id"], row["text"], row["target_speaker"]

    @cached_property
    def mouth_key(self) -> str:  # type: ignore[override]
        face = self._face()
        content = hashlib.sha256(face.getvalue()).hexdigest()[:32] if isinstance(face, Member) else content_hash(face)
        return f"{content}-{self._samples}-{CACHE_FORMAT}"

    def read_mouth(self) -> Mouth:
        return self._lips(self._face())

    def _face(self) -> Source:
        return Path(self._row["_faces"][0])

    def _lips(self, face: Source) -> Mouth:
        frames = read_mouths(face) if isinstance(face, Member) or is_array_file(face) else video_mouths(face)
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


class Listing(NamedTuple):
    """A data set, found but not yet indexed."""

    name: str
    kind: type[ForeignExample]
    splits: Mapping[str, Callable[[], list[Row]]]


class ForeignSet(Dataset):
    """Only the view's own splits are indexed and fingerprinted, so a test split alone equals that of a whole copy."""

    def __init__(self, listing: Listing, split: str | None) -> None:
        self.name, self._kind, self.split = listing.name, listing.kind, split
        self.splits = tuple(each for each in SPLITS if each in listing.splits)
        self.has_near = self._kind.has_near
        self.has_reference = self.trainable = self._kind.has_reference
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

    def __len__(self) -> int:
        return len(self._rows)

    def example(self, index: int) -> Example:
        return self._kind(self._rows.slice(index, 1).to_pylist()[0])

    def _as_table(self, rows: list[Row]) -> pa.Table:
        seen: set[str] = set()
        for row in rows:
            if row["id"] in seen:
                raise RealssaError(f"{self.name} has the item {row['id']} twice. Remove or rename one of them.")
            seen.add(row["id"])
        try:
            return pa.Table.from_pylist(rows)
        except UnicodeEncodeError as error:
            raise RealssaError(f"{self.name} has a name that is not UTF-8: {error.object!r}. Rename it.") from None


def video_mouths(video: Path) -> Mouth:
    """Cropped once, and kept in the cache that the generator uses."""
    files, name = Files(video.parent), video.name
    clip = Clip(str(video), "", files.digest(name), count_frames(video) * SAMPLES_PER_FRAME, name, name)
    return Store.of(files).mouth(clip)


def remark_on_size(name: str, split: str, found: int, published: int) -> None:
    if found != published:
        console.print(f"{name} has {found:,} {split} mixtures, where the published set has {published:,}.")
