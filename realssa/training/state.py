"""Where a run stands, and the file from which it resumes."""

import io
import zipfile
from pathlib import Path
from typing import Any

import pydantic
import torch

from realssa.errors import RealssaError
from realssa.storage.atomic import write_atomically

STATE_FILE = "state.pt"
PROGRESS_FILE = "progress.json"
_FORMAT = 1


class Progress(pydantic.BaseModel):
    """Everything but tensors that the next step depends on, and what has been spent so far."""

    model_config = pydantic.ConfigDict(ser_json_inf_nan="constants")  # a logged loss may be NaN

    steps: int = 0
    planned: int | None = None
    halvings: int = 0
    best_loss: float | None = None
    best_step: int | None = None
    stale_epochs: int = 0
    skipped_steps: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    device: str = ""
    threads: int | None = None
    finished: bool = False
    model_file_sha256: str = ""
    log: list[dict[str, float]] = []


def write_state(folder: Path, progress: Progress, tensors: dict[str, Any]) -> None:
    write_atomically(folder / PROGRESS_FILE, progress.model_dump_json(indent=2, exclude={"log"}))
    buffer = io.BytesIO()  # torch would report a full disk as a RuntimeError about zip offsets
    torch.save({"format": _FORMAT, "progress": progress.model_dump_json(), "tensors": tensors}, buffer)
    write_atomically(folder / STATE_FILE, buffer.getvalue())


def read_state(folder: Path) -> tuple[Progress, dict[str, Any]]:
    """The saved state, or a fresh one with no tensors. Nothing but tensors and plain values is ever loaded."""
    path = folder / STATE_FILE
    if not path.exists():
        return Progress(), {}
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise ValueError(member)
        state = torch.load(path, map_location="cpu", weights_only=True)
        if state["format"] != _FORMAT:
            raise ValueError(state["format"])
        return Progress.model_validate_json(state["progress"]), state["tensors"]
    except Exception:  # a damaged archive fails in many ways
        raise RealssaError(
            f"{path} is damaged or from another version of realssa. Delete it to train this run from the start."
        ) from None
