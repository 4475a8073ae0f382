"""Peak memory of a pass, from the allocator's own records, so that the rest of the process does not show in it."""

import itertools
import os
from collections.abc import Callable, Iterable

import torch
from torch import Tensor


def tensor_bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def peak_bytes(run: Callable[[], object], device: torch.device) -> int:
    """The most memory that calling `run` holds at once on `device`, beyond what was held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the tracer announces itself on standard error
    with torch.autograd.profiler.profile(profile_memory=True) as trace:
        run()
    changes = [event for event in trace.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in changes), initial=0))
