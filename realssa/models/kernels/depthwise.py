"""Depthwise convolutions for training on a CPU, where oneDNN has no fast gradient of wide or dilated filters."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from realssa.models.kernels.arrays import Floats, in_parallel, is_large, kernel, parallel_kernel
from realssa.models.layers import Depthwise

_FRAMES = 16  # that one thread takes together


class TrainingDepthwise(Depthwise):
    """Takes the gradient of filters five bins wide in one pass, and a dilated sequence as interleaved ones."""

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        if torch.is_grad_enabled() and is_large(x) and not any(self.extra_padding):
            if self.dilation == 1 and filters.shape[3] == 5:
                return _FiveBinsWide.apply(x, filters, self.bias, self.stride, self.padding)
            if self.dilation > 1 and self.stride == x.shape[2] == filters.shape[3] == 1:
                return self._interleaved(x, filters)
        return super().convolve(x, filters)

    def _interleaved(self, x: Tensor, filters: Tensor) -> Tensor:
        padding = self.padding[0]
        frames = x.shape[1] + 2 * padding
        if padding or frames % self.dilation:
            x = functional.pad(x, (0, 0, 0, 0, padding, padding + -frames % self.dilation))
        image = x.reshape(len(x), -1, self.dilation, x.shape[3]).permute(0, 3, 1, 2)
        y = functional.conv2d(image, filters, self.bias, groups=self.groups).permute(0, 2, 3, 1)
        return y.flatten(1, 2)[:, : frames - self.reach, None]


class _FiveBinsWide(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, filters: Tensor, bias: Tensor | None, stride: int, padding: tuple[int, int]
    ) -> Tensor:
        context.save_for_backward(x, filters)
        context.geometry = stride, padding
        y = functional.conv2d(x.permute(0, 3, 1, 2), filters, bias, stride, padding, groups=len(filters))
        return y.permute(0, 2, 3, 1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, filters), (stride, padding), dy = context.saved_tensors, context.geometry, dy.contiguous()
        channels, _, taps, _ = filters.shape
        geometry = ([stride, stride], padding, [1, 1], False, [0, 0], channels)
        images = dy.permute(0, 3, 1, 2), x.permute(0, 3, 1, 2)
        dx, _, _ = torch.ops.aten.convolution_backward(*images, filters, None, *geometry, [True, False, False])
        totals = x.new_zeros(len(x), -(-dy.shape[1] // _FRAMES), taps, 5, channels)
        in_parallel(_filter_gradient, x, dy, stride, padding[0], totals)
        d_bias = dy.sum((0, 1, 2)) if context.needs_input_grad[2] else None
        return dx.permute(0, 2, 3, 1), totals.sum((0, 1)).permute(2, 0, 1)[:, None], d_bias, None, None


@parallel_kernel
def _filter_gradient(x: Floats, dy: Floats, stride: int, padding: int, totals: Floats) -> None:
    """`totals` is items × runs of frames × taps in time × 5 × channels."""
    items, runs, taps, _, channels = totals.shape
    for job in numba.prange(items * runs):
        item, run = np.int64(job) // runs, np.int64(job) % runs
        first, last = run * _FRAMES, min((run + 1) * _FRAMES, dy.shape[1]) - 1
        padded = np.zeros((x.shape[2] + 4, channels), np.float32)
        for u in range(max(first * stride - padding, 0), min(last * stride - padding + taps, x.shape[1])):
            for f in range(x.shape[2]):
                for c in range(channels):
                    padded[f + 2, c] = x[item, u, f, c]
            for t in range(first, last + 1):
                tap = u + padding - t * stride
                if 0 <= tap < taps:
                    _add_row(padded, dy[item, t], stride, totals[item, run, tap])


@kernel
def _add_row(x: Floats, dy: Floats, stride: int, total: Floats) -> None:
    """total[tap] += Σ x[f · stride + tap] ⊙ dy[f], eight bins at a time, so that each total is seldom stored."""
    bins, step, eight = np.uint64(len(dy)), np.uint64(stride), np.uint64(8)
    whole = bins - bins % eight
    for f in range(np.uint64(0), whole, eight):
        for tap in range(np.uint64(5)):
            for c in range(dy.shape[1]):
                value = total[tap, c]
                for k in range(eight):
                    value += x[(f + k) * step + tap, c] * dy[f + k, c]
                total[tap, c] = value
    for f in range(whole, bins):
        for tap in range(np.uint64(5)):
            for c in range(dy.shape[1]):
                total[tap, c] += x[f * step + tap, c] * dy[f, c]
