"""Multiply-accumulates, counted on the operators that a pass really runs.

PyTorch's counter knows convolutions, matrix products and the GPU attention kernels. Added here are fused recurrent
layers, the CPU attention kernel and Fourier transforms. Norms, activations and other element-wise work are not counted.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

aten = torch.ops.aten
Shape = Sequence[int]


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


def count_macs(run: Callable[[], object]) -> int:
    """The multiply-accumulates of calling `run`. Masked attention counts as dense."""
    counter = FlopCounterMode(display=False, custom_mapping={op: _in_flops(each) for op, each in _FORMULAS.items()})
    fused_transformers = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # that path is one opaque operator
    try:
        with torch.no_grad(), counter:
            run()
    finally:
        torch.backends.mha.set_fastpath_enabled(fused_transformers)
    return counter.get_total_flops() // 2
