"""The one Lightning loop: optimiser, schedule, validation, logs and saving, for any `Objective`."""

import logging
import math
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import lightning.pytorch as pl
import numpy as np
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor
from torch.multiprocessing.spawn import ProcessRaisedException
from torch.utils.data import BatchSampler, DataLoader

from realssa.errors import RealssaError
from realssa.models import MODEL_FILE
from realssa.storage.atomic import write_atomically
from realssa.storage.disk import file_sha256
from realssa.terminal import console, spoken
from realssa.training.budget import STEADY_TENTHS, annealing, plan_from
from realssa.training.crops import Clips, Crops
from realssa.training.logs import Events, as_csv
from realssa.training.objective import Batch
from realssa.training.planning import Plan
from realssa.training.state import read_state, write_state
from realssa.workers import torch_threads

SAVE_EVERY_S = 30.0
_LOG_EVERY_STEPS = 50
_CROPS_PER_VALIDATION_CLIP = 50
_MOST_SKIPS_IN_A_ROW = 25
_USERS_ERRORS = ("RealssaError", "OSError", "FileNotFoundError", "PermissionError")
_PRECISIONS: dict[str, Any] = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}


def fit(plan: Plan, folder: Path) -> None:
    """Train from wherever `folder` stands to the end of the budget or the schedule."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    fitting = Fitting(plan, folder)
    if steps := fitting.progress.steps:
        console.print(f"Resuming from step {steps:,}.")
    several = plan.devices.size > 1
    with warnings.catch_warnings(), torch_threads(plan.recipe.threads):
        warnings.filterwarnings("ignore", module="lightning")
        trainer = pl.Trainer(
            accelerator=plan.devices.kind,
            devices=list(plan.devices.indices) if plan.devices.kind == "cuda" else plan.devices.size,
            strategy=DDPStrategy(start_method="spawn", find_unused_parameters=True) if several else "auto",
            plugins=[LightningEnvironment()],  # one machine, even inside a cluster's job
            sync_batchnorm=several and plan.devices.kind == "cuda",
            precision=_PRECISIONS[plan.recipe.precision],
            logger=False,
            max_epochs=-1,
            reload_dataloaders_every_n_epochs=1,
            use_distributed_sampler=False,
            limit_val_batches=0 if plan.val is None else None,
            num_sanity_val_steps=0,
            inference_mode=False,  # a model may keep tables that it first makes during validation
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        try:
            trainer.fit(fitting)
        except SystemExit:  # how Lightning answers Ctrl-C and SIGTERM
            raise RealssaError("Training was stopped. Run the same command to resume it.") from None
        except (ProcessRaisedException, RealssaError, OSError) as error:
            # From a loader's or a device's process, an error arrives as the text of its traceback.
            last = str(error).strip().rpartition("\n")[2]
            kind, _, message = last.partition(": ")
            if "Traceback" in str(error) and kind.endswith(_USERS_ERRORS):
                raise RealssaError(message) from None
            raise


class Fitting(pl.LightningModule):
    """Each step's crops, dropout and rate are functions of the seed and of `Progress`, so resuming changes nothing."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        super().__init__()
        self.objective, self.plan, self.folder = plan.objective.train(), plan, folder
        self.progress, self._saved = read_state(folder)
        self.progress.planned = self.progress.planned or plan.budget.planned
        self.step_crops = plan.recipe.batch_size * plan.devices.size
        self.epoch_steps = math.ceil(plan.recipe.epoch_crops / self.step_crops)
        self._crops = Crops(plan.train, self.objective.cut, plan.identity.seed, plan.recipe.mixing == "fresh")
        self._train_values: dict[str, list[Tensor]] = defaultdict(list)
        self._val_values: dict[str, list[Tensor]] = defaultdict(list)
        self._skips_in_a_row = 0
        self._spent = False
        if self._saved:
            self.objective.load_state_dict(self._saved["weights"])

    def _loader(self, items: Any, indices: Any, batch_size: int) -> DataLoader:
        loaders, threads = self.plan.recipe.loaders, self.plan.recipe.threads
        if loaders is None:
            cores = joblib.cpu_count() // self.plan.devices.size
            on_cpu = min(cores - threads, 2) if threads else cores // 4
            loaders = on_cpu if self.device.type == "cpu" else min(cores - 1, 12)
        return DataLoader(
            items,
            batch_sampler=BatchSampler(indices, batch_size, drop_last=False),
            collate_fn=self.objective.collate,
            num_workers=max(loaders, 0),
            pin_memory=self.device.type == "cuda",
        )

    def train_dataloader(self) -> DataLoader:
        first = self.progress.steps
        end = (first // self.epoch_steps + 1) * self.epoch_steps
        indices = range(first * self.step_crops + self.global_rank, end * self.step_crops, self.plan.devices.size)
        return self._loader(self._crops, indices, self.plan.recipe.batch_size)

    def val_dataloader(self) -> DataLoader:
        assert self.plan.val is not None
        return self._loader(Clips(self.plan.val, self.objective.cut), _Deferred(self._validation_indices), 1)

    def _validation_indices(self) -> Iterator[int]:
        """All clips; under a budget, one for every 50 crops of an epoch, or of the run if that is shorter."""
        count, devices = len(self.plan.val or ()), self.plan.devices.size
        if self.plan.budget.limited:
            crops = min(self.progress.steps, self.epoch_steps) * self.step_crops
            count = min(count, math.ceil(crops / _CROPS_PER_VALIDATION_CLIP))
        return (index % count for index in range(self.global_rank, math.ceil(count / devices) * devices, devices))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        recipe = self.plan.recipe
        kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        optimizer = kind(trained, recipe.learning_rate, weight_decay=recipe.weight_decay, foreach=True)
        if self._saved:
            optimizer.load_state_dict(self._saved["optimizer"])
            self.trainer.precision_plugin.load_state_dict(self._saved["scaler"])
        return optimizer

    def on_train_start(self) -> None:
        torch.set_num_threads(self.plan.recipe.threads or torch.get_num_threads())
        self.progress.device, self.progress.threads = str(self.plan.devices), torch.get_num_threads()
        if self.trainer.is_global_zero:
            self._events = Events(self.folder / "tensorboard", self.progress.steps + 1)
        self._clocks = (time.monotonic(), time.process_time())
        self._first_step, self._saved_at_s, self._saved = self.progress.steps, self.progress.seconds, {}

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        recipe, progress = self.plan.recipe, self.progress
        torch.manual_seed(
            np.random.default_rng([self.plan.identity.seed, 2, progress.steps, self.global_rank]).integers(2**62)
        )
        warm = min(1.0, (progress.steps + 1) / (recipe.warmup_steps + 1))
        self._rate = recipe.learning_rate * warm * 0.5**progress.halvings * annealing(progress.steps, progress.planned)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self._rate

    def training_step(self, batch: Batch, index: int) -> Tensor:
        losses = self.objective.losses(batch, self.progress.steps // self.epoch_steps)
        for name, value in losses.items():
            self._train_values[name].append(value.detach())
        return losses["loss"]

    def configure_gradient_clipping(self, optimizer: torch.optim.Optimizer, *_: Any, **__: Any) -> None:
        """Clip, and drop a step whose gradient is not finite before it reaches the weights."""
        parameters = optimizer.param_groups[0]["params"]
        if torch.nn.utils.clip_grad_norm_(parameters, self.plan.recipe.clip_norm, foreach=True).isfinite():
            self._skips_in_a_row = 0
            return
        optimizer.zero_grad()
        self.progress.skipped_steps += 1
        self._skips_in_a_row += 1
        if self._skips_in_a_row == _MOST_SKIPS_IN_A_ROW:
            raise RealssaError(
                f"The gradient was not finite for {_MOST_SKIPS_IN_A_ROW} steps in a row, up to step "
                f"{self.progress.steps + 1}. Lower learning_rate with --set, or use precision=fp32."
            )

    def on_train_batch_end(self, outputs: Any, batch: Batch, index: int) -> None:
        progress, budget = self.progress, self.plan.budget
        progress.steps += 1
        clocks = (time.monotonic(), time.process_time())
        step_s = clocks[0] - self._clocks[0]
        progress.seconds = self.trainer.strategy.broadcast(progress.seconds + step_s)
        progress.cpu_seconds += clocks[1] - self._clocks[1]
        self._clocks = clocks
        if budget.seconds and not progress.planned and progress.seconds >= budget.seconds * STEADY_TENTHS / 10:
            progress.planned = plan_from(progress.steps)
        last = min(budget.steps or progress.planned or math.inf, self.plan.recipe.max_epochs * self.epoch_steps)
        self._spent = progress.steps >= last or progress.seconds >= (budget.seconds or math.inf)
        if progress.steps == self._first_step + 3 and not self._spent:
            self._announce(step_s, last)
        if self._spent or progress.steps % self.epoch_steps == 0:
            self.trainer.should_stop = self._spent
            return  # the epoch's end saves, together with what validation decides
        if progress.steps % _LOG_EVERY_STEPS == 0:
            self._record(self._train_values)
        if progress.seconds - self._saved_at_s >= SAVE_EVERY_S or self.trainer.received_sigterm:
            self._save()

    def validation_step(self, batch: Batch, index: int) -> None:
        for name, value in self.objective.validate(batch).items():
            self._val_values[f"val_{name}"].append(value)

    def on_train_epoch_end(self) -> None:
        recipe, progress = self.plan.recipe, self.progress
        loss = self._record(self._train_values, self._val_values).get("val_loss")
        if loss is not None and loss < (math.inf if progress.best_loss is None else progress.best_loss):
            progress.best_loss, progress.best_step, progress.stale_epochs = loss, progress.steps, 0
        elif loss is not None:
            progress.stale_epochs += 1
            progress.halvings += progress.stale_epochs % recipe.halve_patience == 0
        self.trainer.should_stop = progress.finished = self._spent or progress.stale_epochs >= recipe.stop_patience
        self._save()

    def _say(self, message: str) -> None:
        if self.trainer.is_global_zero:
            console.print(message)

    def _announce(self, step_s: float, last: float) -> None:
        progress, budget = self.progress, self.plan.budget
        left_s = min((last - progress.steps) * step_s, (budget.seconds or math.inf) - progress.seconds)
        self._say(
            f"A step takes about {spoken(step_s)}, and an epoch of {self.epoch_steps:,} steps "
            f"{spoken(step_s * self.epoch_steps)}. Expect {'about' if budget.limited else 'up to'} {spoken(left_s)}."
        )

    def _record(self, *tables: dict[str, list[Tensor]]) -> dict[str, float]:
        """Log the means, over all devices, of what has gathered in `tables`, and empty them."""
        progress = self.progress
        row = {"step": progress.steps, "epoch": progress.steps / self.epoch_steps, "seconds": progress.seconds}
        row["learning_rate"] = self._rate
        for table in tables:
            row |= {name: float(self.trainer.strategy.reduce(_mean(values))) for name, values in table.items()}
            table.clear()
        progress.log.append(row)
        if self.trainer.is_global_zero:
            self._events.add(progress.steps, row)
        return row

    def _save(self) -> None:
        """The model file holds the best validated weights, or the latest until there has been a validation."""
        progress, folder = self.progress, self.folder
        self._saved_at_s = progress.seconds
        if not self.trainer.is_global_zero:
            return
        if progress.best_step in (None, progress.steps):
            self.objective.save(folder / MODEL_FILE)
            progress.model_file_sha256 = file_sha256(folder / MODEL_FILE)
        write_atomically(folder / "log.csv", as_csv(progress.log))
        tensors = {
            "weights": self.objective.state_dict(),
            "optimizer": self.trainer.optimizers[0].state_dict(),
            "scaler": self.trainer.precision_plugin.state_dict(),
        }
        write_state(folder, progress, tensors)
        latest = progress.log[-1] if progress.log else {}
        shown = "".join(
            f", {name} {latest[name]:.3f}" for name in ("loss", "si_snri", "val_loss", "val_si_snri") if name in latest
        )
        self._say(f"Step {progress.steps:,} after {spoken(progress.seconds)}{shown}")


@dataclass
class _Deferred:
    """Indices that are chosen when they are read; Lightning asks for its loaders an epoch before that."""

    choose: Callable[[], Iterator[int]]

    def __iter__(self) -> Iterator[int]:
        return self.choose()


def _mean(values: list[Tensor]) -> Tensor:
    return torch.stack(values).float().mean()
