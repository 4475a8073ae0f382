"""Which test items a model was trained on."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from realssa import models
from realssa.benchmark.planning import TestSet
from realssa.datasets import load
from realssa.datasets.card import CARD, read_card
from realssa.datasets.overlap import Digests, seen_items, trained_on
from realssa.errors import RealssaError
from realssa.training import TrainedRun


class TrainingSet(NamedTuple):
    """What is known of the clips that a model was trained on."""

    digests: Digests | None = None
    name: str | None = None
    folder: Path | None = None
    command: str | None = None
    is_realssa_sim: bool = False


def training_set(model: Any, run: TrainedRun | None, checkpoint: str | None, folders: Iterable[Path]) -> TrainingSet:
    """From the checkpoint's digests; or from its training set, if that is one of `folders` or lies beside one.

    A checkpoint of format 1 has no digests, but its run has the set's fingerprint. The released Falcons were trained on
    RealSSA-Sim.
    """
    digests = Digests.from_text(model.seen_in_training) if model.seen_in_training else None
    released_falcon = models.is_released(checkpoint or "") and models.name_of(model).startswith("falcon")
    for folder in _candidates(folders, run.identity.data if run else None):
        with contextlib.suppress(RealssaError):  # it has no train split, or not these scenes
            whole = load(folder, "train")
            data = whole.of_scenes(run.identity.scenes if run else ())
            is_sim = data.splits_overlap_as_published
            if (run and run.identity.data in (whole.fingerprint, data.fingerprint)) or (released_falcon and is_sim):
                if digests is None and not (run and run.identity.init):
                    digests = trained_on(data)
                return TrainingSet(digests, data.name, folder, data.command, is_sim)
    return TrainingSet(digests)


def seen_in(test: TestSet, trained: TrainingSet) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns of flags, and the record's fields. Both are empty where nothing is known."""
    if trained.digests is None:
        return {}, {}
    clips, speakers = seen_items(test.data, trained.digests)
    fields = {"seen_clips": float(clips.mean()), "seen_speakers": float(speakers.mean())}
    own_overlap = trained.is_realssa_sim and test.data.splits_overlap_as_published
    columns = {"seen_clip": clips.astype(int), "seen_speaker": speakers.astype(int)}
    return columns, fields | {"own_overlap": own_overlap}


def _candidates(folders: Iterable[Path], fingerprint: str | None) -> Iterator[Path]:
    folders = list(folders)
    yield from folders
    for parent in dict.fromkeys([*(folder.parent for folder in folders), Path.cwd()] if fingerprint else ()):
        for card in parent.glob(f"*/{CARD}"):
            with contextlib.suppress(RealssaError, OSError):  # someone else's card.json
                if read_card(card.parent).fingerprint == fingerprint:
                    yield card.parent
