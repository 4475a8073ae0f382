"""How many crops one pass through the model can hold, and whether it must recompute."""

import weakref
from typing import NamedTuple

import psutil
import torch
from torch import Tensor

from realssa.training.objective import Batch, Objective
from realssa.training.step import unchanged

_PEAK_OVER_KEPT = 1.25
_COPIES_OF_WEIGHTS = 6  # their gradient, two moments, and what a check of a speed-up holds
_SHARE_OF_GPU = 0.8
_MOST_ON_CPU = 4 << 30
"""A CPU is no faster on larger passes, and a container may grant far less than its machine has free."""


class Footprint(NamedTuple):
    """What a forward pass keeps for the backward pass."""

    bytes_a_crop: float
    tensors: int


def footprint(objective: Objective, batch: Batch) -> Footprint:
    """Measured on two crops, in float32. What is counted is not kept, so this itself needs little memory."""
    sample = {name: value[:2] if value.dim() else value for name, value in batch.items()}
    counted = weakref.WeakSet(parameter.untyped_storage() for parameter in objective.parameters())
    sizes = []

    def count(tensor: Tensor) -> None:
        if (storage := tensor.untyped_storage()) not in counted:
            counted.add(storage)
            sizes.append(storage.nbytes())

    with unchanged(objective), torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing):
        objective.losses(sample)
    return Footprint(sum(sizes) / len(next(iter(sample.values()))), len(sizes))


def free_bytes(device: torch.device, processes_here: int) -> float:
    """What one process may take for a pass."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return _SHARE_OF_GPU * torch.cuda.mem_get_info(device)[0]
    return min(psutil.virtual_memory().available / 2 / processes_here, _MOST_ON_CPU)


def crops_that_fit(objective: Objective, kept: Footprint, free: float) -> int:
    """How many crops one pass can hold in `free` bytes. It may be 0."""
    weights = sum(parameter.nbytes for parameter in objective.parameters() if parameter.requires_grad)
    return max(0, int((free - _COPIES_OF_WEIGHTS * weights) / (_PEAK_OVER_KEPT * kept.bytes_a_crop + 1)))
