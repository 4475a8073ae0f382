"""The training loop: steps, validation, logs and saving, for any `Objective`."""

import itertools
import math
import warnings
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from realssa.errors import RealssaError, is_out_of_memory
from realssa.models import MODEL_FILE
from realssa.storage.claims import read_record
from realssa.storage.disk import file_sha256
from realssa.terminal import console, spoken
from realssa.training.budget import STEADY_TENTHS, Budget, plan_from, steady_steps
from realssa.training.clock import Bar, TrainingClock
from realssa.training.crops import ExampleStream
from realssa.training.devices import hardware
from realssa.training.loading import TrainingBatches, ValidationBatches, loader_count
from realssa.training.logs import live_logs, write_csv
from realssa.training.objective import Batch
from realssa.training.optimising import Optimisation
from realssa.training.planning import TrainingPlan
from realssa.training.runs import RUN_FILE, Identity
from realssa.training.separation import SeparationCut
from realssa.training.speedups import Tuning
from realssa.training.state import LogLine, read_state, write_state
from realssa.training.step import Values
from realssa.training.team import Team, seed_everything
from realssa.training.varying import clip_weights

SAVE_EVERY_S = 30.0
_LOG_EVERY_STEPS = 50
_GPUS_AGREE_EVERY_STEPS = 10
_MOST_SKIPS_IN_A_ROW = 25
_SHOWN = ("loss", "si_snri", "val_loss", "val_si_snri", "val_distillation", "val_constant")


