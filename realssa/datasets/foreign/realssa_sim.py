"""The authors' RealSSA-Sim: the released shards, or the folders that their loaders read."""

import functools
import re
import tarfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from realssa.corpora.split_names import SPLIT_NAMES
from realssa.datasets.foreign.base import ForeignExample, Listing, Row, remark_on_size
from realssa.datasets.foreign.folders import by_stem
from realssa.datasets.foreign.memo import remembered
from realssa.datasets.foreign.metadata import TEXT_KEYS, flattened, named, parse_object, strings
from realssa.datasets.foreign.sounds import count_samples, read_channels
from realssa.errors import RealssaError
from realssa.media.containers import Member, Source
from realssa.media.mouth_arrays import ARRAY_SUFFIXES
from realssa.units import Audio

SHARD = re.compile(rf"({'|'.join(SPLIT_NAMES)})-\d+\.tar", re.IGNORECASE)

_MEMBERS = {"mixture": "mix.wav", "target": "target.wav", "mouth": "mouths.pt", "record": "json"}
_SCENES = ("small_meeting", "medium_indoor", "large_public", "outdoor")
_PUBLISHED = {"train": 100_826, "val": 9_133, "test": 9_169}


class UnpackedSimExample(ForeignExample):
    def read_stem(self, name: str) -> Audio:
        if name not in ("mixture", "target"):
            return super().read_stem(name)
        source = self._sound(name)
        channels = self._whole(read_channels(source), source)
        return channels[0] if len(channels) == 1 else channels

    def _sound(self, name: str) -> Source:
        return Path(self._row["_sounds"][name == "target"])


class SimExample(UnpackedSimExample):
    """`_sounds` is the shard, and `_spans` gives each member's offset and size in it."""

    def _sound(self, name: str) -> Source:
        return _member(Path(self._row["_sounds"][0]), f"{self.id}.{_MEMBERS[name]}", self._row["_spans"][name])

    def _face(self) -> Source:
        return self._sound("mouth")


def listing(name: str, shards: list[Path]) -> Listing:
    by_split = defaultdict(list)
    for shard in shards:
        by_split[SPLIT_NAMES[shard.name.rpartition("-")[0].lower()]].append(str(shard))
    splits = {split: functools.partial(_shard_rows, name, split, paths) for split, paths in by_split.items()}
    return Listing(name, SimExample, splits)


def unpacked_listing(name: str, folders: dict[str, Path]) -> Listing:
    """`folders` gives each split's folder, which holds `mix`, `target` and `mouths`."""
    return Listing(name, UnpackedSimExample, {s: functools.partial(_folder_rows, f) for s, f in folders.items()})


def _shard_rows(name: str, split: str, shards: list[str]) -> list[Row]:
    indexes = remembered(index_shard, shards, f"Indexing {name}, {split}")
    rows = [row | {"_sounds": [shard], "_faces": []} for shard, index in indexes.items() for row in index]
    remark_on_size(name, split, len(rows), _PUBLISHED[split])
    return rows


def index_shard(shard: Path) -> list[Row]:
    rows = []
    for key, members in _spans(shard).items():
        if missing := [suffix for suffix in _MEMBERS.values() if suffix not in members]:
            raise RealssaError(f"{shard} is not a RealSSA-Sim shard: it has no {key}.{missing[0]}. Check the path.")
        record = _member(shard, f"{key}.json", members["json"])
        samples = count_samples(_member(shard, f"{key}.mix.wav", members["mix.wav"]))
        spans = {name: members[suffix] for name, suffix in _MEMBERS.items()}
        rows.append({"id": key, "samples": samples, **_conditions(record.getvalue(), record), "_spans": spans})
    return rows


def _spans(shard: Path) -> dict[str, dict[str, list[int]]]:
    """Id → suffix → offset and size."""
    spans: dict[str, dict[str, list[int]]] = defaultdict(dict)
    try:
        with tarfile.open(shard, "r:") as tar:
            for member in tar:
                key, _, suffix = member.name.rpartition("/")[2].partition(".")
                if member.isfile() and key:
                    spans[key][suffix] = [member.offset_data, member.size]
            tar.fileobj.seek(tar.offset)
            whole = tar.fileobj.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
    except tarfile.TarError:
        whole = False
    if not (whole and spans):
        raise RealssaError(f"{shard} is cut short, or is not a tar file. Download it again.")
    return spans


def _member(shard: Path, name: str, span: list[int]) -> Member:
    with shard.open("rb", buffering=0) as file:
        file.seek(span[0])
        return Member(f"{shard}: {name}", file.read(span[1]))


def _folder_rows(folder: Path) -> list[Row]:
    mixtures, targets = by_stem(folder, "mix"), by_stem(folder, "target")
    mouths = by_stem(folder, "mouths", ARRAY_SUFFIXES[::-1])
    lengths = remembered(count_samples, mixtures.values(), f"Indexing {folder}")
    records = {key: f"{path.rpartition('.')[0]}_meta.json" for key, path in mixtures.items()}
    conditions = remembered(read_conditions, records.values(), f"Indexing {folder}")
    return [
        {"id": key, "samples": lengths[path], **conditions[records[key]]}
        | {"_sounds": [path, targets[key]], "_faces": [mouths[key]]}
        for key, path in mixtures.items()
    ]


def read_conditions(path: Path) -> Row:
    return _conditions(path.read_bytes(), path)


def _conditions(content: bytes, origin: object) -> Row:
    """The release names no speakers."""
    record = flattened(parse_object(content, origin))
    listed = record.get("components")
    components = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    levels = {
        kind: [_real(c.get("sir_db")) for c in components if c.get("type") == kind]
        for kind in ("near", "far", "sudden")
    }
    return {
        "scene": next((value for value in strings(record) if value in _SCENES), named(record, "scene") or "unknown"),
        "text": named(record, *TEXT_KEYS),
        "target_speaker": "",
        "rt60_s": _real(record.get("room_t60")),
        "n_near": len(levels["near"]),
        "n_far": len(levels["far"]),
        "n_events": len(levels["sudden"]),
        "near_sir_db": levels["near"],
    }


def _real(value: Any) -> float:
    return float(value) if isinstance(value, int | float) else float("nan")
