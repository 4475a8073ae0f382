"""The parts of TDANet: pyramids of ever coarser maps, injections from coarse to fine, and a feed-forward branch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers.convolution import Depthwise, Gain
from realssa.models.layers.norms import Norm
from realssa.models.layers.resampling import Downsample, Upsample
from realssa.models.layers.state import Chain, State, Stateful

Kernel = int | tuple[int, int]
DROPOUT = 0.1


class Injection(Stateful):
    """φ₁(fine) ⊙ ↑σ(φ₂(coarse)) + ↑φ₃(coarse), where each φ is a depthwise convolution and a norm.

    `factor` is how many times coarser in time the second input is.
    """

    def __init__(self, channels: int, kernel: Kernel, norm: Norm, factor: int, *, causal: bool = True) -> None:
        super().__init__()

        def branch() -> Chain:
            convolution = Gain(channels) if kernel == 1 else Depthwise(channels, kernel, bias=False, causal=causal)
            return Chain(convolution, norm(channels))

        self.local, self.gate, self.shift = branch(), branch(), branch()
        self.upsample = Upsample(factor, causal=causal)

    def forward(self, fine: Tensor, coarse: Tensor, state: State | None = None) -> Tensor:
        local, gate, shift = self.local(fine, state), self.gate(coarse, state).sigmoid(), self.shift(coarse, state)
        return self.combine(local, gate, shift, state)

    def combine(self, local: Tensor, gate: Tensor, shift: Tensor, state: State | None) -> Tensor:
        """local ⊙ ↑gate + ↑shift."""
        gate, shift = self.upsample(gate, local, state), self.upsample(shift, local, state)
        return torch.addcmul(shift, local, gate)


class Pyramid(Stateful):
    """Levels S₀, S₁, …, one per kernel: a depthwise convolution and a norm, with stride 2 after the first."""

    def __init__(self, channels: int, kernels: Sequence[Kernel], norm: Norm, *, causal: bool = True) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            Chain(Depthwise(channels, kernel, stride=2 if level else 1, causal=causal), norm(channels))
            for level, kernel in enumerate(kernels)
        )

    def forward(self, x: Tensor, state: State | None = None) -> list[Tensor]:
        levels = []
        for level in self.levels:
            x = level(x, state)
            levels.append(x)
        return levels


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
        self.pools = nn.ModuleList(Downsample(factor, causal=causal) for factor in factors[:-1])
        self.core, self.skips = core, skips
        self.lateral = nn.ModuleList(Injection(channels, kernel, norm, factor, causal=causal) for factor in factors)
        self.descending = nn.ModuleList(Injection(channels, kernel, norm, 2, causal=causal) for _ in factors[1:])

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        *finer, top = self.pyramid(x, state)
        pooled = [pool(level, top, state) for pool, level in zip(self.pools, finer, strict=True)]
        guide = self.core(sum(pooled, top), state)
        y = self.lateral[-1](top, guide, state)
        for index, level in reversed(list(enumerate(finer))):
            y = self.descending[index](self.lateral[index](level, guide, state), y, state)
            y = y + level if self.skips else y
        return y


class DropItems(nn.Dropout):
    """Stochastic depth: in training, zeroes whole items of a batch and scales the others up."""

    def forward(self, x: Tensor) -> Tensor:
        return x * functional.dropout(x.new_ones(len(x), *[1] * (x.dim() - 1)), self.p) if self.training else x


class ConvFFN(Chain):
    """Linear → norm → depthwise convolution → ReLU → linear → norm, with no residual."""

    def __init__(
        self, width: int, hidden: int, kernel: int, norm: Norm, *, causal: bool, dropout: type[nn.Dropout] = nn.Dropout
    ) -> None:
        super().__init__(
            nn.Linear(width, hidden, bias=False),
            norm(hidden),
            Depthwise(hidden, kernel, causal=causal),
            nn.ReLU(),
            dropout(DROPOUT),
            nn.Linear(hidden, width, bias=False),
            norm(width),
            dropout(DROPOUT),
        )
