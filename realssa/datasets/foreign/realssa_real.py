"""The authors' RealSSA-Real: segments in `audio/inference`, lips in `mouth`, and `metadata.jsonl` about them."""

import collections
import posixpath
from pathlib import Path
from typing import Any

from realssa.corpora.tree import ARRAYS, SOUNDS, Tree, without_suffix
from realssa.datasets.foreign.base import Listing, Row
from realssa.datasets.foreign.metadata import TEXT_KEYS, flattened, named, parse_object, strings
from realssa.datasets.foreign.recordings import recorded_listing
from realssa.errors import RealssaError
from realssa.storage.text import read_text
from realssa.terminal import console

METADATA, SEGMENTS = "metadata.jsonl", "audio/inference"

_RECORDING_KEYS = ("recording_id", "recording", "source_id", "original_id", "parent_id", "group_id")


def listing(name: str, root: Path) -> Listing:
    tree = Tree(root)
    sounds, mouths = _under(tree, SEGMENTS, SOUNDS), _under(tree, "mouth", ARRAYS)
    voices = _under(tree, "references", SOUNDS)
    records, rows = _records(root / METADATA, sounds), []
    for key, sound in sounds.items():
        if key not in records:
            raise RealssaError(f"{root / METADATA} has no line about {key}. Download the data set again.")
        record = records[key]
        speaker, text = named(record, "speaker_id", "speaker"), named(record, *TEXT_KEYS)
        mouth, voice = _named_file(record, "mouth") or key, _named_file(record, "references")
        if mouth not in mouths or (voice and voices and voice not in voices):
            missing = f"mouth/{mouth}.npz" if mouth not in mouths else f"references/{voice}.wav"
            raise RealssaError(f"{root / missing} is missing. Download the data set again.")
        voice = voice or next((each for each in voices if each == key or each.partition("/")[0] == speaker), "")
        rows.append({
            "id": key, "scene": key.partition("/")[0] if "/" in key else "real",
            "text": " ".join(read_text(root / text).split()) if text in tree.files else text,
            "target_speaker": speaker or voice,
            "recording": named(record, *_RECORDING_KEYS), "part": _part(record, root / METADATA, key),
            "_sounds": [sound, voices[voice]] if voice in voices else [sound], "_faces": [mouths[mouth]],
        })  # fmt: skip
    if not rows:
        raise RealssaError(f"{root / SEGMENTS} holds no sound files. Download the data set again.")
    _name_recordings(rows)
    return recorded_listing(name, rows)


def _under(tree: Tree, folder: str, suffixes: tuple[str, ...]) -> dict[str, str]:
    """Absolute paths, by the path within `folder` less its suffix."""
    files = (file for file in tree.having(suffixes) if file.startswith(f"{folder}/"))
    return {without_suffix(file)[len(folder) + 1 :]: str(tree.root / file) for file in files}


def _named_file(record: dict[str, Any], folder: str) -> str:
    """The first file within `folder` that the record has a path to, as `_under` names it."""
    paths = ("/" + each.replace("\\", "/") for each in strings(record))
    return next((without_suffix(path.rpartition(f"/{folder}/")[2]) for path in paths if f"/{folder}/" in path), "")


def _records(path: Path, sounds: dict[str, str]) -> dict[str, dict[str, Any]]:
    """Each line is about the segment that a path in it names, or else its id."""
    records = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            record = flattened(parse_object(line, f"{path}, line {number},"))
            key = _named_file(record, SEGMENTS) or named(record, "id", "sample_id", "segment_id")
            if key not in sounds or key in records:
                problem = "names a segment again" if key in records else f"names no file in {SEGMENTS}"
                raise RealssaError(
                    f"{path}, line {number}, {problem}. Download the data set again, or remove the line."
                )
            records[key] = record
    return records


def _part(record: dict[str, Any], path: Path, key: str) -> int:
    try:
        return int(float(record.get("part_order") or 0))
    except (TypeError, ValueError, OverflowError):
        raise RealssaError(f"{path}: the part_order of {key} is not a number. Download the file again.") from None


def _name_recordings(rows: list[Row]) -> None:
    """Name each recording after its first segment.

    Its segments share a folder, a speaker, a transcript and any recording id. Where a `part_order` repeats among such
    segments, the script was read twice, and the repeat belongs to the next recording.
    """
    seen: collections.Counter[tuple[Any, ...]] = collections.Counter()
    wholes = collections.defaultdict(list)
    for row in rows:
        shared = posixpath.dirname(row["id"]), row["target_speaker"], row["recording"] or row["text"] or row["id"]
        seen[shared, row["part"]] += 1
        wholes[shared, seen[shared, row["part"]]].append(row)
    for parts in wholes.values():
        first = min(parts, key=lambda row: row["part"])
        if first["part"] > 1:
            console.print(f"{first['id']} is part {first['part']} of a recording whose earlier parts were not found.")
        for row in parts:
            row["recording"] = first["id"]
