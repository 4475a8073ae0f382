"""Lhotse's cuts, over the files of the `folders` format. Writing them needs no lhotse."""

import gzip
import io
import json
from pathlib import Path
from typing import Any

import soundfile

from realssa.datasets.exports.folders import mouth_path, sound_path
from realssa.datasets.exports.items import ExportedItem, ExportFormat, Facts, NamedContents, as_loose_files
from realssa.datasets.shards import audio_suffix
from realssa.units import FRAME_RATE, SAMPLE_RATE

_NOT_CUSTOM = ("key", "id", "text", "recording", "sounds", "mouth_shape", "talks")


def _item_files(item: ExportedItem) -> NamedContents:
    item.facts |= {"sounds": {}, "mouth_shape": item.example.mouth.shape}
    if recipe := item.example.recipe:
        item.facts["talks"] = [] if recipe.target.absent else [(recipe.target.at, recipe.target.samples)]
    for sound in item.sound_files():
        with soundfile.SoundFile(io.BytesIO(sound.content)) as file:
            item.facts["sounds"][sound.stem] = file.channels, file.frames
        yield sound_path(item.facts, sound.stem, sound.suffix), sound.content
    yield mouth_path(item.facts), item.mouth_file()


def _split_lists(out: Path, split: str, items: list[Facts]) -> NamedContents:
    lines = "".join(json.dumps(_cut(out, facts)) + "\n" for facts in items)
    yield f"cuts_{split}.jsonl.gz", gzip.compress(lines.encode(), 1, mtime=0)


def _cut(out: Path, facts: Facts) -> dict[str, Any]:
    recordings = {stem: _recording(out, facts, stem) for stem in facts["sounds"]}
    mixture = recordings.pop("mixture")
    channels = mixture["channel_ids"]
    mono = len(channels) == 1
    span = {"id": facts["key"], "start": 0, "duration": mixture["duration"], "channel": 0 if mono else channels}
    spoken = {"text": facts["text"], "speaker": facts["target_speaker"]}
    supervisions = [
        span
        | {"recording_id": mixture["id"], "start": at / SAMPLE_RATE, "duration": samples / SAMPLE_RATE}
        | {key: value for key, value in spoken.items() if value}
        for at, samples in facts.get("talks", [(0, mixture["num_samples"])])
    ]
    frames = out / mouth_path(facts)
    array = {"storage_type": "numpy_files", "storage_path": str(frames.parent), "storage_key": frames.name}
    custom = {column: value for column, value in facts.items() if column not in _NOT_CUSTOM}
    custom |= {f"{stem}_recording": recording for stem, recording in recordings.items()}
    custom |= {"source_id": facts["id"]} | ({"whole_recording": facts["recording"]} if "recording" in facts else {})
    custom |= {"enrolment_recording_unaligned": True} if "enrolment" in recordings else {}
    custom["mouth"] = {
        "array": array | {"shape": facts["mouth_shape"]},
        "temporal_dim": 0,
        "frame_shift": 1 / FRAME_RATE,
        "start": 0,
    }
    return span | {
        "type": "MonoCut" if mono else "MultiCut",
        "recording": mixture,
        "supervisions": supervisions,
        "custom": custom,
    }


def _recording(out: Path, facts: Facts, stem: str) -> dict[str, Any]:
    count, samples = facts["sounds"][stem]
    channels, path = list(range(count)), out / sound_path(facts, stem, audio_suffix(count))
    return {
        "id": facts["key"] if stem == "mixture" else f"{facts['key']}.{stem}",
        "sources": [{"type": "file", "channels": channels, "source": str(path)}],
        "sampling_rate": SAMPLE_RATE,
        "num_samples": samples,
        "duration": samples / SAMPLE_RATE,
        "channel_ids": channels,
    }


FORMAT = ExportFormat(_item_files, _split_lists, as_loose_files, joined="cuts.jsonl.gz", absolute_paths=True)
