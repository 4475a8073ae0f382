"""Three meters for a call: its multiply-accumulates, its peak memory and its time."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode
from torch.utils.module_tracker import ModuleTracker

aten = torch.ops.aten
type Shape = Sequence[int]


def _onednn_recurrence(steps: Shape, input_weight: Shape, hidden_weight: Shape, *_: Any, **__: Any) -> int:
    return math.prod(steps[:-1]) * (math.prod(input_weight) + math.prod(hidden_weight))


def _gpu_recurrence(steps: Shape, weights: Sequence[Shape], *_: Any, **__: Any) -> int:
    return math.prod(steps[:-1]) * sum(math.prod(weight) for weight in weights if len(weight) == 2)


def _attention(query: Shape, key: Shape, value: Shape, *_: Any, **__: Any) -> int:
    return math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _real_transform(signal: Shape, axes: Sequence[int], *_: Any, **__: Any) -> int:
    """n log₂ n for n real samples, the multiplications of a radix-2 transform."""
    return round(math.prod(signal) * sum(math.log2(signal[axis]) for axis in axes))


def _inverse_real_transform(spectrum: Shape, axes: Sequence[int], *_: Any, out_shape: Shape) -> int:
    return _real_transform(out_shape, axes)


def _complex_transform(signal: Shape, axes: Sequence[int], *_: Any, **__: Any) -> int:
    return 2 * _real_transform(signal, axes)


def _matrix_vector(matrix: Shape, *_: Any, **__: Any) -> int:
    return math.prod(matrix)


_FORMULAS: dict[Any, Callable[..., int]] = {
    aten.mkldnn_rnn_layer: _onednn_recurrence,
    aten._cudnn_rnn: _gpu_recurrence,
    aten.miopen_rnn: _gpu_recurrence,
    aten._scaled_dot_product_flash_attention_for_cpu: _attention,
    aten._fft_r2c: _real_transform,
    aten._fft_c2r: _inverse_real_transform,
    aten._fft_c2c: _complex_transform,
    aten.mv: _matrix_vector,
    aten.dot: _matrix_vector,
}


def _in_flops(formula: Callable[..., int]) -> Callable[..., int]:
    return lambda *shapes, **named: 2 * formula(*shapes, **named)


class _TotalsOnly(ModuleTracker):
    """Sets no hooks on layers. Without gradients, those fail on a layer that is handed a view of a parameter."""

    def __enter__(self) -> "_TotalsOnly":
        return self

    def __exit__(self, *_: object) -> None:
        pass


def count_macs(run: Callable[[], object]) -> int:
    """The multiply-accumulates of calling `run`, counted on the operators that it really runs.

    PyTorch's counter knows convolutions, matrix products and the GPU attention kernels. Added here are fused recurrent
    layers, the CPU attention kernel and Fourier transforms. Masked attention counts as dense. Norms, activations and
    other element-wise work are not counted.
    """
    counter = FlopCounterMode(display=False, custom_mapping={op: _in_flops(each) for op, each in _FORMULAS.items()})
    counter.mod_tracker = _TotalsOnly()
    fused_transformers = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # that path is one opaque operator
    try:
        with torch.no_grad(), counter:
            run()
    finally:
        torch.backends.mha.set_fastpath_enabled(fused_transformers)
    return counter.get_total_flops() // 2


def peak_bytes(run: Callable[[], object], device: torch.device) -> int:
    """The most memory that calling `run` holds at once on `device`, by the allocator's own records."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True) as trace:
        run()
    changes = [event for event in trace.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in changes), initial=0))


class Stopwatch:
    """Collects the durations of calls that all do the same amount of work."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds: list[float] = []

    def time[Result](self, run: Callable[[], Result]) -> Result:
        """Call `run`, and keep its duration."""
        self._wait()
        start = time.perf_counter()
        result = run()
        self._wait()
        self.seconds.append(time.perf_counter() - start)
        return result

    def median_ms(self, run: Callable[[], object], budget_s: float) -> float:
        """Call `run` until there are two calls and `budget_s` in all. The first, which warms up, is left out."""
        while len(self.seconds) < 2 or sum(self.seconds[1:]) < budget_s:
            self.time(run)
        return 1000 * statistics.median(self.seconds[1:])

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
