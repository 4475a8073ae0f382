"""The global-local attention block and its three kinds of layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.dolphin.attention import INITIAL_GAIN, SelfAttention
from realssa.models.dolphin.heat import WIDE_KERNEL, HeatFilter, clip_norm
from realssa.models.dolphin.settings import LEVELS, DolphinSettings
from realssa.models.layers import (
    Chain,
    Depthwise,
    Downsample,
    LayerNorm,
    State,
    Stateful,
    Upsample,
    frames_to_skip,
)
from realssa.units import SAMPLE_RATE

HOP = 4


def attention_window(settings: DolphinSettings, level: int) -> int | None:
    """The steps of `level` that causal attention sees, or None for the whole clip."""
    return round(settings.window_s * SAMPLE_RATE / (HOP * 2**level)) if settings.causal else None


class FeedForward(Stateful):
    """x + a gated convolutional MLP of x."""

    def __init__(self, settings: DolphinSettings) -> None:
        super().__init__()
        channels = settings.channels
        self.norm = LayerNorm(channels)
        self.expand = nn.Linear(channels, 3 * channels)
        self.smooth = Depthwise(3 * channels, 3, causal=settings.causal)
        self.contract = nn.Linear(3 * channels // 2, channels)
        self.dropout = nn.Dropout(settings.dropout)
        self.gain = nn.Parameter(torch.full((channels,), INITIAL_GAIN))

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        gated = functional.glu(self.smooth(self.expand(self.norm(x)), state))
        return torch.addcmul(x, self.dropout(self.contract(self.dropout(gated))), self.gain)


class CoarseAttention(Stateful):
    """CSA: x + a gate times attention over x pooled to 250 steps a second."""

    def __init__(self, settings: DolphinSettings, level: int) -> None:
        super().__init__()
        self.factor = 2 ** (LEVELS - level)
        self.pool = Downsample(self.factor, causal=settings.causal)
        self.attention = SelfAttention(settings.channels, attention_window(settings, LEVELS), settings.dropout)
        self.upsample = Upsample(self.factor, causal=settings.causal)
        self.norm = LayerNorm(settings.channels)
        self.gate = nn.Linear(settings.channels, settings.channels)

    def forward(self, x: Tensor, positions: Tensor, state: State | None = None) -> Tensor:
        first = frames_to_skip(x.shape[1], self.factor, self.recall(state))
        attended = self.attention(self.pool(x, x[:, first :: self.factor], state), positions, state)
        return torch.addcmul(x, self.gate(self.norm(x)).sigmoid_(), self.upsample(attended, x, state))


class HeatAttention(Stateful):
    """HDA: x + a heat filter and a wide convolution of x."""

    def __init__(self, settings: DolphinSettings) -> None:
        super().__init__()
        channels, causal = settings.channels, settings.causal
        norm = clip_norm(causal, eps=1e-5)
        self.branch = Chain(
            HeatFilter(channels, causal, settings.local_filter),
            norm(channels),
            Depthwise(channels, WIDE_KERNEL, causal=causal),
            nn.GELU(),
            Depthwise(channels, 3, causal=causal),
            nn.Dropout(settings.dropout),
            norm(channels),
        )
        self.gain = nn.Parameter(torch.full((channels,), INITIAL_GAIN))

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return torch.addcmul(x, self.branch(x, state), self.gain)


class GlobalLocalBlock(nn.Module):
    """Coarse attention, then heat attention, each followed by a feed-forward layer. Either half can be left out."""

    def __init__(self, settings: DolphinSettings, level: int) -> None:
        super().__init__()
        self.coarse = CoarseAttention(settings, level) if settings.global_attention else None
        self.after_coarse = FeedForward(settings) if settings.global_attention else Chain()
        self.local = Chain(HeatAttention(settings), FeedForward(settings)) if settings.local_attention else Chain()

    def forward(self, x: Tensor, positions: Tensor, state: State | None = None) -> Tensor:
        if self.coarse is not None:
            x = self.coarse(x, positions, state)
        return self.local(self.after_coarse(x, state), state)
