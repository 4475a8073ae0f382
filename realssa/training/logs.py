"""Where a run's logged rows go: a CSV file, TensorBoard, and Weights & Biases."""

import csv
import hashlib
import importlib.util
import io
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from realssa.errors import RealssaError
from realssa.storage.atomic import write_atomically
from realssa.training.runs import Identity
from realssa.training.state import LogLine

CSV_FILE = "log.csv"
LOG_FOLDERS = ("tensorboard", "wandb")

type Log = Callable[[LogLine], None]


def require_loggers(names: Collection[str]) -> None:
    """Refuse a logger that is not installed."""
    if "wandb" in names and importlib.util.find_spec("wandb") is None:
        raise RealssaError("loggers: Weights & Biases is an extra. Install it with pip install 'realssa[wandb]'.")


def write_csv(folder: Path, rows: list[LogLine]) -> None:
    """Written whole with each saved state, so that it never holds a step that resuming repeats."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in rows for name in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: f"{value:.9g}" for name, value in row.items()} for row in rows)
    write_atomically(folder / CSV_FILE, text.getvalue())


@contextmanager
def live_logs(names: Collection[str], folder: Path, identity: Identity, first_step: int) -> Iterator[list[Log]]:
    """A function for each of the loggers `names` that takes rows as they come."""
    with ExitStack() as opened:
        logs = [opened.enter_context(_tensorboard(folder, first_step))] if "tensorboard" in names else []
        yield logs + ([opened.enter_context(_wandb(folder, identity))] if "wandb" in names else [])


@contextmanager
def _tensorboard(folder: Path, first_step: int) -> Iterator[Log]:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder / "tensorboard"), purge_step=first_step, flush_secs=30) as writer:

        def log(row: LogLine) -> None:
            for name, value in row.items():
                writer.add_scalar(name, value, int(row["step"]))

        yield log


@contextmanager
def _wandb(folder: Path, identity: Identity) -> Iterator[Log]:
    """The project, the account and offline mode come from the WANDB_ variables. It gets the rows and the settings."""
    import wandb

    name = hashlib.sha256(f"{folder.resolve()} {identity.folder_name}".encode()).hexdigest()[:16]
    private = wandb.Settings(
        console="off", disable_git=True, save_code=False, x_disable_meta=True, x_disable_stats=True
    )
    config = identity.model_dump(mode="json", exclude={"code", "format_1"})
    try:
        run = wandb.init(dir=folder, id=name, name=folder.name, config=config, resume="allow", settings=private)
    except wandb.Error as error:
        raise RealssaError(f"Weights & Biases: {error} Run `wandb login`, or set WANDB_MODE=offline.") from None
    run.define_metric("*", step_metric="step")
    try:
        yield run.log
    finally:
        run.finish()
