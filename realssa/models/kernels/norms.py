"""cLN, and the gLN that may come before it, as one compiled pass over a map on the CPU, with its gradient.

gLN amounts to u = a·x + b with an a and b for each item and channel. With S₁ and S₂ the running sums of u and u²
over a bin's n values so far, m = S₁/n, r = (S₂/n − m² + ε)^−½ and y = γ·r·(u − m) + β.
"""

from typing import Any, cast

import numba
import numpy as np
import torch
from torch import Tensor

from realssa.models.kernels.arrays import Floats, in_parallel, is_large, parallel_kernel
from realssa.models.layers import CumulativeNorm, GlobalNorm, GlobalThenCumulativeNorm, State

_BINS = 8  # neighbouring bins that one thread takes through time together


class ScannedNorm(CumulativeNorm):
    """cLN of a whole clip in one pass."""

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return _scanned(x, self) if self.per_bin and state is None and is_large(x) else super().forward(x, state)


class ScannedNorms(GlobalThenCumulativeNorm):
    """gLN and cLN of a whole clip in one pass, after gLN's moments."""

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        if state is not None or not is_large(x):
            return super().forward(x, state)
        first, second = cast(tuple[GlobalNorm, CumulativeNorm], tuple(self))
        return _scanned(x, second, first.weight, first.bias)


def _scanned(x: Tensor, norm: CumulativeNorm, *global_affine: Tensor) -> Tensor:
    as_map = x.contiguous().view(*x.shape[:2], -1, x.shape[-1])
    return _Scan.apply(as_map, norm.weight, norm.bias, norm.eps, *global_affine).view(x.shape)


@parallel_kernel
def _forward(
    x: Floats, a: Floats, b: Floats, gain: Floats, bias: Floats, eps: float, y: Floats, moments: Floats
) -> None:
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
                    u = a[i, c] * x[i, t, f, c] + b[i, c] - centre
                    total += u
                    squares += u * u
                sums[f - first, 0] += total + np.float64(centre) * channels
                sums[f - first, 1] += squares + np.float64(centre) * (2.0 * total + np.float64(centre) * channels)
                mean = sums[f - first, 0] / ((t + 1) * channels)
                variance = max(sums[f - first, 1] / ((t + 1) * channels) - mean * mean, 0.0)
                m, r = np.float32(mean), np.float32(1 / np.sqrt(variance + eps))
                moments[i, t, f, 0], moments[i, t, f, 1] = m, r
                for c in range(channels):
                    y[i, t, f, c] = (a[i, c] * x[i, t, f, c] + b[i, c] - m) * r * gain[c] + bias[c]


@parallel_kernel
def _backward(
    x: Floats, a: Floats, b: Floats, gain: Floats, moments: Floats, dy: Floats, dx: Floats, totals: Floats
) -> None:
    """`totals` is items × strips × (dγ, dβ, da, db) × channels."""
    items, frames, bins, channels = x.shape
    strips = totals.shape[1]
    for job in numba.prange(items * strips):
        i, strip = np.int64(job) // strips, np.int64(job) % strips
        first, total = strip * _BINS, totals[i, strip]
        later = np.zeros((_BINS, 2))  # the gradients of S₁ and S₂, summed from the end
        du = np.empty(channels, np.float32)
        for t in range(frames - 1, -1, -1):
            for f in range(first, min(first + _BINS, bins)):
                m, r = moments[i, t, f, 0], moments[i, t, f, 1]
                plain, weighted = np.float32(0), np.float32(0)
                for c in range(channels):
                    g, z = dy[i, t, f, c], (a[i, c] * x[i, t, f, c] + b[i, c] - m) * r
                    plain += g * gain[c]
                    weighted += g * gain[c] * z
                    du[c] = g * z
                d_variance = -0.5 * r * r * weighted / ((t + 1) * channels)
                later[f - first, 0] += -1.0 * r * plain / ((t + 1) * channels) - 2 * m * d_variance
                later[f - first, 1] += 2 * d_variance
                shift = np.float32(later[f - first, 0] + m * later[f - first, 1])
                slope = np.float32(later[f - first, 1])
                for c in range(channels):
                    total[0, c] += du[c]
                    total[1, c] += dy[i, t, f, c]
                for c in range(channels):
                    du[c] = dy[i, t, f, c] * gain[c] * r + shift + slope * (a[i, c] * x[i, t, f, c] + b[i, c] - m)
                for c in range(channels):
                    total[2, c] += du[c] * x[i, t, f, c]
                    total[3, c] += du[c]
                    dx[i, t, f, c] = du[c] * a[i, c]


class _Scan(torch.autograd.Function):
    """cLN of a contiguous map. With `global_gain`, a gLN with that scale and `global_bias` comes first."""

    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        gain: Tensor,
        bias: Tensor,
        eps: float,
        global_gain: Tensor | None = None,
        global_bias: Tensor | None = None,
    ) -> Tensor:
        mean = scale = None
        if global_gain is None or global_bias is None:
            a, b = x.new_ones(len(x), len(gain)), x.new_zeros(len(x), len(gain))
        else:
            mean = x.flatten(2).mean(2).double().mean(1, keepdim=True)
            power = torch.linalg.vector_norm(x.flatten(2), dim=2).double().square().mean(1, keepdim=True)
            scale = ((power / x[0, 0].numel() - mean**2).clamp(min=0) + eps).rsqrt()
            a, b = (global_gain * scale).float(), (global_bias - global_gain * scale * mean).float()
        y, moments = torch.empty_like(x), x.new_empty(*x.shape[:3], 2)
        in_parallel(_forward, x, a, b, gain, bias, eps, y, moments)
        context.save_for_backward(x, a, b, gain, moments, global_gain, mean, scale)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, a, b, gain, moments, global_gain, mean, scale = context.saved_tensors
        dx, totals = torch.empty_like(x), x.new_zeros(len(x), -(-x.shape[2] // _BINS), 4, x.shape[3])
        in_parallel(_backward, x, a, b, gain, moments, dy.contiguous(), dx, totals)
        d_gain, d_bias, da, db = totals.double().sum(1).unbind(1)
        gradients = (dx, d_gain.sum(0).float(), d_bias.sum(0).float(), None)
        if global_gain is None:
            return gradients
        d_global_gain = (da - mean * db) * scale
        slopes = -(scale**2) * (global_gain * d_global_gain).sum(1, keepdim=True) / x[0].numel()
        shifts = -scale * (global_gain * db).sum(1, keepdim=True) / x[0].numel() - slopes * mean
        for item, (slope, shift) in enumerate(zip(slopes, shifts, strict=True)):
            dx[item].add_(x[item], alpha=slope.item()).add_(shift.item())
        return *gradients, d_global_gain.sum(0).float(), db.sum(0).float()
