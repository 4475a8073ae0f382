"""Carrying out a plan: claim the folder, train on every device, and report."""

from contextlib import ExitStack
from pathlib import Path

from realssa.errors import RealssaError
from realssa.models import MODEL_FILE
from realssa.terminal import console, counted, spoken
from realssa.training.loop import fit
from realssa.training.planning import TrainingPlan, TrainingRequest, plan_training
from realssa.training.resuming import claimed
from realssa.training.runs import TrainedRun, read_run, run_of
from realssa.training.team import Team, joined, spawn


def train(plan: TrainingPlan, folder: Path) -> TrainedRun:
    """Train in `folder`, resume there, go on from a finished run with a smaller budget, or find the run finished.

    Under `torchrun` or `srun` every process calls this, and only the first touches its `folder`.
    """
    devices = plan.devices
    with ExitStack() as held:
        team = held.enter_context(joined(devices)) if devices.launched else Team(devices.first)

        def begin() -> bool:
            held.enter_context(claimed(plan, folder))
            run = read_run(folder)
            if is_due := not (run and run.progress.finished):
                console.print(_opening(plan, folder, resumes=run is not None))
            return is_due

        if team.from_leader(begin):
            team = team if devices.launched else held.enter_context(joined(devices))
            if team.size == devices.size:
                fit(team, plan, folder)
            else:
                spawn(devices, _plan_and_fit, plan.request, folder)
        return team.from_leader(lambda: _finished(folder))


def _plan_and_fit(team: Team, request: TrainingRequest, folder: Path) -> None:
    """Each process builds the model itself, as a user's code may not survive pickling."""
    fit(team, plan_training(request), folder)


def _opening(plan: TrainingPlan, folder: Path, resumes: bool) -> str:
    identity, recipe, lips = plan.identity, plan.recipe, plan.identity.settings.get("lip_encoder")
    encoder = f" with the {'frozen ' if identity.frozen_lips else ''}{lips} lip encoder" if lips else ""
    limit = (
        plan.budget if plan.budget.limited else f"up to {recipe.max_epochs:,} epochs of {recipe.epoch_crops:,} crops"
    )
    lines = [f"Training {identity.model}{encoder} on {plan.devices}, for {limit}, in {folder}.", *plan.notes]
    if plan.train.demo:
        lines.append("The data come from the demo corpus.")
    if plan.val is None:
        lines.append("There is nothing to validate on, so the last weights are kept.")
    if plan.start and not resumes:
        lines.append(f"Starting from {plan.request.init}. {plan.start.report()}")
        if plan.init_history_unknown:
            lines.append(
                "That file does not name all the clips that it was trained on, so only this run's are recorded."
            )
    return "\n".join(lines)


def _finished(folder: Path) -> TrainedRun:
    run = run_of(folder / MODEL_FILE)
    if run is None:
        raise RealssaError(f"{folder / MODEL_FILE} is missing or was changed. Put it back, or choose another --out.")
    progress = run.progress
    dropped = f", {progress.skipped_steps:,} of them dropped for a gradient that was not finite"
    console.print(
        f"{run.identity.model} is trained: {counted(progress.steps, 'step')} in {spoken(progress.seconds)} "
        f"({run.crops_per_second:,.1f} crops a second){dropped if progress.skipped_steps else ''}."
    )
    return run
