"""Norms of channels-last sequences and maps. Each has a scale and a shift per channel unless it says otherwise.

A result has the type of its input, so that under autocast maps stay in 16 bits between layers.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers.state import Chain, State, Stateful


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
        return functional.layer_norm(x, self.shape, self.weight, self.bias, self.eps).to(x.dtype)


class GlobalNorm(_Affine):
    """gLN: over all channels, times and bins of an item."""

    streams = False

    def __init__(self, channels: int, eps: float = 1e-8) -> None:
        super().__init__((channels,), eps)

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        self.recall(state)
        return torch.addcmul(self.bias, functional.layer_norm(x, x.shape[1:], eps=self.eps), self.weight).to(x.dtype)


class CumulativeNorm(_Affine):
    """cLN: over all channels and the times so far; each bin apart, or all together. The sums are in float64."""

    def __init__(self, channels: int, eps: float = 1e-8, per_bin: bool = True) -> None:
        super().__init__((channels,), eps)
        self.per_bin = per_bin

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        memory = self.recall(state)
        if x.shape[1] == 0:
            return x
        exact = x.to(self.weight.dtype)
        axes = [-1] if self.per_bin else list(range(2, x.dim()))
        frame_mean = exact.mean(axes, keepdim=True)
        frame_variance = (exact - frame_mean).square().mean(axes, keepdim=True).double()
        frame_mean = frame_mean.double()
        sums = torch.stack([torch.ones_like(frame_mean), frame_mean, frame_variance + frame_mean.square()]).cumsum(2)
        if "sums" in memory:
            sums = sums + memory["sums"]
        memory["sums"] = sums[:, :, -1:]
        count, total, squares = sums.unbind()
        mean = total / count
        scale = ((squares / count - mean.square()).clamp(min=0) + self.eps).rsqrt()
        normed = (exact - mean.to(exact.dtype)) * scale.to(exact.dtype)
        return torch.addcmul(self.bias, normed, self.weight).to(x.dtype)


class GlobalThenCumulativeNorm(Chain):
    """gLN and then cLN, each with its own scale and shift: the norm of the released Falcon, RTFSNet and Swift-Net."""

    def __init__(self, channels: int) -> None:
        super().__init__(GlobalNorm(channels), CumulativeNorm(channels))


class BatchNorm(Stateful):
    """BN: batch statistics in training, running ones afterwards."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(channels)

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        rows, norm = x.flatten(0, -2), self.norm
        if self.training and len(rows) == 1:  # one value has no variance
            return functional.batch_norm(rows, norm.running_mean, norm.running_var, norm.weight, norm.bias).view_as(x)
        return norm(rows).view(x.shape) if x.shape[1] else x


Norm = Callable[[int], nn.Module]
"""Makes a norm for a number of channels."""
