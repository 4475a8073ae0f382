"""The folders and JSON lists that the loaders of Falcon's authors read."""

import io
import json
from pathlib import Path

import numpy as np
import soundfile

from realssa.datasets.exports.items import ExportedItem, ExportFormat, Facts, NamedContents, as_loose_files
from realssa.datasets.shards import to_pcm
from realssa.units import SAMPLE_RATE, Audio, Mouth

_SPLITS = {"train": "tr", "val": "cv", "test": "tt", "unseen": "unseen"}
_FOLDERS = {"mixture": "mix", "target": "target"}


def _item_files(item: ExportedItem) -> NamedContents:
    facts, folder = item.facts, _SPLITS[item.facts["split"]]
    facts["near_files"] = []
    for stem, signal in item.signals().items():
        if stem in _FOLDERS:
            name = f"{folder}/{_FOLDERS[stem]}/{item.key}.wav"
        else:
            name = f"{folder}/near/{item.key}_{stem}.wav"
            facts["near_files"].append(name)
        yield name, _wav(signal)
    yield f"{folder}/mouths/{item.key}.pt", _rgb_tensor(item.example.mouth)
    near = zip(facts["near_files"], facts.get("near_sir_db") or (), strict=False)
    record = {
        "scene": facts["scene"],
        "transcript": facts["text"],
        "room": {"dimensions": facts.get("room_m"), "t60": facts.get("rt60_s")},
        "components": [{"type": "near", "path": str(item.out / name), "sir_db": sir_db} for name, sir_db in near],
    }
    yield f"{folder}/mix/{item.key}_meta.json", json.dumps(record).encode()


def _split_lists(out: Path, split: str, items: list[Facts]) -> NamedContents:
    """Three lists that match by position. In `near.json`, the mixture's own path stands for no near talker."""
    folder = out / _SPLITS[split]
    lists: dict[str, list[object]] = {"mix": [], "target": [], "near": []}
    for facts in items:
        key, samples = facts["key"], facts["samples"]
        mixture = str(folder / "mix" / f"{key}.wav")
        lists["mix"].append([mixture, samples])
        lists["target"].append([str(folder / "target" / f"{key}.wav"), str(folder / "mouths" / f"{key}.pt"), samples])
        lists["near"].append([[str(out / name), samples] for name in facts["near_files"]] or [[mixture, samples]])
    yield from ((f"{folder.name}/{name}.json", json.dumps(entries).encode()) for name, entries in lists.items())


def _wav(signal: Audio) -> bytes:
    """Their loader averages over the last axis, so one microphone is written twice."""
    pcm, file = to_pcm(signal), io.BytesIO()
    soundfile.write(file, np.stack([*pcm, *pcm] if len(pcm) == 1 else [*pcm], axis=1), SAMPLE_RATE, format="WAV")
    return file.getvalue()


def _rgb_tensor(mouth: Mouth) -> bytes:
    import cv2
    import torch

    rgb, file = cv2.cvtColor(mouth.reshape(-1, mouth.shape[-1]), cv2.COLOR_GRAY2RGB), io.BytesIO()
    torch.save(torch.from_numpy(rgb.reshape(*mouth.shape, 3)), file)
    return file.getvalue()


FORMAT = ExportFormat(
    _item_files, _split_lists, as_loose_files, absolute_paths=True, stems=("mixture", "target", "near")
)
