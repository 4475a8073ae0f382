"""Norms of channels-last sequences and maps. Each has a scale and a shift per channel unless it says otherwise."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers.cpu import takes_fast_route
from realssa.models.layers.norm_scan import CumulativeScan
from realssa.models.layers.state import Chain, State, Stateful

_MOST_FUSED_POSITIONS = 2**16  # the fused gLN keeps running sums in float32, which drift over more


class _Affine(Stateful):
    def __init__(self, shape: tuple[int, ...], eps: float) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(shape))
        self.bias = nn.Parameter(torch.zeros(shape))


class LayerNorm(_Affine):
    """LN: over the channels of one position. With `bins`, LN_cf: over a frame, with a scale per bin and channel."""

    def __init__(self, channels: int, bins: int | None = None, eps: float = 1e-5) -> None:
        super().__init__((channels,) if bins is None else (bins, channels), eps)
        self.shape = tuple(self.weight.shape)

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return functional.layer_norm(x, self.shape, self.weight, self.bias, self.eps)


class GlobalNorm(_Affine):
    """gLN: over all channels, times and bins of an item."""

    streams = False

    def __init__(self, channels: int, eps: float = 1e-8) -> None:
        super().__init__((channels,), eps)

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        self.recall(state)
        if takes_fast_route(x) and x[0].numel() <= _MOST_FUSED_POSITIONS * x.shape[-1]:
            image = x.reshape(len(x), -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
            return functional.group_norm(image, 1, self.weight, self.bias, self.eps).permute(0, 2, 3, 1).view(x.shape)
        return torch.addcmul(self.bias, functional.layer_norm(x, x.shape[1:], eps=self.eps), self.weight)


class CumulativeNorm(_Affine):
    """cLN: over all channels and the times so far; each bin apart, or all together. The sums are in float64."""

    def __init__(self, channels: int, eps: float = 1e-8, per_bin: bool = True) -> None:
        super().__init__((channels,), eps)
        self.per_bin = per_bin

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        memory = self.recall(state)
        if x.shape[1] == 0:
            return x
        if state is None and self.per_bin and takes_fast_route(x):
            return self.scan(x)
        x = x.to(self.weight.dtype)
        axes = [-1] if self.per_bin else list(range(2, x.dim()))
        mean = x.mean(axes, keepdim=True)
        variance = (x - mean).square().mean(axes, keepdim=True).double()
        mean = mean.double()
        sums = torch.stack([torch.ones_like(mean), mean, variance + mean * mean]).cumsum(2)
        if "sums" in memory:
            sums = sums + memory["sums"]
        memory["sums"] = sums[:, :, -1:]
        mean = sums[1] / sums[0]
        scale = ((sums[2] / sums[0] - mean * mean).clamp(min=0) + self.eps).rsqrt()
        return torch.addcmul(self.bias, (x - mean.to(x.dtype)) * scale.to(x.dtype), self.weight)

    def scan(self, x: Tensor, *global_affine: Tensor) -> Tensor:
        as_map = x.contiguous().view(*x.shape[:2], -1, x.shape[-1])
        return CumulativeScan.apply(as_map, self.weight, self.bias, self.eps, *global_affine).view(x.shape)


class GlobalThenCumulativeNorm(Chain):
    """gLN and then cLN, each with its own scale and shift: the norm of the released Falcon, RTFSNet and Swift-Net."""

    def __init__(self, channels: int) -> None:
        super().__init__(GlobalNorm(channels), CumulativeNorm(channels))

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        first, second = cast(tuple[GlobalNorm, CumulativeNorm], tuple(self))
        if state is None and takes_fast_route(x):
            return second.scan(x, first.weight, first.bias)
        return super().forward(x, state)


class BatchNorm(Stateful):
    """BN: batch statistics in training, running ones afterwards."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(channels)

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        rows, norm = x.flatten(0, -2), self.norm
        if self.training and len(rows) == 1:  # one value has no variance
            return functional.batch_norm(rows, norm.running_mean, norm.running_var, norm.weight, norm.bias).view(
                x.shape
            )
        return norm(rows).view(x.shape) if x.shape[1] else x


Norm = Callable[[int], nn.Module]
"""Makes a norm for a number of channels."""
