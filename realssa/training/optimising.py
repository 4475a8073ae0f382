"""Our optimisers and schedule, and the update that any optimiser and scheduler make of a gradient."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from realssa.errors import RealssaError
from realssa.plugins import users_code
from realssa.training.budget import annealing
from realssa.training.recipe import Hook, TrainingRecipe
from realssa.training.state import LogLine

_FIRST_LOSS_SCALE = 256.0
_STEPS_TO_DOUBLE_LOSS_SCALE = 2000


def adamw(parameters: Iterable[nn.Parameter], lr: float, **arguments: Any) -> Optimizer:
    """AdamW as one fused operation, which never makes the host wait."""
    return _fused(torch.optim.AdamW, list(parameters), lr, arguments)


def adam(parameters: Iterable[nn.Parameter], lr: float, **arguments: Any) -> Optimizer:
    """Adam as one fused operation, which never makes the host wait."""
    return _fused(torch.optim.Adam, list(parameters), lr, arguments)


def _fused(kind: Any, parameters: list[nn.Parameter], lr: float, arguments: dict[str, Any]) -> Optimizer:
    real = not any(parameter.is_complex() for parameter in parameters)
    return kind(parameters, lr, **{"fused": real, "capturable": real} | arguments)


def halve_on_plateau(optimizer: Optimizer, patience: int) -> ReduceLROnPlateau:
    """Halve the rate after every `patience` epochs without a lower validation loss."""
    return ReduceLROnPlateau(optimizer, factor=0.5, patience=patience - 1, threshold=0, eps=0)


class Optimisation:
    """The recipe's optimiser and scheduler over the trainable `parameters`, which are on their device.

    The scheduler is not saved. Resuming tells a new one the run's history, so that any scheduler resumes exactly.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], recipe: TrainingRecipe, hooks: Mapping[str, Hook]) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.recipe, self._hooks, self._ours = recipe, hooks, recipe.scheduler == "halve_on_plateau"
        decay = {} if recipe.weight_decay is None else {"weight_decay": recipe.weight_decay}
        arguments = hooks["optimizer"].spelled(decay | recipe.optimizer_args)
        self.optimizer = hooks["optimizer"](self.parameters, lr=recipe.learning_rate, **arguments)
        if not isinstance(self.optimizer, Optimizer):
            raise RealssaError(f"{hooks['optimizer'].title} must return a torch.optim.Optimizer.")
        patience = {"patience": recipe.halve_patience} if self._ours else {}
        arguments = hooks["scheduler"].spelled(patience | recipe.scheduler_args)
        self.scheduler = hooks["scheduler"](self.optimizer, **arguments)
        if not hasattr(self.scheduler, "step"):
            raise RealssaError(f"{hooks['scheduler'].title} must return a scheduler, which has a method `step`.")

        groups, device = self.optimizer.param_groups, self.parameters[0].device
        self._on_plateau = isinstance(self.scheduler, ReduceLROnPlateau)
        self._fused = all(group.get("fused") and group.get("capturable") for group in groups)
        self._rates = [torch.zeros((), device=device) for _ in groups]
        self._val_clips: float | None = None
        self.capturable = self._fused and self._on_plateau  # others may change the momentum, which a graph fixes
        self.rehearsing = torch.zeros((), dtype=torch.bool, device=device)
        """While it is set, a capturable update leaves the weights and the moments as they are."""
        self.loss_scale = torch.full((), _FIRST_LOSS_SCALE, device=device)

    @contextmanager
    def at(self, step: int, planned: int | None) -> Iterator[float]:
        """Inside, the scheduler's rates are scaled for warming up and, with our scheduler, for the budget's end."""
        factor = min(1.0, (step + 1) / (self.recipe.warmup_steps + 1)) * annealing(
            step, planned if self._ours else None
        )
        groups = self.optimizer.param_groups
        scheduled = [float(group["lr"]) for group in groups]
        for group, rate, on_device in zip(groups, scheduled, self._rates, strict=True):
            group["lr"] = on_device.fill_(rate * factor) if self._fused else rate * factor
        try:
            yield scheduled[0] * factor
        finally:
            for group, rate in zip(groups, scheduled, strict=True):
                group["lr"] = rate

    def update(self) -> Tensor:
        """Clip the gradient and apply it, unless it is not finite. Returns its norm before clipping."""
        norm = nn.utils.clip_grad_norm_(self.parameters, self.recipe.clip_norm)
        with users_code(self._hooks["optimizer"].title):
            if self._fused:  # as torch's GradScaler tells a fused optimiser to skip a step
                self.optimizer.found_inf = (~norm.isfinite() | self.rehearsing).float()
                self.optimizer.step()
            elif norm.isfinite():
                self.optimizer.step()
        return norm

    def rescale(self, norm: Tensor) -> None:
        """For float16: halve the scale of the loss after an overflow, and otherwise let it grow slowly."""
        self.loss_scale.mul_(torch.where(norm.isfinite(), 2 ** (1 / _STEPS_TO_DOUBLE_LOSS_SCALE), 0.5))

    def next_step(self) -> None:
        """Move a scheduler that counts steps, before each step but the first."""
        if self.recipe.scheduler_interval == "step" and not self._on_plateau:
            self._schedule()

    def end_epoch(self, row: LogLine) -> None:
        """Move a scheduler that counts epochs, or watches the validation loss in the epoch's logged `row`."""
        if self._on_plateau and "val_loss" in row:
            if row.get("val_clips") != self._val_clips:  # losses over other clips do not compare
                self._val_clips, self.scheduler.best = row.get("val_clips"), self.scheduler.mode_worse
            self._schedule(row["val_loss"])
        elif self.recipe.scheduler_interval == "epoch" and not self._on_plateau:
            self._schedule()

    def _schedule(self, *loss: float) -> None:
        with users_code(self._hooks["scheduler"].title):
            self.scheduler.step(*loss)

    def tensors(self) -> dict[str, Any]:
        """What `resume` needs, as tensors and plain values."""
        state = self.optimizer.state_dict()
        state["param_groups"] = [
            {key: value.item() if isinstance(value, np.generic) else value for key, value in group.items()}
            for group in state["param_groups"]
        ]
        return {"optimizer": state, "scaler": {"scale": self.loss_scale.item()}}

    def resume(self, tensors: Mapping[str, Any], steps: int, epochs: Iterable[LogLine]) -> None:
        """Stand where the run stood after `steps` steps, in which it logged a row for each of its `epochs`."""
        for _ in range(steps - 1):
            self.next_step()
        for row in epochs:
            self.end_epoch(row)
        saved = tensors["optimizer"]
        for old, new in zip(saved["param_groups"], self.optimizer.param_groups, strict=True):
            old.update({key: new[key] for key in ("lr", "fused", "foreach", "capturable") if key in new})
        self.optimizer.load_state_dict(saved)
        self.loss_scale.fill_(tensors["scaler"].get("scale", _FIRST_LOSS_SCALE))
