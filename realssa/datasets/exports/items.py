"""What an export format is, and an example as it sees one: a safe file name, its facts and its signals."""

import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from realssa.datasets.base import Dataset, Example
from realssa.datasets.examples import StoredExample
from realssa.datasets.shards import FULL_SCALE, audio_suffix, encode_audio, read_member
from realssa.datasets.simulated import SimulatedSet
from realssa.datasets.writing import STORED, is_silent
from realssa.units import Audio

type Facts = dict[str, Any]
type NamedContents = Iterator[tuple[str, bytes]]
"""Files, by their paths in the export."""

_LONGEST_KEY = 180  # bytes; file systems allow 255
_HIGHEST = (FULL_SCALE - 1) / FULL_SCALE


class EncodedStem(NamedTuple):
    """A file of 16-bit sound: FLAC, or WAV where there are too many channels for that."""

    stem: str
    suffix: str
    content: bytes


@dataclass
class ExportedItem:
    """`facts` is the item's row of the table, with `key`, the name of its files. It is plain JSON."""

    example: Example
    facts: Facts
    stems: tuple[str, ...]
    out: Path

    @property
    def key(self) -> str:
        """The name of its files."""
        return self.facts["key"]

    def signals(self) -> dict[str, Audio]:
        """Channels × samples by file: `mixture`, `target`, `near0`, `near1` and so on, all within 16 bits' range."""
        example = self.example
        signals: dict[str, Audio] = {}
        for stem in self.stems:
            if stem == "near":
                signals |= {f"near{talker}": signal for talker, signal in enumerate(example.near)}
            elif not (example.recipe and is_silent(example.recipe, stem)) and getattr(example, stem) is not None:
                signals[stem] = getattr(example, stem)
        excess = max(max(each.max(initial=0) / _HIGHEST, -each.min(initial=0)) for each in signals.values())
        return {name: np.atleast_2d(each / excess if excess > 1 else each) for name, each in signals.items()}

    def sound_files(self) -> list[EncodedStem]:
        """As `signals`. What a set of ours stores is copied."""
        if isinstance(example := self.example, StoredExample) and example.members:
            names = (each.name.partition(".") for each in example.members)
            contents = (read_member(example.shard, each) for each in example.members)
            return [
                EncodedStem(stem, suffix, content) for (stem, _, suffix), content in zip(names, contents, strict=True)
            ]
        return [EncodedStem(stem, audio_suffix(len(each)), encode_audio(each)) for stem, each in self.signals().items()]

    def mouth_file(self) -> bytes:
        """The target's lips as a `.npy` file."""
        file = io.BytesIO()
        np.save(file, self.example.mouth, allow_pickle=False)
        return file.getvalue()


@dataclass(frozen=True)
class ExportFormat:
    """How one format lays out items and lists them."""

    files: Callable[[ExportedItem], NamedContents]
    """An item's files, by their paths in the export. It may add to the item's facts, for `lists`."""
    lists: Callable[[Path, str, list[Facts]], NamedContents]
    """A split's index files, given the output folder, the split and its items' facts."""
    pack: Callable[[Path, str, Iterable[tuple[str, bytes]]], None]
    """Stores the files of one part, given the folder and the part's name."""
    joined: str | None = None
    """A list for the whole set: the splits' lists, end to end."""
    absolute_paths: bool = False
    stems: tuple[str, ...] = ()
    """If it takes only some stems: those, with the target among them."""


def as_loose_files(folder: Path, part: str, files: Iterable[tuple[str, bytes]]) -> None:
    """Pack a part as one file for each of `files`."""
    for name, content in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


class ExportedItems:
    """A data set's items, made on demand."""

    def __init__(self, dataset: Dataset, stems: tuple[str, ...], out: Path) -> None:
        self._dataset, self._stems, self._out = dataset, stems, out
        table = dataset.table
        self._keys = safe_keys(table["id"].tolist(), table["split"].tolist())
        self._parts = Counter(table.get("recording", ()))

    def at(self, indices: range) -> Iterator[ExportedItem]:
        """The items at these places in the set."""
        rows = json.loads(self._dataset.table.iloc[indices].to_json(orient="records", double_precision=15))
        for index, row in zip(indices, rows, strict=True):
            example = self._dataset[index]
            facts = {"key": self._keys[index], **row}
            if example.recording and self._parts[example.recording[0]] > 1:  # these words are not this segment's alone
                facts |= {"text": "", "recording_text": example.text}
            if self._dataset.microphones > 1 and example.recipe:
                facts["mics_m"] = [list(point) for point in example.recipe.mics_m or ()]
            yield ExportedItem(example, facts, self._stems, self._out)


def stems_of(dataset: Dataset) -> tuple[str, ...]:
    """Those that the set stores. If it stores none, those that training needs."""
    if isinstance(dataset, SimulatedSet):
        return STORED[dataset.card.stems] or STORED["train"]
    if not dataset.has_reference:
        return "mixture", "enrolment"
    return ("mixture", "target", "near") if dataset.has_near else ("mixture", "target")


def safe_keys(ids: list[str], splits: list[str]) -> list[str]:
    """File names of letters, digits, `_` and `-`, distinct in any letter case. An id that is such a name stays."""
    plain = [re.sub(r"^-|[^\w-]", "_", each) for each in ids]
    uses = Counter(key.casefold() for key in plain)
    keys = []
    for each, split, key in zip(ids, splits, plain, strict=True):
        if uses[key.casefold()] > 1 or not 0 < len(key.encode()) <= _LONGEST_KEY:
            short = key.encode()[:_LONGEST_KEY].decode(errors="ignore")
            key = f"{short}_{hashlib.sha256(f'{split}/{each}'.encode()).hexdigest()[:12]}"
        keys.append(key)
    return keys
