"""Which folder a run takes, and what becomes of an earlier run that it meets. Nothing is ever deleted."""

import hashlib
import inspect
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from realssa.errors import RealssaError
from realssa.models import MODEL_FILE
from realssa.provenance import changed_modules
from realssa.storage.atomic import atomic_path, sole_writer
from realssa.storage.claims import Claim, differences, read_record
from realssa.terminal import console, spoken
from realssa.training.budget import Budget
from realssa.training.logs import CSV_FILE, LOG_FOLDERS
from realssa.training.planning import TrainingPlan
from realssa.training.runs import RUN_FILE, Identity, TrainedRun, read_run
from realssa.training.state import PROGRESS_FILE, STATE_FILE, read_state, write_state

LONG_RUN_S = 300
"""A run of this length that could go on is not displaced from its `--out` unasked."""
_RESULTS = (MODEL_FILE, STATE_FILE, CSV_FILE, PROGRESS_FILE)
_MAY_DIFFER = ("budget", "code")


def run_folder(plan: TrainingPlan, parent: Path) -> Path:
    """The folder in `parent` where this run has got furthest, or else a new one for it."""
    same = [
        run
        for run in _relatives(plan, parent)
        if run.identity.budget == plan.identity.budget
        and (run.identity.code == plan.identity.code or (not run.progress.finished and _carries_on(plan, run)))
    ]
    furthest = max(same, key=lambda run: (run.progress.finished, run.progress.steps), default=None)
    return furthest.folder if furthest else parent / plan.identity.folder_name


@contextmanager
def claimed(plan: TrainingPlan, folder: Path) -> Iterator[None]:
    """Hold `folder` for this run, with the state in it that the run goes on from."""
    there = _read_identity(folder / RUN_FILE) if (folder / RUN_FILE).is_file() else None
    identity = _as_begun(plan, there) if there else plan.identity
    own_files = (RUN_FILE, *_RESULTS)
    claim = Claim(folder, identity, "run", (RUN_FILE,), _read_identity, own_files, _MAY_DIFFER)
    claim.found()  # a stranger's folder is not given a lock file
    with sole_writer(folder):
        earlier = read_run(folder)
        is_done = earlier and earlier.progress.finished and earlier.identity.budget == identity.budget
        if earlier and _changes(plan, earlier) and (is_done or not _carries_on(plan, earlier)):
            _set_aside(plan, earlier)
            earlier, is_done, claim = None, False, replace(claim, job=plan.identity)
        if earlier and earlier.identity.budget != identity.budget:
            _require_smaller(earlier, plan.budget)
            console.print(f"The finished run's checkpoint is kept in {_keep_copy(earlier)}.")
            _go_on(plan, earlier, folder)
        elif earlier and not earlier.progress.finished and earlier.identity.code != identity.code:
            _adopt(plan, earlier)
        if not is_done:
            claim.take()
        if earlier is None and folder.name == plan.identity.folder_name:
            _meet_relatives(plan, folder)
        yield


def _read_identity(path: Path) -> Identity:
    return read_record(Identity, path)


def _relatives(plan: TrainingPlan, parent: Path) -> Iterator[TrainedRun]:
    """The runs in `parent` that differ from this one in nothing but budget and code."""
    model = plan.identity.folder_name.rpartition("-")[0]
    for record in sorted(parent.glob(f"{model}-{'?' * 8}/{RUN_FILE}")):
        with suppress(RealssaError):  # another run's damage does not stop this one
            there = _read_identity(record)
            changed = {key.partition(".")[0] for key in differences(there, _as_begun(plan, there))}
            if changed <= set(_MAY_DIFFER) and (run := read_run(record.parent)):
                yield run


def _as_begun(plan: TrainingPlan, there: Identity) -> Identity:
    """The plan's identity, but that a run of an earlier version keeps what were then the defaults, and its batch."""
    kept: dict[str, Any] = {}
    asked_to_vary = "vary_speakers" in plan.changed and plan.recipe.vary_speakers
    if there.recipe.get("vary_speakers") is None and not asked_to_vary:
        kept["vary_speakers"] = None
    if there.format_1 is not None:
        kept |= {key: there.recipe[key] for key in ("precision", "speedup") if getattr(plan.recipe, key) == "auto"}
        if "batch_size" not in plan.changed or plan.recipe.batch_size == there.format_1["batch_size"]:
            kept["batch_size"] = there.recipe["batch_size"]
    return plan.identity.model_copy(update={"recipe": plan.identity.recipe | kept, "format_1": there.format_1})


def _changes(plan: TrainingPlan, run: TrainedRun) -> list[str]:
    """The modules that are known to have changed since `run`. Format 1 knew only the files of a user's model."""
    if run.identity.code:
        return changed_modules(run.identity.code, plan.identity.code)
    source = (run.identity.format_1 or {}).get("source")
    return [plan.identity.model] if source and source != _format_1_source(plan) else []


def _format_1_source(plan: TrainingPlan) -> str:
    homes = {inspect.getmodule(part) for part in [plan.factory, *map(type, plan.objective.modules())]}
    files = {home.__name__: getattr(home, "__file__", None) for home in homes if home}
    own = [file for name, file in sorted(files.items()) if file and name.split(".")[0] not in ("torch", "realssa")]
    return hashlib.sha256(b"".join(Path(file).read_bytes() for file in own)).hexdigest()[:16]


