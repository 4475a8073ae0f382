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
    is_partial: bool = False
    """Whether training started from weights whose own clips are unknown."""


def training_set(model: Any, run: TrainedRun | None, checkpoint: str | None, folders: Iterable[Path]) -> TrainingSet:
    """From the checkpoint's digests; or from its training set, if that is one of `folders` or lies beside one.

    A checkpoint of format 1 has no digests, but its run has the set's fingerprint. The released Falcons were trained on
    RealSSA-Sim.
    """
    digests = Digests.from_text(model.seen_in_training) if model.seen_in_training else None
    known = TrainingSet(digests, is_partial=bool(run and run.progress.init_history_unknown))
    released_falcon = models.is_released(checkpoint or "") and model.blueprint.name.startswith("falcon")
    for folder in _candidates(folders, run.identity.data if run else None):
        with contextlib.suppress(RealssaError):  # it has no train split, or not these scenes
            whole = load(folder, "train")
            data = whole.of_scenes(run.identity.scenes if run else ())
            is_sim = data.splits_overlap_as_published
            is_the_runs = run is not None and run.identity.data == whole.fingerprint
            if is_the_runs or (is_sim and (released_falcon or digests == trained_on(data))):
                digests = digests or trained_on(data)
                return TrainingSet(digests, data.name, folder, data.command, is_sim, known.is_partial)
    return known


def seen_in(test: TestSet, trained: TrainingSet) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns of flags, and the record's fields. Both are empty where it is unknown whether any clip was seen."""
    if trained.digests is None:
        return {}, {}
    clips, speakers = seen_items(test.data, trained.digests)
    if trained.is_partial and not clips.any():
        return {}, {}
    own_overlap = trained.is_realssa_sim and test.data.splits_overlap_as_published
    columns, fields = {"seen_clip": clips.astype(int)}, {"seen_clips": float(clips.mean()), "own_overlap": own_overlap}
    if any(test.data.table["target_speaker"]):
        columns["seen_speaker"], fields["seen_speakers"] = speakers.astype(int), float(speakers.mean())
    return columns, fields


def _candidates(folders: Iterable[Path], fingerprint: str | None) -> Iterator[Path]:
    folders = list(folders)
    yield from folders
    for parent in dict.fromkeys([*(folder.parent for folder in folders), Path.cwd()] if fingerprint else ()):
        for card in parent.glob(f"*/{CARD}"):
            with contextlib.suppress(RealssaError, OSError):  # someone else's card.json
                if read_card(card.parent).fingerprint == fingerprint:
                    yield card.parent
