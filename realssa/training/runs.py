"""A run's folder: what is trained there, and how far it has got."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import pydantic

from realssa.errors import RealssaError
from realssa.models import MODEL_FILE
from realssa.storage.atomic import discard_partials, write_atomically
from realssa.storage.disk import file_sha256
from realssa.storage.settings import Strict
from realssa.training.budget import Budget, plan_from
from realssa.training.state import PROGRESS_FILE, STATE_FILE, Progress

RUN_FILE = "run.json"
_OWN_FILES = (RUN_FILE, MODEL_FILE, STATE_FILE, PROGRESS_FILE, "log.csv")

Record = TypeVar("Record", bound=pydantic.BaseModel)


class Identity(Strict):
    """Everything that decides a run's weights. Two runs share a folder only if this is equal."""

    format_version: Literal[1] = 1
    model: str
    settings: dict[str, Any]
    recipe: dict[str, Any]
    data: str
    seed: int
    budget: str
    frozen_lips: str | None = None
    """A digest of the lip encoder's weights."""
    source: str | None = None
    """A digest of a user's code."""

    @property
    def folder_name(self) -> str:
        return folder_name(self.model, json.dumps(self.model_dump(), sort_keys=True))


class TrainedRun(NamedTuple):
    folder: Path
    identity: Identity
    progress: Progress

    @property
    def checkpoint(self) -> Path:
        return self.folder / MODEL_FILE

    @property
    def exact_budget(self) -> Budget:
        """The budget that repeats this run step for step, however fast the machine."""
        if self.progress.finished and not Budget.parse(self.identity.budget).limited:
            return Budget()
        return Budget(steps=self.progress.steps, planned=self.progress.planned or plan_from(self.progress.steps))


def folder_name(model: str, distinction: str) -> str:
    """A safe name that differs whenever `distinction` does."""
    digest = hashlib.sha256(f"{model} {distinction}".encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '-', model)[-64:].strip('-')}-{digest}"


def _read(kind: type[Record], path: Path) -> Record:
    try:
        return kind.model_validate_json(path.read_bytes())
    except pydantic.ValidationError:
        raise RealssaError(f"{path} is damaged or from another version of realssa. Choose another --out.") from None


def claim(folder: Path, identity: Identity) -> None:
    """Mark a folder that this process holds as this run's, unless it is another's."""
    if (folder / RUN_FILE).exists():
        there, here = _flat(_read(Identity, folder / RUN_FILE).model_dump()), _flat(identity.model_dump())
        changed = [
            f"{key} is {there.get(key)}, not {here.get(key)}" for key in here | there if here.get(key) != there.get(key)
        ]
        if changed:
            raise RealssaError(f"{folder} holds a different run: its {'; '.join(changed[:3])}. Choose another --out.")
    elif taken := [name for name in _OWN_FILES if (folder / name).exists()]:
        raise RealssaError(f"{folder} already holds a {taken[0]} that is not this run's. Choose another --out.")
    else:
        write_atomically(folder / RUN_FILE, identity.model_dump_json(indent=2))
    for name in _OWN_FILES:
        discard_partials(folder / name)


def _flat(table: dict[str, Any]) -> dict[str, Any]:
    nested = {group: table.pop(group) for group in ("settings", "recipe")}
    return table | {f"{group}.{key}": value for group, values in nested.items() for key, value in values.items()}


def read_run(folder: Path) -> TrainedRun | None:
    """The run in `folder`, finished or not; None if it has saved nothing."""
    if not ((folder / RUN_FILE).exists() and (folder / PROGRESS_FILE).exists()):
        return None
    return TrainedRun(folder, _read(Identity, folder / RUN_FILE), _read(Progress, folder / PROGRESS_FILE))


def run_of(checkpoint: Path) -> TrainedRun | None:
    """The run beside a checkpoint, if it wrote that very file."""
    run = read_run(checkpoint.parent)
    return run if run and checkpoint.is_file() and run.progress.model_file_sha256 == file_sha256(checkpoint) else None
