"""The authors' RealSSA-Real: segments in `audio/inference`, lips in `mouth`, and `metadata.jsonl` about them."""

from collections import defaultdict
from collections.abc import Container
from pathlib import Path
from typing import Any

from realssa.corpora.tree import ARRAYS, SOUNDS, Tree, without_suffix
from realssa.datasets.foreign.base import ItemRow, Listing
from realssa.datasets.foreign.files import parse_object, text_of
from realssa.datasets.foreign.recordings import recorded_listing
from realssa.errors import RealssaError
from realssa.storage.text import read_text
from realssa.terminal import console

METADATA, SEGMENTS = "metadata.jsonl", "audio/inference"

_NEEDED_KEYS = ("inference_id", "recording_key", "speaker_id", "part_order")


def listing(root: Path) -> Listing:
    """The set in `root`. Its enrolment audio is the file that a line names, or else the speaker's in `references`."""
    tree = Tree(root)
    sounds, mouths = _under(tree, SEGMENTS, SOUNDS), _under(tree, "mouth", ARRAYS)
    voices = _under(tree, "references", SOUNDS)
    records, rows = _records(root / METADATA, sounds), []
    for key, sound in sounds.items():
        if key not in records:
            raise RealssaError(f"{root / METADATA} has no line about {key}. Download the data set again.")
        record = records[key]
        speaker, mouth = text_of(record, "speaker_id"), _within("mouth", text_of(record, "mouthroi")) or key
        if mouth not in mouths:
            raise RealssaError(f"{root / 'mouth' / mouth}.npz is missing. Download the data set again.")
        reference = text_of(record, "recording_reference_file")
        if reference.lower().endswith(SOUNDS) and voices:
            if (voice := _within("references", reference)) not in voices:
                raise RealssaError(
                    f"{root / METADATA} names {reference}, which is missing. Download the data set again."
                )
        else:
            voice = next((each for each in voices if each.partition("/")[0] == speaker), "")
        rows.append({
            "id": key, "scene": key.partition("/")[0] if "/" in key else "real",
            "text": text_of(record, "recording_reference_text"), "target_speaker": speaker,
            "recording": text_of(record, "recording_key"), "part": int(text_of(record, "part_order")),
            "_sounds": [sound, voices[voice]] if voice else [sound], "_faces": [mouths[mouth]],
        })  # fmt: skip
    if not rows:
        raise RealssaError(f"{root / SEGMENTS} holds no sound files. Download the data set again.")
    _name_recordings(rows, root / METADATA)
    return recorded_listing("RealSSA-Real", rows)


def _under(tree: Tree, folder: str, suffixes: tuple[str, ...]) -> dict[str, str]:
    """Absolute paths, by the path within `folder` less its suffix."""
    files = (file for file in tree.having(suffixes) if file.startswith(f"{folder}/"))
    return {without_suffix(file).removeprefix(f"{folder}/"): str(tree.root / file) for file in files}


def _within(folder: str, path: str) -> str:
    """A path from the metadata, as `_under` names its file."""
    return without_suffix(("/" + path.replace("\\", "/")).rpartition(f"/{folder}/")[2]).lstrip("/")


def _records(path: Path, sounds: dict[str, str]) -> dict[str, dict[str, Any]]:
    records: dict[str, dict[str, Any]] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            record = parse_object(line, f"{path}, line {number},")
            if problem := _problem(record, sounds, records):
                raise RealssaError(
                    f"{path}, line {number}, {problem}. Download the data set again, or correct the line."
                )
            records[text_of(record, "inference_id")] = record
    return records


def _problem(record: dict[str, Any], sounds: Container[str], earlier: Container[str]) -> str | None:
    if missing := [key for key in _NEEDED_KEYS if not text_of(record, key)]:
        return f"has no {missing[0]}"
    if not text_of(record, "part_order").isdecimal():
        return "has a part_order that is not a whole number"
    if text_of(record, "inference_id") in earlier:
        return "names a segment again"
    return None if text_of(record, "inference_id") in sounds else f"names no file in {SEGMENTS}"


def _name_recordings(rows: list[ItemRow], metadata: Path) -> None:
    """Name each recording after its first segment."""
    wholes = defaultdict(list)
    for row in rows:
        wholes[row["recording"]].append(row)
    for key, parts in wholes.items():
        if len({row["part"] for row in parts}) < len(parts):
            raise RealssaError(f"{metadata} repeats a part_order in the recording {key}. Download the file again.")
        first = min(parts, key=lambda row: row["part"])
        if first["part"] > 1:
            console.print(f"{first['id']} is part {first['part']} of a recording whose earlier parts were not found.")
        for row in parts:
            row["recording"] = first["id"]
