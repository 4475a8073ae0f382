"""The authors' RealSSA-Sim: the released shards, or the folders that their loaders read."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from realssa.corpora.split_names import SPLIT_NAMES
from realssa.datasets.foreign.base import ForeignExample, ItemRow, Listing, remark_on_size
from realssa.datasets.foreign.files import by_stem, count_samples, parse_object, read_channels, text_of
from realssa.errors import RealssaError
from realssa.media.containers import ArchivedFile, MediaFile
from realssa.media.mouth_arrays import ARRAY_SUFFIXES
from realssa.storage.file_cache import remembered
from realssa.storage.tars import member_spans, read_span
from realssa.units import Audio

NAME = "RealSSA-Sim"
SHARD = re.compile(rf"({'|'.join(SPLIT_NAMES)})-\d+\.tar", re.IGNORECASE)

_MEMBERS = {"mixture": "mix.wav", "target": "target.wav", "mouth": "mouths.pt", "record": "json"}
_SCENES = ("small_meeting", "medium_indoor", "large_public", "outdoor")
_TRANSCRIPT = re.compile(r"(^|_)(transcript(ion)?|text)$", re.IGNORECASE)
_PUBLISHED = {"train": 100_826, "val": 9_133, "test": 9_169}


class UnpackedSimExample(ForeignExample):
    """`_sounds` are the mixture and the target."""

    splits_overlap_as_published = True

    def read_stem(self, name: str) -> Audio:
        if name not in ("mixture", "target"):
            return super().read_stem(name)
        source = self._sound(name)
        channels = self._whole(read_channels(source), source)
        return channels[0] if len(channels) == 1 else channels

    def _sound(self, name: str) -> MediaFile:
        mixture, target = self._row["_sounds"]
        return Path(target if name == "target" else mixture)


class SimExample(UnpackedSimExample):
    """`_sounds` is the shard, and `_spans` gives each member's offset and size in it."""

    def _sound(self, name: str) -> MediaFile:
        return _member(Path(self._row["_sounds"][0]), f"{self.id}.{_MEMBERS[name]}", self._row["_spans"][name])

    def _face(self) -> MediaFile:
        return self._sound("mouth")


def listing(shards: list[Path], name: str = NAME) -> Listing:
    """The set that these shards make up."""
    by_split = defaultdict(list)
    for shard in shards:
        by_split[SPLIT_NAMES[shard.name.rpartition("-")[0].lower()]].append(str(shard))
    splits = {split: functools.partial(_shard_rows, name, split, paths) for split, paths in by_split.items()}
    return Listing(name, SimExample, splits)


def unpacked_listing(name: str, folders: dict[str, Path]) -> Listing:
    """`folders` gives each split's folder, which holds `mix`, `target` and `mouths`."""
    return Listing(name, UnpackedSimExample, {s: functools.partial(_folder_rows, f) for s, f in folders.items()})


def _shard_rows(name: str, split: str, shards: list[str]) -> list[ItemRow]:
    indexes = remembered(_index_shard, shards, f"Indexing {name}, {split}")
    rows = [row | {"_sounds": [shard], "_faces": []} for shard, index in indexes.items() for row in index]
    remark_on_size(name, split, len(rows), _PUBLISHED[split])
    return rows


def _index_shard(shard: Path) -> list[ItemRow]:
    rows = []
    for key, members in _spans(shard).items():
        if missing := [suffix for suffix in _MEMBERS.values() if suffix not in members]:
            raise RealssaError(f"{shard} is not a RealSSA-Sim shard: it has no {key}.{missing[0]}. Check the path.")
        record = _member(shard, f"{key}.json", members["json"])
        samples = count_samples(_member(shard, f"{key}.mix.wav", members["mix.wav"]))
        spans = {name: members[suffix] for name, suffix in _MEMBERS.items()}
        rows.append({"id": key, "samples": samples, **_conditions(record.getvalue(), record), "_spans": spans})
    return rows


def _spans(shard: Path) -> dict[str, dict[str, tuple[int, int]]]:
    """Id → suffix → offset and size."""
    spans: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    for name, span in member_spans(shard).items():
        key, _, suffix = name.rpartition("/")[2].partition(".")
        if key:
            spans[key][suffix] = span
    if not spans:
        raise RealssaError(f"{shard} holds no files. Download it again.")
    return spans


def _member(shard: Path, name: str, span: Sequence[int]) -> ArchivedFile:
    return ArchivedFile(f"{shard}: {name}", read_span(shard, *span))


def _folder_rows(folder: Path) -> list[ItemRow]:
    mixtures, targets = by_stem(folder, "mix"), by_stem(folder, "target")
    mouths = by_stem(folder, "mouths", ARRAY_SUFFIXES[::-1])
    lengths = remembered(count_samples, mixtures.values(), f"Indexing {folder}")
    records = {key: f"{path.rpartition('.')[0]}_meta.json" for key, path in mixtures.items()}
    conditions = remembered(_read_conditions, records.values(), f"Indexing {folder}")
    return [
        {"id": key, "samples": lengths[path], **conditions[records[key]]}
        | {"_sounds": [path, targets[key]], "_faces": [mouths[key]]}
        for key, path in mixtures.items()
    ]


def _read_conditions(path: Path) -> ItemRow:
    return _conditions(path.read_bytes(), path)


def _conditions(content: bytes, origin: object) -> ItemRow:
    """The talk of the target's LRS3 clip stands for its speaker. The keys for scene and transcript are unpublished."""
    record = parse_object(content, origin)
    clip, room = PureWindowsPath(text_of(record, "target")), record.get("room")  # splits on both kinds of slash
    room = room if isinstance(room, dict) else {}
    scenes = (value for value in (*record.values(), *room.values()) if value in _SCENES)
    listed = record.get("components")
    components = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    levels = {
        kind: [_real(c.get("sir_db")) for c in components if c.get("type") == kind]
        for kind in ("near", "far", "sudden")
    }
    return {
        "scene": next(scenes, text_of(record, "scene") or "unknown"),
        "text": next((text_of(record, key) for key in record if _TRANSCRIPT.search(key) and text_of(record, key)), ""),
        "target_speaker": clip.parent.name,
        "target_clip": f"{clip.parent.name}/{clip.stem}" if clip.parent.name else "",
        "rt60_s": _real(room.get("t60")),
        "n_near": len(levels["near"]),
        "n_far": len(levels["far"]),
        "n_events": len(levels["sudden"]),
        "near_sir_db": levels["near"],
    }


def _real(value: Any) -> float:
    return float(value) if isinstance(value, int | float) else float("nan")
