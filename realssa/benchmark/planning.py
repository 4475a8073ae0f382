"""From an experiment to its runs and test sets. Every refusal happens here, before anything is written."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from realssa import models
from realssa.benchmark import lips
from realssa.benchmark.experiment import Experiment, ModelChoices, check_run_count
from realssa.benchmark.record import bare_key
from realssa.benchmark.references import REFERENCES
from realssa.benchmark.scoring import select_for
from realssa.benchmark.sweep import Sweep
from realssa.datasets import Dataset, is_ours, load
from realssa.datasets.card import read_card
from realssa.errors import RealssaError
from realssa.metrics import Selection
from realssa.simulation.splits import UNSEEN
from realssa.terminal import console
from realssa.training import NothingToTrain, TrainingPlan, TrainingRequest, lipcoder, plan_training
from realssa.training.recipe import TrainingRecipe

_OPTIONS_IN_A_GRID = ("budget", "lip_encoder", "init")


@dataclasses.dataclass(frozen=True)
class Entrant:
    """One model to train or load, and the folders of the sets that it is tested on."""

    request: TrainingRequest
    """With a `checkpoint`, only its model counts, which is empty if the checkpoint is to name it."""
    tests: tuple[Path, ...]
    checkpoint: str | None = None
    name: str | None = None
    grid: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        request, grid = self.request, (f"{key}={value}" for key, value in self.grid.items())
        name = ", ".join([self.name or request.model or str(self.checkpoint), *grid])
        return name if self.checkpoint else f"{name} on {request.data.name}, seed {request.seed}"

    def planned(self, device: str) -> Any:
        """Its `TrainingPlan`; or the model itself, if that is loaded or has no weights to train."""
        request = self.request
        if self.checkpoint:
            return models.load(request.model or None, self.checkpoint)
        if "train" not in load(request.data).splits:  # training refuses such a set before it looks at the model
            settings = {bare_key(key): value for key, value in request.overrides.items() if not _is_of_training(key)}
            model = models.create(request.model, **{"lip_encoder": request.lip_encoder} | settings)
            if not any(parameter.requires_grad for parameter in model.parameters()):
                return model
        try:
            return plan_training(dataclasses.replace(request, device=device))
        except NothingToTrain as untrained:
            return untrained.model


class TestSet(NamedTuple):
    """The test or unseen split of the set in `folder`, and all that is measured on it."""

    folder: Path
    data: Dataset
    selection: Selection
    ablations: dict[str, lips.Lips]
    sweeps: list[Sweep]
    scenes: tuple[str, ...] = ()
    asr: str | None = None
    save_estimates: bool = False

    def file_name(self, *distinctions: str) -> str:
        """Of its scores. A set's splits share a fingerprint, so the unseen one is named."""
        return "-".join(["scores", *distinctions, *self.distinction]) + ".csv"

    @property
    def distinction(self) -> tuple[str, ...]:
        """What tells it from the test split of the same set."""
        return (UNSEEN,) if self.data.split == UNSEEN else ()


def entrants_of(experiment: Experiment) -> list[Entrant]:
    """One for each row, model, point of the grid, training set and seed. Nothing is opened."""
    entrants: list[Entrant] = []
    for row in experiment.all_rows():
        names = _model_names(row)
        if row.checkpoint:
            _check_used_as_it_is(row, names)
            tests = _distinct((*experiment.data, *experiment.test))
            entrants += [
                Entrant(TrainingRequest(name, tests[0]), tests, row.checkpoint, row.name) for name in names or [""]
            ]
            continue
        axes = (names, row.points(), _distinct(experiment.data), list(dict.fromkeys(experiment.seed)) or [0])
        check_run_count(len(entrants) + len(axes[0]) * len(axes[1]) * len(axes[2]) * len(axes[3]))
        for name, point, data, seed in itertools.product(*axes):
            request = TrainingRequest(name, data, seed=seed, scenes=experiment.scene, **_training_options(row, point))
            entrant = Entrant(request, _distinct(experiment.test) or (data,), None, row.name, point)
            if entrant not in entrants:
                entrants.append(entrant)
    return entrants


def test_folders(experiment: Experiment, entrants: list[Entrant]) -> tuple[Path, ...]:
    """Every set that something is tested on. With no entrant, the reference rows alone are."""
    return _distinct([test for entrant in entrants for test in entrant.tests] or experiment.test or experiment.data)


def tested_splits(folder: Path) -> list[str]:
    """The splits of a set that are scored."""
    present = read_card(folder).splits if is_ours(folder) else ()
    return [split for split in ("test", UNSEEN) if split in present] or ["test"]


def open_test_set(folder: Path, split: str, experiment: Experiment, device: torch.device) -> TestSet:
    """Open a split, and fetch the weights of its metrics."""
    data = load(folder, split).of_scenes(experiment.scene)
    selection = select_for(data, experiment.metrics, experiment.asr, str(device))
    ablations = lips.ablations(data, lips.parse_ablations(experiment.ablations))
    sweeps = [Sweep.parse(text) for text in experiment.sweep]
    return TestSet(
        folder, data, selection, ablations, sweeps, experiment.scene, experiment.asr, experiment.save_estimates
    )


