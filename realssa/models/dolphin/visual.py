"""Dolphin's visual adapter and audio-visual fusion. AV-TDANet uses both as they are."""

import torch
from torch import Tensor, nn

from realssa.models.dolphin.heat import TopDownAttention, clip_norm
from realssa.models.layers import (
    BatchNorm,
    Chain,
    Conv,
    ConvFFN,
    Downsample,
    Filterbank,
    Pyramid,
    Scale,
    State,
    Stateful,
    ToAudioRate,
    with_past,
)

VIDEO_CHANNELS = 64
_SOFTMAX_FRAMES = 50


class VisualAdapter(Stateful):
    """Lip features, batch × frames × `lip_width` → batch × frames × 64, through a pyramid of three levels.

    As released, the middle level is guided by the finer one. The causal form takes the coarser one.
    """

    def __init__(self, lip_width: int, *, causal: bool = False) -> None:
        super().__init__()
        width, self.causal = VIDEO_CHANNELS, causal
        self.entry = Chain(Conv(lip_width, width, 3, causal=causal), BatchNorm(width), nn.PReLU())
        self.project = Chain(nn.Linear(width, width), BatchNorm(width), nn.PReLU())
        self.pyramid = Pyramid(width, [5, 5, 5], BatchNorm, causal=causal)
        self.pools = nn.ModuleList(Downsample(factor, causal=causal) for factor in (4, 2))
        self.core = ConvFFN(width, width, 5, clip_norm(causal), causal=causal)
        factors = (4, 2, 1) if causal else (4, 2)
        self.lateral = nn.ModuleList(TopDownAttention(width, BatchNorm, factor, causal) for factor in factors)
        self.descending = nn.ModuleList(TopDownAttention(width, BatchNorm, 2, causal) for _ in range(2))
        self.exit = nn.Linear(width, width)

    def forward(self, lips: Tensor, state: State | None = None) -> Tensor:
        x = self.entry(lips, state)
        levels = self.pyramid(self.project(x, state), state)
        pooled = (pool(level, levels[2], state) for pool, level in zip(self.pools, levels, strict=False))
        guide = self.core(sum(pooled, levels[2]), state)
        guided = [lateral(level, guide, state) for lateral, level in zip(self.lateral, levels, strict=False)]
        middle = self.descending[1](guided[1], guided[2 if self.causal else 0], state)
        return x + self.exit(self.descending[0](guided[0], middle, state))


class Fusion(Stateful):
    """AVF: key(audio) ⊙ gate(video) + value(audio) ⊙ a softmax of the video over its frames.

    `channels` is a multiple of 64. The causal form takes the softmax over the last 2 s, and needs the audio's `hop`.
    """

    def __init__(self, channels: int, hop: int = 4, *, causal: bool = False) -> None:
        super().__init__()
        self.streams, self.copies = causal, channels // VIDEO_CHANNELS
        self.key, self.value, self.gate, self.weigh = (
            Chain(first, clip_norm(causal)(channels), nn.PReLU())
            for first in (_scale(channels), _scale(channels), nn.Linear(VIDEO_CHANNELS, channels), _scale(channels))
        )
        self.hold = ToAudioRate(Filterbank(hop, hop, 0), causal=causal)

    def forward(self, audio: Tensor, video: Tensor, state: State | None = None) -> Tensor:
        logits = self.weigh(torch.stack([video] * self.copies, -1).flatten(2), state)
        both = torch.cat([self.gate(video, state), self._softmax(logits, state)], -1)
        gate, weight = self.hold(both, audio.shape[1], state).chunk(2, -1)
        return torch.addcmul(self.key(audio, state) * gate, self.value(audio, state), weight)

    def _softmax(self, logits: Tensor, state: State | None) -> Tensor:
        memory = self.recall(state)
        if not self.streams:
            return logits.softmax(1)
        mass = logits.clamp(-60, 60).exp()
        return mass / with_past(mass, _SOFTMAX_FRAMES - 1, memory).unfold(1, _SOFTMAX_FRAMES, 1).sum(-1)


def _scale(channels: int) -> Scale:
    """A depthwise convolution of width 1, with PyTorch's initial values for one."""
    scale = Scale(channels)
    for parameter in scale.parameters():
        nn.init.uniform_(parameter, -1, 1)
    return scale
