"""Dolphin's separator: an encoder and a decoder over four levels, joined by top-down attention."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from realssa.models.dolphin.attention import FURTHEST, SelfAttention
from realssa.models.dolphin.blocks import FeedForward, GlobalLocalBlock, attention_window
from realssa.models.dolphin.heat import TopDownAttention, clip_norm
from realssa.models.dolphin.settings import HEADS, LEVELS, DolphinSettings
from realssa.models.layers import Chain, Depthwise, Downsample, Recomputed, State, Upsample


class Stage(nn.ModuleList):
    """The blocks of one level, in a row."""

    def forward(self, x: Tensor, positions: Tensor, state: State | None) -> Tensor:
        for block in self:
            x = block(x, positions, state)
        return x


class DolphinSeparator(nn.Module):
    """Level q has one step for every 2^q frames. Unless causal, the input's length is a multiple of 16."""

    def __init__(self, settings: DolphinSettings) -> None:
        super().__init__()
        channels, causal, levels = settings.channels, settings.causal, range(LEVELS)
        norm = clip_norm(causal)
        self.positions = nn.Parameter(torch.randn(2 * FURTHEST, channels // HEADS))
        self.encoder, self.decoder = (
            nn.ModuleList(
                Stage(Recomputed(GlobalLocalBlock(settings, level)) for _ in range(blocks)) for level in levels
            )
            for blocks in (settings.encoder_blocks, settings.decoder_blocks)
        )
        self.down = nn.ModuleList(
            Chain(Depthwise(channels, 5, stride=2, causal=causal), clip_norm(causal, 1e-5)(channels), nn.GELU())
            for _ in levels
        )
        self.pools = nn.ModuleList(Downsample(factor, causal=causal) for factor in (4, 2))
        self.repeat = Upsample(2, causal=causal)
        self.context = SelfAttention(channels, attention_window(settings, LEVELS - 1), settings.dropout)
        self.after_context = FeedForward(settings)
        self.lateral = nn.ModuleList(
            Recomputed(TopDownAttention(channels, norm, 2 ** (LEVELS - 1 - level), causal)) for level in levels
        )
        self.descending = nn.ModuleList(Recomputed(TopDownAttention(channels, norm, 2, causal)) for _ in levels)

    def forward(self, x: Tensor, enter: Callable[[int, Tensor], Tensor], state: State | None = None) -> list[Tensor]:
        """The decoder's output at each level, finest first. `enter(level, x)` may change each encoder level's input."""
        inputs, skips = [], []
        for level in range(LEVELS):
            inputs.append(enter(level, x))
            skips.append(self.encoder[level](inputs[-1], self.positions, state))
            x = self.down[level](skips[-1], state)
        top = inputs[-1]
        pooled = (pool(each, top, state) for pool, each in zip(self.pools, inputs[1:-1], strict=True))
        summary = sum(pooled, top + self.repeat(x, top, state))
        context = self.after_context(self.context(summary, None, state), state)
        outputs: list[Tensor] = []
        for level in reversed(range(LEVELS)):
            x = self.descending[level](self.lateral[level](skips.pop(), context, state), x, state)
            x = self.decoder[level](x, self.positions, state)
            outputs.insert(0, x)
        return outputs
