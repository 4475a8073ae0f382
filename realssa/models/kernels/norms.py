"""cLN as one compiled pass over a map on a CPU, with its gradient.

With S₁ and S₂ the running sums of x and x² over a bin's n values so far, m = S₁/n, r = (S₂/n − m² + ε)^−½ and
y = γ·r·(x − m) + β.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from realssa.models.kernels.arrays import Floats, in_parallel, is_large, parallel_kernel
from realssa.models.layers import CumulativeNorm, State

_BINS = 8  # neighbouring bins that one thread takes through time together


class ScannedNorm(CumulativeNorm):
    """cLN of a whole clip in one pass."""

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        if state is not None or not self.per_bin or not is_large(x):
            return super().forward(x, state)
        as_map = x.contiguous().view(*x.shape[:2], -1, x.shape[-1])
        return _Scan.apply(as_map, self.weight, self.bias, self.eps).view(x.shape)


@parallel_kernel
def _forward(x: Floats, gain: Floats, bias: Floats, eps: float, y: Floats, moments: Floats) -> None:
    items, frames, bins, channels = x.shape
    strips = (bins + _BINS - 1) // _BINS
    for job in numba.prange(items * strips):
        i, first = np.int64(job) // strips, np.int64(job) % strips * _BINS
        sums = np.zeros((_BINS, 2))
        for t in range(frames):
            for f in range(first, min(first + _BINS, bins)):
                centre = np.float32(sums[f - first, 0] / max(t * channels, 1))  # keeps float32 sums from cancelling
                total, squares = np.float32(0), np.float32(0)
                for c in range(channels):
                    u = x[i, t, f, c] - centre
                    total += u
                    squares += u * u
                sums[f - first, 0] += total + np.float64(centre) * channels
                sums[f - first, 1] += squares + np.float64(centre) * (2.0 * total + np.float64(centre) * channels)
                mean = sums[f - first, 0] / ((t + 1) * channels)
                variance = max(sums[f - first, 1] / ((t + 1) * channels) - mean * mean, 0.0)
                m, r = np.float32(mean), np.float32(1 / np.sqrt(variance + eps))
                moments[i, t, f, 0], moments[i, t, f, 1] = m, r
                for c in range(channels):
                    y[i, t, f, c] = (x[i, t, f, c] - m) * r * gain[c] + bias[c]


@parallel_kernel
def _backward(x: Floats, gain: Floats, moments: Floats, dy: Floats, dx: Floats, totals: Floats) -> None:
    """`totals` is items × strips × (dγ, dβ) × channels."""
    items, frames, bins, channels = x.shape
    strips = totals.shape[1]
    for job in numba.prange(items * strips):
        i, strip = np.int64(job) // strips, np.int64(job) % strips
        first, total = strip * _BINS, totals[i, strip]
        later = np.zeros((_BINS, 2))  # the gradients of S₁ and S₂, summed from the end
        gained = np.empty(channels, np.float32)
        for t in range(frames - 1, -1, -1):
            for f in range(first, min(first + _BINS, bins)):
                m, r = moments[i, t, f, 0], moments[i, t, f, 1]
                plain, weighted = np.float32(0), np.float32(0)
                for c in range(channels):
                    g, z = dy[i, t, f, c], (x[i, t, f, c] - m) * r
                    plain += g * gain[c]
                    weighted += g * gain[c] * z
                    gained[c] = g * z
                d_variance = -0.5 * r * r * weighted / ((t + 1) * channels)
                later[f - first, 0] += -1.0 * r * plain / ((t + 1) * channels) - 2 * m * d_variance
                later[f - first, 1] += 2 * d_variance
                shift = np.float32(later[f - first, 0] + m * later[f - first, 1])
                slope = np.float32(later[f - first, 1])
                for c in range(channels):
                    total[0, c] += gained[c]
                    total[1, c] += dy[i, t, f, c]
                for c in range(channels):
                    dx[i, t, f, c] = dy[i, t, f, c] * gain[c] * r + shift + slope * (x[i, t, f, c] - m)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, gain: Tensor, bias: Tensor, eps: float) -> Tensor:
        y, moments = torch.empty_like(x), x.new_empty(*x.shape[:3], 2)
        in_parallel(_forward, x, gain, bias, eps, y, moments)
        context.save_for_backward(x, gain, moments)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, gain, moments = context.saved_tensors
        dx, totals = torch.empty_like(x), x.new_zeros(len(x), -(-x.shape[2] // _BINS), 2, x.shape[3])
        in_parallel(_backward, x, gain, moments, dy, dx, totals)
        d_gain, d_bias = totals.sum((0, 1))
        return dx, d_gain, d_bias, None
