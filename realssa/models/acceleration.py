"""Running a model as fast as its device allows. The GPU half has never run on a GPU: see `benchmarks/gpu.py`."""

import ctypes
import platform
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from realssa.models.base import Extractor, Outputs
from realssa.models.layers import Injection
from realssa.models.layers.attention import HeadMaps

_REPEATS_BEFORE_CAPTURE = 3
_MOST_GRAPHS = 4  # each keeps its activations on the device
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def accelerate(model: nn.Module, *, bf16: bool = False, compiled: bool = False) -> "Accelerated":
    """A faster way to call `model`, on whatever device it is when called. The weights stay the model's own.

    On a CPU, the process keeps freed memory for the next pass, as faulting it in again can double a pass's time.
    On a GPU, input shapes that recur are replayed as CUDA graphs. `bf16` turns autocast on, if the caller has not.
    `compiled` has `torch.compile` fuse the element-wise layers of `model`, which needs a compiler and minutes.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    if compiled:
        for layer in model.modules():
            if isinstance(layer, Injection | HeadMaps):
                layer.compile(dynamic=True)
    return Accelerated(model, bf16)


class _Method(nn.Module):
    """A method of a model as a module that returns a dictionary of tensors, which is what graph capture takes."""

    def __init__(self, model: nn.Module, name: str) -> None:
        super().__init__()
        self.model, self.name = model, name

    def forward(self, mixture: Tensor, video: Tensor) -> dict[str, Tensor]:
        result = getattr(self.model, self.name)(mixture, video)
        fields = result._asdict() if isinstance(result, Outputs) else {"estimate": result}
        return {name: value for name, value in fields.items() if value is not None}


class Accelerated:
    """Called like the model, or through `outputs` like an `Extractor`."""

    def __init__(self, model: nn.Module, bf16: bool) -> None:
        self.model, self.bf16 = model, bf16
        self.graphs: dict[Any, Callable[..., dict[str, Tensor]] | None] = {}
        self._seen: Counter[Any] = Counter()

    def __call__(self, mixture: Tensor, mouth: Tensor) -> Tensor:
        return self._run("__call__", mixture, mouth)["estimate"]

    def outputs(self, mixture: Tensor, lips: Tensor) -> Outputs:
        return Outputs(**self._run("outputs", mixture, lips))

    def _run(self, name: str, *inputs: Tensor) -> dict[str, Tensor]:
        kind = inputs[0].device.type
        ambient = torch.is_autocast_enabled(kind)
        dtype = torch.get_autocast_dtype(kind) if ambient else torch.bfloat16
        with torch.autocast(kind, dtype, enabled=ambient or self.bf16, cache_enabled=False):
            graph = self._graph(name, inputs) if kind == "cuda" else None
            if graph is None:
                return _Method(self.model, name)(*inputs)
            return {field: value.clone() for field, value in graph(*inputs).items()}  # a replay overwrites them

    def _graph(self, name: str, inputs: tuple[Tensor, ...]) -> Callable[..., dict[str, Tensor]] | None:
        """A user's model may branch in Python, DDP hooks into gradients, and recomputing reads the generator's state.

        So none of these is captured.
        """
        learning = torch.is_grad_enabled()
        if not isinstance(self.model, Extractor) or (learning and torch.distributed.is_initialized()):
            return None
        if learning and any(getattr(layer, "recomputes", False) for layer in self.model.modules()):
            return None
        modes = (learning, self.model.training, torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cuda"))
        key = (name, modes, next(self.model.parameters()).data_ptr(), *((x.shape, x.requires_grad) for x in inputs))
        self._seen[key] += 1
        if self._seen[key] == _REPEATS_BEFORE_CAPTURE and len(self.graphs) < _MOST_GRAPHS:
            self.graphs[key] = _captured(_Method(self.model, name), inputs)
        return self.graphs.get(key)


def _captured(method: _Method, inputs: tuple[Tensor, ...]) -> Any:
    """The method as CUDA graphs, or None if it waits for the GPU anywhere, which a graph cannot."""
    samples = tuple(x.detach().clone().requires_grad_(x.requires_grad) for x in inputs)
    previous = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        method(*samples)
    except RuntimeError:
        return None
    finally:
        torch.cuda.set_sync_debug_mode(previous)
    return torch.cuda.make_graphed_callables(method, samples, allow_unused_input=True)