def fit(team: Team, plan: TrainingPlan, folder: Path) -> None:
    """Train from wherever `folder` stands to the end of the budget or the schedule. Every process calls this."""
    warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step|This instance was constructed with captur")
    sharing = len(plan.devices.indices) if team.device.type == "cpu" and not plan.devices.launched else 1
    torch.set_num_threads(plan.recipe.threads or max(1, torch.get_num_threads() // sharing))
    with ExitStack() as held:
        if team.device.type == "cuda":
            held.enter_context(torch.cuda.device(team.device))
            held.enter_context(torch.random.fork_rng(devices=[team.device]))
        held.callback(plan.objective.cpu)
        held.callback(plan.objective.zero_grad)
        try:
            TrainingLoop(team, plan, folder, held).run()
        except Exception as error:
            if is_out_of_memory(error):
                console.print("Training needs less memory with --set crops_per_pass=1, or with a lower crop_s.")
            raise


class TrainingLoop:
    """Each step's crops, dropout and rate are functions of the seed and of `Progress`, so resuming changes nothing."""

    def __init__(self, team: Team, plan: TrainingPlan, folder: Path, held: ExitStack) -> None:
        self.team, self.plan, self.folder, self.recipe = team, plan, folder, plan.recipe
        self.clock = TrainingClock(team.device)
        self.identity = team.from_leader(lambda: read_record(Identity, folder / RUN_FILE))
        self.batch_size = self.identity.recipe["batch_size"]  # a run begun in format 1 keeps its own
        self.epoch_steps = math.ceil(self.recipe.epoch_crops / self.batch_size)
        self.objective = plan.objective.to(team.device).train()
        self.optimisation = Optimisation(self.objective.parameters(), self.recipe, plan.hooks)
        self.progress, saved = team.from_leader(lambda: read_state(folder))
        if saved:
            self._resume(saved)
        team.follow_leader(self.objective.state_dict().values())

        loaders, cut = loader_count(self.recipe, plan.devices), self.objective.cut
        varies, fresh = bool(self.identity.recipe.get("vary_speakers")), self.recipe.mixing == "fresh"
        if isinstance(cut, SeparationCut):  # a run goes on as it began, even if that was before this setting
            cut = replace(cut, recipe=cut.recipe.model_copy(update={"vary_speakers": varies}))
        weights = clip_weights(plan.train) if varies and not fresh else None
        stream = ExampleStream(plan.train, self.identity.seed, fresh, weights)
        batches = TrainingBatches(stream, cut, self.recipe.crop_frames, self.batch_size, team.rank, team.size)
        steps = range(self.progress.steps, max(self._last_step(plan.budget), self.progress.steps + 1))
        loaded = held.enter_context(closing(batches.of_steps(steps, loaders, team.device)))
        self.validation = ValidationBatches(plan.val, cut, loaders, team) if plan.val else None
        held.callback(delattr, self, "validation")  # which ends its loaders
        first = self._completed(next(loaded))
        self.batches = itertools.chain([first], map(self._completed, loaded))

        here = len(plan.devices.indices)
        tuning = Tuning(self.objective, self.optimisation, team, self.progress, first, self.batch_size, here, self._say)
        self.step = tuning.best_step(lambda step_s: self._left_s(plan.budget, step_s))
        loggers = self.recipe.loggers if team.leads else ()
        self.logs = held.enter_context(live_logs(loggers, folder, self.identity, self.progress.steps + 1))
        self.bar = Bar(self.identity.model, team.leads)
        held.enter_context(self.bar.display)
        self.seen = plan.seen().to_text() if team.leads else ""
        self._on_device: list[Values] = []
        self._rate, self._announced = 0.0, False
        self._note_the_start()

    def run(self) -> None:
        """Finish each stage of the budget that is not finished yet."""
        progress = self.progress
        *earlier, last = self.plan.budget.stages
        for stage in earlier:
            if progress.steps < (stage.steps or 0):
                self._train(stage)
                progress.earlier_budgets.append(str(stage))
                progress.planned = None
        self._train(last)
        progress.finished = True
        self._save()

    def _train(self, budget: Budget) -> None:
        progress = self.progress
        progress.planned = progress.planned or budget.planned
        if budget.seconds and not progress.planned and progress.seconds >= budget.seconds * STEADY_TENTHS / 10:
            progress.planned = math.ceil(progress.steps * budget.seconds / progress.seconds)  # going on, near the end
        agree_every = _GPUS_AGREE_EVERY_STEPS if self.team.size > 1 and self.team.device.type == "cuda" else 1
        while not self._is_over(budget):
            self._learn(next(self.batches))
            if progress.steps % agree_every == 0 or self._is_over(budget):
                self._keep_time(budget)
            if progress.steps % self.epoch_steps == 0 or self._is_over(budget):
                self._end_epoch(is_last=self._is_over(budget))
            elif progress.planned and progress.planned <= self.epoch_steps and self._anneals_next():
                self._record(self._validate())  # only to tell whether the loss is still falling at the end
            elif progress.steps % _LOG_EVERY_STEPS == 0:
                self._record({})
            if progress.seconds - self._saved_at_s >= SAVE_EVERY_S and not self._is_over(budget):
                self._save()

    def _learn(self, batch: Batch) -> None:
        progress = self.progress
        seed = np.random.default_rng([self.identity.seed, 2, progress.steps, self.team.rank]).integers(2**62)
        seed_everything(int(seed), self.team.device)
        if progress.steps:
            self.optimisation.next_step()
        with self.optimisation.at(progress.steps, progress.planned) as self._rate:
            self._on_device.append(self.step(batch))
        self.clock.step_launched()
        progress.steps += 1

    def _completed(self, batch: Batch) -> Batch:
        epoch = torch.full((), float(self.progress.steps // self.epoch_steps), device=self.team.device)
        return self.objective.complete(batch, self.clock.paused) | {"epoch": epoch}

    def _anneals_next(self) -> bool:
        return self.progress.steps == steady_steps(self.progress.planned or 0)

    def _last_step(self, budget: Budget, planned: int | None = None) -> int:
        most = self.recipe.max_epochs * self.epoch_steps
        return min(budget.steps or planned or most, most)

    def _is_over(self, budget: Budget) -> bool:
        progress = self.progress
        return (
            progress.steps >= self._last_step(budget, progress.planned if budget.seconds else None)
            or progress.seconds >= (budget.seconds or math.inf)
            or progress.stale_epochs >= self.recipe.stop_patience
        )

    def _left_s(self, budget: Budget, step_s: float) -> float:
        steps_left = self._last_step(budget) - self.progress.steps
        return max(0.0, min(steps_left * step_s, (budget.seconds or math.inf) - self.progress.seconds))

    def _keep_time(self, budget: Budget) -> None:
        """A timed run fixes its number of steps when 70 % of its time has gone."""
        progress, whole = self.progress, self.plan.budget
        wall_s, cpu_s = min(self.team.gathered(self.clock.lap()))  # all wait for the one that paused longest
        progress.seconds += wall_s
        progress.cpu_seconds += cpu_s
        if budget.seconds and not progress.planned and progress.seconds >= budget.seconds * STEADY_TENTHS / 10:
            progress.planned = plan_from(progress.steps)
        steps = progress.steps - self._began[0]
        step_s = (progress.seconds - self._began[1]) / steps
        left_s, limit = self._left_s(whole, step_s), "about" if whole.limited else "up to"
        if not self._announced and steps >= 3 and not self._is_over(whole):
            self._announced = True
            self._say(
                f"A step takes about {spoken(step_s)}, and an epoch of {self.epoch_steps:,} steps "
                f"{spoken(step_s * self.epoch_steps)}. Expect {limit} {spoken(left_s)}."
            )
        state = f"step {progress.steps:,}, {limit} {spoken(left_s)} left{self._latest()}"
        self.bar.show(progress.seconds / (progress.seconds + left_s), state)

    def _end_epoch(self, is_last: bool) -> None:
        progress = self.progress
        row = self._record(self._validate())
        if is_last:
            self.clock.lap()  # the last validation comes on top of the budget
        if progress.steps % self.epoch_steps == 0:
            self.optimisation.end_epoch(row)
        if "val_loss" not in row:
            return
        if progress.val_clips != row["val_clips"]:
            progress.val_clips, progress.best_loss = int(row["val_clips"]), None
        if row["val_loss"] < (math.inf if progress.best_loss is None else progress.best_loss):
            progress.best_loss, progress.best_step, progress.stale_epochs = row["val_loss"], progress.steps, 0
            self._save_model()
            self._saved_at_s = -math.inf  # the state must follow the checkpoint
        else:
            progress.stale_epochs += 1

    @torch.no_grad()
    def _validate(self) -> LogLine:
        """Means over a sample of the val split, in float32, as scoring is."""
        if self.validation is None:
            return {}
        progress, objective = self.progress, self.step.objective
        self.clock.wait()
        stopwatch = TrainingClock(self.team.device)
        steps = min(progress.planned or self.epoch_steps, self.epoch_steps)
        affordable = self.validation.affordable(steps * self.batch_size * self.recipe.crop_frames)
        clips = min(self.recipe.val_clips or affordable, len(self.plan.val or ()))
        self.team.follow_leader(objective.buffers())
        values = defaultdict(list)
        objective.eval()
        for batch in map(self._completed, self.validation.first(clips, progress.crops_per_pass or 1)):
            for name, value in objective.validate(batch).items():
                values[f"val_{name}"].append(value if value.dim() else value.expand(len(next(iter(batch.values())))))
        objective.train()
        everyones = self.team.gathered({name: torch.cat(parts).tolist() for name, parts in values.items()})
        joined = {name: [x for each in everyones for x in each.get(name, ())] for name in everyones[0]}
        progress.validation_seconds += stopwatch.lap()[0]
        return {name: float(np.mean(numbers)) for name, numbers in joined.items() if numbers} | {"val_clips": clips}

    def _fetch(self) -> None:
        """Bring the steps' values from the devices, as means over the whole batch, and count the dropped steps."""
        if not self._on_device:
            return
        progress, names = self.progress, list(self._on_device[0])
        share = len(range(self.team.rank, self.batch_size, self.team.size)) / self.batch_size
        table = share * torch.stack([step[name].float() for step in self._on_device for name in names])
        self.team.add_up([table])
        self._on_device.clear()
        for numbers in table.view(-1, len(names)).tolist():
            progress.unlogged.append(dict(zip(names, numbers, strict=True)))
            dropped = not math.isfinite(progress.unlogged[-1]["gradient_norm"])
            progress.skipped_steps += dropped
            progress.skipped_in_a_row = progress.skipped_in_a_row + 1 if dropped else 0
        never_learnt = progress.skipped_steps == progress.steps and self._is_over(self.plan.budget)
        if progress.skipped_in_a_row >= _MOST_SKIPS_IN_A_ROW or never_learnt:
            raise RealssaError(
                f"The gradient was not finite for {progress.skipped_in_a_row} steps in a row, up to step "
                f"{progress.steps}. Lower learning_rate with --set, or use precision=fp32."
            )

    def _record(self, validated: LogLine) -> LogLine:
        """Log the means of the steps since the last row."""
        self._fetch()
        progress = self.progress
        row = {"step": progress.steps, "epoch": progress.steps / self.epoch_steps, "seconds": progress.seconds}
        row["learning_rate"] = self._rate
        row |= {name: float(np.mean([step[name] for step in progress.unlogged])) for name in progress.unlogged[0]}
        row |= validated
        progress.unlogged = []
        progress.log.append(row)
        for log in self.logs:
            log(row)
        return row

    def _save_model(self) -> None:
        """The checkpoint holds the best validated weights, or the latest until there has been a validation."""

        def write() -> str:
            self.objective.save(self.folder / MODEL_FILE, self.seen)
            return file_sha256(self.folder / MODEL_FILE)

        self.progress.model_file_sha256 = self.team.from_leader(write)

    def _save(self) -> None:
        self._fetch()
        progress = self.progress
        if progress.best_step is None:
            self._save_model()
        progress.still_falling = _still_falling(progress.log, progress.steps)

        def write() -> None:
            if "csv" in self.recipe.loggers:
                write_csv(self.folder, progress.log)
            write_state(self.folder, progress, {"weights": self.objective.state_dict()} | self.optimisation.tensors())

        self.team.from_leader(write)
        self._saved_at_s = progress.seconds
        if not self.bar.visible:
            self._say(f"Step {progress.steps:,} after {spoken(progress.seconds)}{self._latest()}")

    def _resume(self, saved: dict[str, Any]) -> None:
        progress = self.progress
        self._say(f"Resuming from step {progress.steps:,}.")
        epochs = [row for row in progress.log if row["step"] % self.epoch_steps == 0]
        try:
            self.objective.load_state_dict(saved["weights"])
            self.optimisation.resume(saved, progress.steps, epochs)
        except RealssaError:
            raise
        except (RuntimeError, ValueError) as error:
            raise RealssaError(
                f"The run in {self.folder} does not fit today's code: {' '.join(str(error).split())[:200]}. "
                f"Choose another --out, and add --init {self.folder} to start from the tensors that fit."
            ) from None
        # A kill may have come between the checkpoint and the state.
        progress.model_file_sha256 = self.team.from_leader(lambda: file_sha256(self.folder / MODEL_FILE))

    def _note_the_start(self) -> None:
        progress, plan = self.progress, self.plan
        progress.device, progress.processes, progress.threads = (
            str(plan.devices),
            self.team.size,
            torch.get_num_threads(),
        )
        progress.init_history_unknown = plan.init_history_unknown
        progress.hardware = hardware(self.team.device)
        progress.data_name, progress.options = plan.train.name, plan.options()
        self.clock.wait()
        progress.setup_seconds += self.clock.lap()[0]
        self._began, self._saved_at_s = (progress.steps, progress.seconds), progress.seconds

    def _latest(self) -> str:
        row = self.progress.log[-1] if self.progress.log else {}
        return "".join(f", {name} {row[name]:.3f}" for name in _SHOWN if name in row)

    def _say(self, message: str) -> None:
        if self.team.leads:
            console.print(message)


def _still_falling(log: list[LogLine], steps: int) -> bool | None:
    """Whether the last 30 % of the steps lowered the validation loss, on the same clips, by over half a percent."""
    rows = [row for row in log if "val_loss" in row]
    losses = {row["step"]: row["val_loss"] for row in rows if row.get("val_clips") == rows[-1].get("val_clips")}
    if len(losses) < 2:
        return None
    border = max(steady_steps(steps), min(losses))
    early = min(loss for step, loss in losses.items() if step <= border)
    return any(loss < early - 0.005 * abs(early) for step, loss in losses.items() if step > border)