def _carries_on(plan: TrainingPlan, run: TrainedRun) -> bool:
    return plan.recipe.changed_code == "continue" or not _changes(plan, run)


def _could_go_on(plan: TrainingPlan, run: TrainedRun) -> bool:
    """Whether the plan would resume `run`, or go on from it, if the code were the same."""
    if run.progress.finished:
        return _why_not_smaller(run, plan.budget) is None
    return run.identity.budget == plan.identity.budget


def _what_changed(plan: TrainingPlan, run: TrainedRun) -> str:
    modules, progress = _changes(plan, run), run.progress
    listed = ", ".join(modules[:5]) + (f" and {len(modules) - 5} more" if len(modules) > 5 else "")
    return (
        f"{run.folder} holds {'a finished' if progress.finished else 'an unfinished'} run of {progress.steps:,} steps "
        f"({spoken(progress.seconds)}), and its code has changed since: {listed}."
    )


def _set_aside(plan: TrainingPlan, run: TrainedRun) -> None:
    """Move a run of other code out of the way of a new one."""
    if _could_go_on(plan, run) and run.progress.seconds >= LONG_RUN_S:
        raise RealssaError(
            f"{_what_changed(plan, run)} To go on with it under the new code, add --set changed_code=continue. "
            "For a new run, choose another --out."
        )
    place = _keep_copy(run)
    console.print(f"{_what_changed(plan, run)} It moves to {place}, and a new run starts.")
    for name in (*LOG_FOLDERS, *_RESULTS, RUN_FILE):
        if (run.folder / name).exists():
            (run.folder / name).replace(place / name)


def _keep_copy(run: TrainedRun) -> Path:
    """A copy of the run without its state, in a folder below it."""
    place = run.folder / "earlier" / f"{run.progress.steps}steps-{run.progress.model_file_sha256[:8]}"
    for name in (MODEL_FILE, CSV_FILE, RUN_FILE, PROGRESS_FILE):
        if (run.folder / name).exists():
            _copy(run.folder / name, place / name)
    return place


def _copy(file: Path, to: Path) -> None:
    with atomic_path(to) as temporary:
        shutil.copyfile(file, temporary)


def _adopt(plan: TrainingPlan, run: TrainedRun) -> None:
    """Go on with an unfinished run under today's code, and keep what the earlier code had reached."""
    progress, tensors = read_state(run.folder)
    reason = _what_changed(plan, run) if _changes(plan, run) else f"{run.folder} was begun by realssa 0.1."
    console.print(f"{reason} The run goes on, and its checkpoint so far is kept in {_keep_copy(run)}.")
    if tensors:
        progress.code_changes = sorted({*progress.code_changes, *(_changes(plan, run) or ["realssa"])})
        write_state(run.folder, progress, tensors)


def _why_not_smaller(run: TrainedRun, budget: Budget) -> str | None:
    """Why `budget` cannot go on from `run`, or None if it can."""
    before, progress = Budget.parse(run.identity.budget), run.progress
    spent_s = max(before.seconds or 0, progress.seconds)
    is_smaller = (budget.steps and budget.steps <= progress.steps) or (budget.seconds and budget.seconds <= spent_s)
    if not progress.finished:
        return f"Finish it with --budget {before}, and then give a larger one"
    if is_smaller or not before.limited or budget.earlier not in ((), run.exact_budget.stages):
        return (
            f"It took {progress.steps:,} steps in {spoken(progress.seconds)}, and only a larger budget goes on from it"
        )
    if not ((run.folder / STATE_FILE).exists() and run.checkpoint.exists()):
        return f"It lacks the {STATE_FILE} or the checkpoint to go on from"
    return None


def _require_smaller(run: TrainedRun, budget: Budget) -> None:
    if reason := _why_not_smaller(run, budget):
        raise RealssaError(
            f"{run.folder} holds a different run: its budget is {run.identity.budget}, not {budget}. {reason}. "
            "For a new run, choose another --out."
        )


def _go_on(plan: TrainingPlan, run: TrainedRun, folder: Path) -> None:
    """Put the finished `run` into `folder` as the first stage of a longer one."""
    progress, tensors = read_state(run.folder)
    progress.earlier_budgets = [str(stage) for stage in run.exact_budget.stages]
    progress.finished, progress.planned = False, None
    progress.code_changes = sorted({*progress.code_changes, *_changes(plan, run)})
    write_state(folder, progress, tensors)


def _meet_relatives(plan: TrainingPlan, folder: Path) -> None:
    """A new run goes on from the longest finished one of a smaller budget, and points to one that it leaves behind."""
    smaller = []
    for run in _relatives(plan, folder.parent):
        if not _could_go_on(plan, run):
            continue
        if _carries_on(plan, run) and run.progress.finished and not run.identity.format_1:  # its batch may differ
            smaller.append(run)
        elif not _carries_on(plan, run):
            console.print(
                f"{_what_changed(plan, run)} A new run starts. "
                "To go on with that one under the new code, stop this one and add --set changed_code=continue."
            )
    if longest := max(smaller, key=lambda run: run.progress.steps, default=None):
        console.print(f"Going on from the finished run in {longest.folder}, which stays as it is.")
        _copy(longest.checkpoint, folder / MODEL_FILE)
        _go_on(plan, longest, folder)
