"""What a run's folder records: what is trained there, and how far it has got."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field, model_validator

from realssa.models import MODEL_FILE
from realssa.storage.claims import read_record
from realssa.storage.disk import file_sha256
from realssa.storage.settings import Strict
from realssa.training.budget import Budget, plan_from
from realssa.training.recipe import TrainingRecipe
from realssa.training.state import PROGRESS_FILE, Progress

RUN_FILE = "run.json"


class Identity(Strict):
    """Everything that decides a run's weights."""

    format_version: Literal[2] = 2
    model: str
    architecture: str | None = None
    settings: dict[str, Any]
    recipe: dict[str, Any]
    data: str
    scenes: tuple[str, ...] = ()
    seed: int
    budget: str
    init: str | None = None
    """The SHA-256 of the file that the run started from."""
    frozen_lips: str | None = None
    """A digest of the lip encoder's weights."""
    code: dict[str, str] = Field(default_factory=dict)
    """A digest of each module that shapes the run. Empty in format 1."""
    format_1: dict[str, Any] | None = None
    """For a run begun in format 1: its `batch_size` for each device, and the `source` digest of a user's model."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, record: Any) -> Any:
        """Its batch was for each device, and recomputing was a setting of our models."""
        if record.get("format_version") != 1:
            return record
        record, recipe = dict(record), dict(record.get("recipe", {}))
        kept = {"batch_size": recipe.get("batch_size", 0), "source": record.pop("source", None)}
        recipe["batch_size"] = kept["batch_size"] * recipe.get("devices", 1)
        settings = dict(record.get("settings", {}))
        if kept["source"] is None:
            settings.pop("recompute", None)
        recipe = TrainingRecipe.model_validate(recipe).shaping
        return record | {"format_version": 2, "recipe": recipe, "settings": settings, "format_1": kept}

    @property
    def folder_name(self) -> str:
        """A name for this run alone."""
        return folder_name(self.model, json.dumps(self.model_dump(), sort_keys=True))


class TrainedRun(NamedTuple):
    """A run that has saved something, finished or not."""

    folder: Path
    identity: Identity
    progress: Progress

    @property
    def checkpoint(self) -> Path:
        """The best validated weights."""
        return self.folder / MODEL_FILE

    @property
    def exact_budget(self) -> Budget:
        """The budget that repeats this run step for step, however fast the machine."""
        progress = self.progress
        stages = map(Budget.parse, progress.earlier_budgets)
        earlier = tuple(stage for stage in stages if (stage.steps or 0) < progress.steps)
        if progress.finished and not Budget.parse(self.identity.budget).limited:
            return Budget(earlier=earlier)
        return Budget(None, progress.steps, progress.planned or plan_from(progress.steps), earlier)

    @property
    def crops_per_second(self) -> float:
        """Over all devices, with loading and validation, and without setting up."""
        return self.progress.steps * self.identity.recipe["batch_size"] / self.progress.seconds

    @property
    def options(self) -> list[str]:
        """The words after `realssa train` that repeat this run, but for `--data`. Files go by their bare names."""
        progress = self.progress
        settings = {"batch_size": self.identity.recipe["batch_size"]}
        if progress.device.endswith("cpu"):  # these change the rounding, and on a CPU the rest is exact
            settings |= {"devices": progress.processes, "threads": progress.threads}
        if progress.crops_per_pass and progress.crops_per_pass * progress.processes < settings["batch_size"]:
            settings["crops_per_pass"] = progress.crops_per_pass
        asked = progress.options or ["--model", self.identity.model, "--seed", str(self.identity.seed)]
        return [
            *asked,
            "--budget",
            str(self.exact_budget),
            *(f"--set={key}={value}" for key, value in settings.items()),
        ]


def folder_name(model: str, distinction: str) -> str:
    """A safe name that differs whenever `distinction` does."""
    digest = hashlib.sha256(f"{model} {distinction}".encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '-', model)[-64:].strip('-')}-{digest}"


def read_run(folder: Path) -> TrainedRun | None:
    """The run in `folder`, finished or not; None if it has saved nothing."""
    if not ((folder / RUN_FILE).exists() and (folder / PROGRESS_FILE).exists()):
        return None
    return TrainedRun(folder, read_record(Identity, folder / RUN_FILE), read_record(Progress, folder / PROGRESS_FILE))


def run_of(checkpoint: Path) -> TrainedRun | None:
    """The run beside a checkpoint, if it wrote that very file."""
    run = read_run(checkpoint.parent)
    return run if run and checkpoint.is_file() and run.progress.model_file_sha256 == file_sha256(checkpoint) else None
