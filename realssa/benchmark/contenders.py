"""A model that is ready to be scored, and what a record says of where it came from."""

import shlex
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import tomlkit

from realssa import models
from realssa.benchmark.planning import Entrant, TestSet
from realssa.benchmark.profiler import profile
from realssa.benchmark.record import Run, digest_of, public_checkpoint, without_folders
from realssa.benchmark.seen import TrainingSet, training_set
from realssa.errors import RealssaError, is_out_of_memory
from realssa.provenance import current_digests
from realssa.storage.weights import local_weights
from realssa.terminal import console
from realssa.training import TrainedRun, TrainingPlan, run_folder, run_of, train
from realssa.training.devices import choose_devices
from realssa.training.runs import RUN_FILE, folder_name
from realssa.training.state import PROGRESS_FILE

_OUR_PART = (
    *(f"realssa.benchmark.{name}" for name in ("lip_reuse", "lips", "separating", "sweep")),
    "realssa.extraction.separation",
    "realssa.media.degradation",
    "realssa.simulation.variations",
)
"""The modules that decide what a model is given, and how it is run."""


def _run_behind(checkpoint: str) -> TrainedRun | None:
    """The run that wrote a checkpoint. On the hub, its records may have been uploaded beside the weights."""
    file, address = models.checkpoint_file(checkpoint), public_checkpoint(checkpoint)
    if address and file.name == models.MODEL_FILE and not local_weights(address.removeprefix("hf://")):
        with suppress(RealssaError):
            for name in (RUN_FILE, PROGRESS_FILE):
                models.checkpoint_file(address.removesuffix(file.name) + name)
    return run_of(file)


class Contender:
    """An entrant's model, trained in `out` if it needs to be, or else loaded."""

    def __init__(self, entrant: Entrant, out: Path, device: str) -> None:
        self.entrant, self.out, self.device = entrant, out, device
        self.trained: TrainedRun | None = None
        self.model = plan = entrant.planned(device)
        if isinstance(plan, TrainingPlan):
            self.trained = train(plan, run_folder(plan, out))
            self.model = models.load(entrant.request.model, self.trained.checkpoint)
        elif entrant.checkpoint and not models.is_released(entrant.checkpoint):
            self.trained = _run_behind(entrant.checkpoint)

    @cached_property
    def training_set(self) -> TrainingSet:
        """What the model has seen."""
        folders = dict.fromkeys((self.entrant.request.data, *self.entrant.tests))
        return training_set(self.model, self.trained, self.entrant.checkpoint, folders)

    def result_path(self, test: TestSet) -> Path:
        """In the run's folder if it was trained here, and else in a folder for these weights and items."""
        if self.entrant.checkpoint or not self.trained:
            folder = folder_name(self.model.blueprint.name, f"{self._checksum} {test.data.fingerprint}")
            return self.out / folder / test.file_name()
        if test.folder.samefile(self.entrant.request.data):
            return self.trained.folder / test.file_name()
        return self.trained.folder / test.file_name(test.data.fingerprint[:8])

    def described(self, test: TestSet) -> Run:
        """The record's account of the model. Its command still lacks the options of scoring."""
        entrant, request, encoder = self.entrant, self.entrant.request, models.lip_encoder_of(self.model)
        asked: dict[str, Any] = {"budget": request.budget, "lip_encoder": request.lip_encoder, "init": request.init}
        asked["scenes"] = sorted(test.data.table["scene"].unique()) if test.scenes else None
        trained_on_name = self.training_set.name or (self.trained and self.trained.progress.data_name) or None
        sources = {self.training_set.folder: self.training_set.command, test.folder: test.data.command}
        if run := self._trained_apart:
            data = self.training_set.folder.name if self.training_set.folder else trained_on_name or "DATA"
            sources[run.folder.resolve()] = shlex.join(["realssa", "train", *run.options, "--data", data])
        fields = {
            "model": self.model.blueprint.name,
            "name": entrant.name,
            "grid": entrant.grid,
            "options": {**request.overrides, **{key: value for key, value in asked.items() if value}},
            "settings": {"model": self.model.blueprint.settings},
            "lip_encoder": encoder and encoder.name,
            "checkpoint": public_checkpoint(entrant.checkpoint),
            "checkpoint_sha256": self._checksum,
            "trained_on_name": trained_on_name,
            "code": self._code,
            "command": shlex.join(self._command(test)),
            "data_commands": {
                folder.name: f"{command} --out {shlex.quote(folder.name)}"
                for folder, command in sources.items()
                if folder and command
            },
        } | self._training()
        for key in ("grid", "options", "settings"):
            fields[key] = without_folders(fields[key])
        return Run.model_validate(fields)

    @cached_property
    def cost(self) -> dict[str, Any] | None:
        """Size, speed and measured look-ahead. They do not depend on the test set, so they are measured once."""
        try:
            return profile(self.model, device=str(choose_devices(self.device).first), quick=True).model_dump()
        except Exception as error:  # a user's model may raise anything, and its scores still stand
            if is_out_of_memory(error):
                raise
            console.print(f"{self.model.blueprint.name} has no cost figures, and is not ranked as causal: {error}")
            return None

    @property
    def _trained_apart(self) -> TrainedRun | None:
        """The run that wrote the checkpoint, if that is a local one."""
        return self.trained if self.entrant.checkpoint and not public_checkpoint(self.entrant.checkpoint) else None

    @cached_property
    def _checksum(self) -> str:
        return models.checksum(self.model)

    @cached_property
    def _code(self) -> dict[str, str]:
        training = self.trained.identity.code if self.trained and not self.entrant.checkpoint else {}
        return dict(sorted({**training, **models.code_digests(self.model), **current_digests(_OUR_PART)}.items()))

    def _command(self, test: TestSet) -> list[str]:
        entrant, request = self.entrant, self.entrant.request
        if self.trained and not entrant.checkpoint:
            tested = ["--test", test.folder.name] if test.folder != request.data else []
            return ["realssa", "bench", *self.trained.options, "--data", request.data.name, *tested]
        words = ["--model", without_folders(request.model)] if request.model else []
        checkpoint = run.folder.resolve().name if (run := self._trained_apart) else without_folders(entrant.checkpoint)
        words += ["--checkpoint", checkpoint] if checkpoint else []
        words += ["--lip-encoder", request.lip_encoder] if request.lip_encoder else []
        words += [
            f"--set={key}={tomlkit.item(each).as_string()}" for key, each in without_folders(request.overrides).items()
        ]
        return ["realssa", "bench", *words, "--data", test.folder.name, *(f"--scene={each}" for each in test.scenes)]

    def _training(self) -> dict[str, Any]:
        if self.trained is None:
            return {}
        identity, progress = self.trained.identity, self.trained.progress
        but_for_the_seed = [
            identity.model_dump(exclude={"seed"}),
            self._code,
            progress.finished,
            bool(self.entrant.checkpoint),
        ]
        return {
            "series": digest_of(*but_for_the_seed),
            "seed": identity.seed,
            "budget": identity.budget if progress.finished else f"{identity.budget}, unfinished",
            "trained_s": round(progress.seconds, 1),
            "steps": progress.steps,
            "still_improving": progress.still_falling,
            "trained_on": identity.data,
            "device": progress.device,
            "hardware": progress.hardware or None,
            "speedups": progress.speedups,
            "settings": {
                "model": identity.settings,
                "training": identity.recipe,
                "exact_budget": str(self.trained.exact_budget),
                "selected_step": progress.best_step or progress.steps,
                "threads": progress.threads,
                "cpu_s": round(progress.cpu_seconds, 1),
            },
        }
