"""How many crops one pass through the model can hold."""

import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from torch import Tensor

from realssa.training.objective import Batch, Objective
from realssa.training.step import unchanged

_MEASURED_CROPS = 2  # a batch norm may refuse one
_PEAK_OVER_KEPT = 1.1
_COPIES_OF_WEIGHTS = 6  # their gradient, two moments, and what the check of a speed-up holds
_SHARE_OF_GPU = 0.8
_OWN_GROUP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MOST_ON_CPU = 8 << 30  # larger passes gain little there


def kept_bytes(objective: Objective, batch: Batch) -> list[float]:
    """The size, for one crop, of each tensor that a pass keeps for its backward pass. Measuring keeps none of them."""
    sample = {name: value[:_MEASURED_CROPS] if value.dim() else value for name, value in batch.items()}
    crops = len(next(iter(sample.values())))
    sample = {name: value.clone() for name, value in sample.items()}  # a slice has the whole batch's storage
    counted = weakref.WeakSet(parameter.untyped_storage() for parameter in objective.parameters())
    sizes = []

    def count(tensor: Tensor) -> None:
        if (storage := tensor.untyped_storage()) not in counted:
            counted.add(storage)
            sizes.append(storage.nbytes() / crops)

    with unchanged(objective), torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing):
        objective.losses(sample)
    return sizes


def free_bytes(device: torch.device, processes_here: int) -> float:
    """What one process may take for a pass."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return _SHARE_OF_GPU * torch.cuda.mem_get_info(device)[0]
    available = min([psutil.virtual_memory().available, *_group_limits()])
    return min(available / 2 / processes_here, _MOST_ON_CPU)


def _group_limits() -> Iterator[float]:
    """What a container or a Slurm job grants, which may be far less than its machine has free."""
    with suppress(OSError):
        group = Path(_OWN_GROUP.read_text().rpartition(":")[2].strip().lstrip("/"))
        for limit in filter(Path.exists, (_GROUPS / each / "memory.max" for each in (group, *group.parents))):
            yield float(limit.read_text().replace("max", "inf"))


def crops_that_fit(objective: Objective, batch: Batch, processes_here: int) -> int:
    """How many crops like those of `batch` one float32 pass can hold. It may be 0."""
    weights = sum(parameter.nbytes for parameter in objective.parameters() if parameter.requires_grad)
    free = free_bytes(batch["epoch"].device, processes_here) - _COPIES_OF_WEIGHTS * weights
    return max(0, int(free / (_PEAK_OVER_KEPT * sum(kept_bytes(objective, batch)) + 1)))
