"""One trainer for every model: `carry_out(plan(Request(model, data, ...)), folder)`."""

from pathlib import Path

from realssa.errors import RealssaError
from realssa.models import MODEL_FILE
from realssa.storage.atomic import sole_writer
from realssa.terminal import console, spoken
from realssa.training.planning import Plan, Request, plan
from realssa.training.runs import TrainedRun, claim, read_run, run_of

__all__ = ["Plan", "Request", "TrainedRun", "carry_out", "plan"]


def carry_out(planned: Plan, folder: Path) -> TrainedRun:
    """Train in `folder`, resume there, or find the run already finished."""
    with sole_writer(folder):
        claim(folder, planned.identity)
        earlier = read_run(folder)
        if not (earlier and earlier.progress.finished):
            from realssa.training.loop import fit  # Lightning takes seconds to import

            console.print(_opening(planned, folder))
            fit(planned, folder)
        run = run_of(folder / MODEL_FILE)
    if run is None:
        raise RealssaError(f"{folder / MODEL_FILE} is missing or was changed. Delete {folder} to train it again.")
    progress = run.progress
    skipped = f", {progress.skipped_steps:,} of them dropped for a gradient that was not finite" * (
        progress.skipped_steps > 0
    )
    console.print(f"{run.identity.model} is trained: {progress.steps:,} steps in {spoken(progress.seconds)}{skipped}.")
    return run


def _opening(planned: Plan, folder: Path) -> str:
    identity, recipe = planned.identity, planned.recipe
    lips = identity.settings.get("lip_encoder")
    limit = f"up to {recipe.max_epochs:,} epochs of {recipe.epoch_crops:,} crops"
    return (
        f"Training {identity.model}"
        + (f" with the {'frozen ' * bool(identity.frozen_lips)}{lips} lip encoder" if lips else "")
        + f" on {planned.devices}, for {planned.budget if planned.budget.limited else limit}, in {folder}."
        + " The data come from the demo corpus." * planned.train.demo
        + " There is no val split, so the last weights are kept." * (planned.val is None)
    )
