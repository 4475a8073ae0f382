"""One training step: forward, losses, backward, clipping and the update, with no wait for the host."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from realssa.models.acceleration import with_kernels
from realssa.models.graphs import Graphed
from realssa.training.objective import Batch, Objective
from realssa.training.optimising import Optimisation
from realssa.training.team import Team

COMPILE_BACKEND: Any = "inductor"
LOW_PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}
_BATCH_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")

Values = dict[str, Tensor]


class Step:
    """Trains on this process's share of a batch of `batch_size`, in passes of at most `crops_per_pass` crops."""

    def __init__(
        self, objective: Objective, optimisation: Optimisation, team: Team, batch_size: int, crops_per_pass: int
    ) -> None:
        self.objective, self.optimisation = objective.train(), optimisation
        self.speedups: tuple[str, ...] = ()
        self._team, self._batch_size, self._crops_per_pass = team, batch_size, crops_per_pass
        self._losses: Callable[[Batch], Values] = objective.losses
        self._low: torch.dtype | None = None
        self._graph: Graphed | None = None
        self._updates_inside = optimisation.capturable and team.size == 1
        self._flat = _flat_gradients(optimisation.parameters) if team.size > 1 else []
        self._followed = _learning_buffers(objective)

    def using(self, speedup: str) -> "Step":
        """This step with one more speed-up. They come in the order `kernels`, `bf16` or `fp16`, `compiled`, `graphs`.

        A graph holds the whole step. If several processes add up their gradients, or the update cannot be captured,
        it ends with the backward pass.
        """
        step = copy.copy(self)
        step.speedups += (speedup,)
        if speedup == "kernels":
            step.objective = with_kernels(self.objective)
            step._losses = step.objective.losses
        elif speedup == "compiled":
            torch.compiler.reset()  # or earlier models would use up torch's limit on recompiling one function
            step._losses = torch.compile(self._losses, backend=COMPILE_BACKEND, dynamic=False)
        elif speedup == "graphs":
            step._graph = Graphed(self._capturable)
        else:
            step._low = LOW_PRECISIONS[speedup]
        return step

    def __call__(self, batch: Batch) -> Values:
        """The means over this share of what the objective logs, and `gradient_norm`, all still on the device."""
        values = (self._graph or self._capturable)(batch)
        if not self._updates_inside:
            self._team.add_up(flat for flat, _ in self._flat)
            self._team.follow_leader(self._followed)
            values["gradient_norm"] = self.optimisation.update()
        if "fp16" in self.speedups:
            self.optimisation.rescale(values["gradient_norm"])
        return values

    def rehearse(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and the whole gradient as one vector, by the same path as a step. Nothing is learnt."""
        with unchanged(self.objective), self.optimisation.at(0, None):
            self.optimisation.rehearsing.fill_(True)
            try:
                values = (self._graph or self._capturable)(batch)
            finally:
                self.optimisation.rehearsing.fill_(False)
        parts = [torch.zeros_like(each) if each.grad is None else each.grad for each in self.optimisation.parameters]
        gradient = torch.cat([part.flatten() for part in parts])
        if self._updates_inside:  # undo the clipping, which would hide a wrong scale
            gradient *= (values["gradient_norm"] / self.optimisation.recipe.clip_norm).clamp(min=1)
        return values["loss"], gradient

    def _capturable(self, batch: Batch) -> Values:
        self._clear_gradients()
        share, values = len(next(iter(batch.values()))), Values()
        scale = self.optimisation.loss_scale if "fp16" in self.speedups else 1.0
        for part, crops in _passes(batch, share, self._crops_per_pass):
            with torch.autocast(self._team.device.type, self._low, enabled=self._low is not None, cache_enabled=False):
                losses = self._losses(part)
            (losses["loss"] * scale * (crops / self._batch_size)).backward()
            for name, value in losses.items():
                values[name] = values.get(name, 0.0) + value.detach().float() * (crops / share)
        if "fp16" in self.speedups:
            for parameter in self.optimisation.parameters:
                parameter.grad = None if parameter.grad is None else parameter.grad.div_(scale)
        if self._updates_inside:
            values["gradient_norm"] = self.optimisation.update()
        return values

    def _clear_gradients(self) -> None:
        for parameter in self.optimisation.parameters:
            parameter.grad = None
        for flat, views in self._flat:
            flat.zero_()
            for parameter, view in views:
                parameter.grad = view


def _passes(batch: Batch, share: int, most: int) -> Iterator[tuple[Batch, int]]:
    """The batch in the fewest parts of at most `most` crops, as equal as can be. Scalars belong to every part."""
    count = -(-share // most)
    for index in range(count):
        start, end = index * share // count, (index + 1) * share // count
        yield {name: value[start:end] if value.dim() else value for name, value in batch.items()}, end - start


def _flat_gradients(parameters: list[Any]) -> list[tuple[Tensor, list[tuple[Any, Tensor]]]]:
    """One buffer for each dtype, and each parameter's view of it, so that one message adds up all gradients."""
    buffers = []
    for dtype in dict.fromkeys(parameter.dtype for parameter in parameters):
        members = [parameter for parameter in parameters if parameter.dtype == dtype]
        flat = members[0].new_zeros(sum(member.numel() for member in members))
        pieces = zip(members, flat.split([member.numel() for member in members]), strict=True)
        buffers.append((flat, [(member, piece.as_strided(member.shape, member.stride())) for member, piece in pieces]))
    return buffers


def _learning_buffers(objective: Objective) -> list[Tensor]:
    """Saved buffers that the next step may read, such as a codebook. Batch statistics matter only in validation."""
    saved = objective.state_dict()
    return [
        buffer for name, buffer in objective.named_buffers() if name in saved and not name.endswith(_BATCH_STATISTICS)
    ]


@contextmanager
def unchanged(objective: Objective) -> Iterator[None]:
    """Put back the batch statistics, and any other saved tensor that a pass in the block changes."""
    before = {name: value.clone() for name, value in objective.state_dict().items()}
    try:
        yield
    finally:
        objective.load_state_dict(before)