def check(experiment: Experiment, entrants: list[Entrant], tests: Mapping[Path, list[TestSet]], device: str) -> None:
    """Refuse what could not be done, and any option that would have no effect."""
    _check_scoring(experiment, list(itertools.chain(*tests.values())))
    trains = False
    for entrant in entrants:
        if entrant.request.seed == entrants[0].request.seed or entrant.checkpoint or len(experiment.seed) < 2:
            trains |= _check_entrant(entrant, tests, device)
    if not trains:
        rows = experiment.all_rows()
        unused = [key for key in ("budget", "init") if any(getattr(row, key) for row in rows)]
        unused += ["seed"] if experiment.seed else []
        unused += [f"set {key}" for row in rows for key in row.set if _is_of_training(key)]
        unused += [
            f"grid {key}" for row in rows for key in row.grid if key in ("budget", "init") or _is_of_training(key)
        ]
        if unused:
            raise RealssaError(f"No model here is trained, so --{unused[0]} would have no effect. Leave it out.")
    if not entrants:
        asked = experiment.model_dump(include={"set", "lip_encoder", "name", "ablations", "sweep", "save_estimates"})
        if unused := [key.replace("_", "-") for key, value in asked.items() if value and value != "none"]:
            raise RealssaError(f"--{unused[0]} has no effect on reference rows. Name a model, or leave it out.")


def _check_scoring(experiment: Experiment, tests: list[TestSet]) -> None:
    kinds = lips.parse_ablations(experiment.ablations)
    if experiment.ablations and kinds and not any(test.data.has_reference for test in tests):
        raise RealssaError(f"--ablations are in SI-SNRi, and {tests[0].data.name} has no clean targets. Leave it out.")
    for test in tests:
        if "other" in kinds and test.data.has_reference and "other" not in test.ablations:
            console.print(f"All test items of {test.data.name} have one clip, so there are no other lips to try.")
        for sweep in test.sweeps:
            sweep.check(test.data)


def _check_entrant(entrant: Entrant, tests: Mapping[Path, list[TestSet]], device: str) -> bool:
    """Whether it has weights to train."""
    plan = entrant.planned(device)
    trains = isinstance(plan, TrainingPlan)
    if trains and plan.devices.launched:
        raise RealssaError("bench starts its own processes. Run it without torchrun or srun, or use `realssa train`.")
    microphones = plan.identity.settings.get("microphones", 1) if trains else models.microphones_of(plan)
    for data in (test.data for folder in entrant.tests for test in tests[folder]):
        if microphones not in (1, data.microphones):
            raise RealssaError(
                f"{entrant} hears {microphones} microphones, and {data.name} has {data.microphones}. "
                f"Test it on a set with {microphones}."
            )
    return trains


def _model_names(row: ModelChoices) -> list[str]:
    if not (row.model or row.checkpoint):
        raise RealssaError("Name a --model, a --checkpoint or an --experiment. `realssa models` lists the models.")
    names = [name for name in models.listed(row.model) if name not in REFERENCES] if row.model else []
    if lipcoder.NAME in names:
        raise RealssaError(f"{lipcoder.NAME} is a lip encoder. Use it with `realssa train`, or as --lip-encoder.")
    if row.name and len(names) > 1:
        raise RealssaError(f"--name {row.name!r} names one model's row, and {len(names)} models are given. Give one.")
    return names


def _check_used_as_it_is(row: ModelChoices, names: list[str]) -> None:
    if len(names) > 1 and not models.is_released(row.checkpoint or ""):
        raise RealssaError("--checkpoint holds the weights of one model. Name exactly one --model with it.")
    for key in ("budget", "lip_encoder", "init", "set", "grid"):
        if getattr(row, key):
            raise RealssaError(
                f"--checkpoint is scored as it is. Leave out --{key.replace('_', '-')}, or train on with --init."
            )


def _training_options(row: ModelChoices, point: Mapping[str, Any]) -> dict[str, Any]:
    """A grid may vary any setting of `--set`, and the options that are not settings."""
    options: dict[str, Any] = {key: getattr(row, key) for key in _OPTIONS_IN_A_GRID}
    overrides = dict(row.set)
    for key, value in point.items():
        option = key.replace("-", "_")
        if option in ("seed", "model", "data", "test", "scene"):
            raise RealssaError(f"--grid {key}: repeat --{option} instead, as in --{option} A --{option} B.")
        if options.get(option) or bare_key(key) in map(bare_key, overrides):
            raise RealssaError(f"{key} is given both in --grid and by itself. Keep one.")
        if option in options:
            options[option] = str(value)
        else:
            overrides[key] = value
    return options | {"overrides": overrides}


def _is_of_training(key: str) -> bool:
    return key.removeprefix("training.").partition(".")[0] in TrainingRecipe.model_fields


def _distinct(folders: Iterable[Path]) -> tuple[Path, ...]:
    """A link keeps its own name, which is the set's name in tables."""
    return tuple(dict.fromkeys(Path(os.path.normpath(folder.expanduser().absolute())) for folder in folders))
