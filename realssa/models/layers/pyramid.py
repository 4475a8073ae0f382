"""Pyramids of ever coarser maps, and the gated injection that carries a coarse level into a finer one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from realssa.models.layers.chunk_kernels import inject, suits_chunk_kernels
from realssa.models.layers.convolution import depthwise
from realssa.models.layers.norms import Norm
from realssa.models.layers.resampling import Pool, Upsample
from realssa.models.layers.state import Chain, State, Stateful

Kernel = int | tuple[int, int]


class Injection(Stateful):
    """φ₁(fine) ⊙ ↑σ(φ₂(coarse)) + ↑φ₃(coarse), where each φ is a depthwise convolution and a norm.

    `factor` is how many times coarser in time the second input is.
    """

    def __init__(self, channels: int, kernel: Kernel, norm: Norm, factor: int, *, causal: bool = True) -> None:
        super().__init__()
        self.local, self.gate, self.shift = (
            Chain(depthwise(channels, kernel, bias=False, causal=causal), norm(channels)) for _ in range(3)
        )
        self.upsample = Upsample(factor, causal=causal)

    def forward(self, fine: Tensor, coarse: Tensor, state: State | None = None) -> Tensor:
        local, gate, shift = self.local(fine, state), self.gate(coarse, state).sigmoid(), self.shift(coarse, state)
        if state is not None and fine.dim() == 4 and suits_chunk_kernels(local):
            gate, frames = self.upsample.sources(gate, fine.shape[1], state)
            return inject(local, gate, self.upsample.sources(shift, fine.shape[1], state)[0], frames)
        gate, shift = self.upsample(gate, fine, state), self.upsample(shift, fine, state)
        return torch.addcmul(shift, local, gate)


class Pyramid(Stateful):
    """Levels S₀, S₁, …, one per kernel: a depthwise convolution and a norm, with stride 2 after the first."""

    def __init__(self, channels: int, kernels: Sequence[Kernel], norm: Norm, *, causal: bool = True) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            Chain(depthwise(channels, kernel, stride=2 if level else 1, causal=causal), norm(channels))
            for level, kernel in enumerate(kernels)
        )

    def forward(self, x: Tensor, state: State | None = None) -> list[Tensor]:
        return [x := level(x, state) for level in self.levels]


class TopDown(Stateful):
    """The block of TDANet: a pyramid, `core` on the sum of its pooled levels, then injections from coarse to fine.

    With `skips`, each descending injection is followed by adding that level of the pyramid.
    """

    def __init__(
        self, channels: int, kernel: Kernel, depth: int, norm: Norm, core: Stateful, *, skips: bool, causal: bool = True
    ) -> None:
        super().__init__()
        factors = [2**level for level in reversed(range(depth))]
        self.pyramid = Pyramid(channels, [kernel] * depth, norm, causal=causal)
        self.pools = nn.ModuleList(Pool(factor, causal=causal) for factor in factors[:-1])
        self.core, self.skips = core, skips
        self.lateral = nn.ModuleList(Injection(channels, kernel, norm, factor, causal=causal) for factor in factors)
        self.descending = nn.ModuleList(Injection(channels, kernel, norm, 2, causal=causal) for _ in factors[1:])

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        *finer, top = self.pyramid(x, state)
        summary = sum((pool(level, top, state) for pool, level in zip(self.pools, finer, strict=True)), top)
        guide = self.core(summary, state)
        y = self.lateral[-1](top, guide, state)
        for index, level in reversed(list(enumerate(finer))):
            y = self.descending[index](self.lateral[index](level, guide, state), y, state)
            y = y + level if self.skips else y
        return y
