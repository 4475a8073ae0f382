"""Where a run stands, and the file from which it resumes."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any, Literal

import pydantic
import torch

from realssa.errors import RealssaError
from realssa.storage.atomic import write_atomically

STATE_FILE = "state.pt"
PROGRESS_FILE = "progress.json"

LogLine = dict[str, float]


class Progress(pydantic.BaseModel):
    """Everything but tensors that the next step depends on, and what has been spent so far.

    Format 1 had fewer fields, and the defaults stand for the others.
    """

    model_config = pydantic.ConfigDict(ser_json_inf_nan="constants")  # a logged loss may be NaN

    format_version: Literal[2] = 2
    steps: int = 0
    planned: int | None = None
    earlier_budgets: list[str] = []
    """Those that the run finished, and then went on from."""
    finished: bool = False

    best_loss: float | None = None
    best_step: int | None = None
    val_clips: int | None = None
    """How many clips `best_loss` is over."""
    stale_epochs: int = 0
    still_falling: bool | None = None
    """Whether the validation loss was lowest in the last 30 % of the steps. None without validations to compare."""
    skipped_steps: int = 0
    skipped_in_a_row: int = 0

    seconds: float = 0.0
    """What a timed budget counts: steps, loading and validation, but not setting up or filling the lip cache."""
    cpu_seconds: float = 0.0
    setup_seconds: float = 0.0
    validation_seconds: float = 0.0
    device: str = ""
    hardware: str = ""
    processes: int = 1
    threads: int | None = None
    precision: str | None = None
    speedups: list[str] = []
    crops_per_pass: int | None = None
    recomputed: bool = False

    data_name: str = ""
    options: list[str] = []
    code_changes: list[str] = []
    """The modules that changed while the run was under way."""
    init_history_unknown: bool = False
    """The run started from weights that do not say what they were trained on."""
    model_file_sha256: str = ""
    log: list[LogLine] = []
    unlogged: list[LogLine] = []
    """The values of each step since the last row of `log`."""


def write_state(folder: Path, progress: Progress, tensors: dict[str, Any]) -> None:
    """Write the state, and then the readable summary of it."""
    buffer = io.BytesIO()  # torch would report a full disk as a RuntimeError about zip offsets
    torch.save({"format": 2, "progress": progress.model_dump_json(), "tensors": tensors}, buffer)
    write_atomically(folder / STATE_FILE, buffer.getvalue())
    write_atomically(folder / PROGRESS_FILE, progress.model_dump_json(indent=2, exclude={"log", "unlogged"}))


def read_state(folder: Path) -> tuple[Progress, dict[str, Any]]:
    """The saved state, or a fresh one with no tensors. Nothing but tensors and plain values is ever loaded."""
    path = folder / STATE_FILE
    if not (path.exists() and (folder / PROGRESS_FILE).exists()):
        return Progress(), {}
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise ValueError(member)
        state = torch.load(path, map_location="cpu", weights_only=True)
        if state["format"] not in (1, 2):
            raise ValueError(state["format"])
        return Progress.model_validate(json.loads(state["progress"])), state["tensors"]
    except MemoryError:
        raise
    except Exception:  # a damaged archive fails in many ways
        raise RealssaError(
            f"{path} is damaged, or from a later version of realssa. Choose another --out to train from the start, "
            f"and add --init {folder} to start from this run's checkpoint."
        ) from None
