"""AV-MossFormer2 (Zhao et al., 2024): gated attention units alternate with memory units of long, thin filters."""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.baseline import BaselineSettings, GatedHead, Masker
from realssa.models.layers import (
    Chain,
    Concatenation,
    Depthwise,
    FrameCounter,
    GroupAttention,
    LayerNorm,
    LearnedFilterbank,
    Norm,
    Recomputed,
    Residual,
    State,
    Stateful,
    rotated,
    sines_and_cosines,
    with_past,
)
from realssa.models.lips import LipEncoder

_ROTARY_CHANNELS = 32
_MEMORY_TAPS = 39


class MossformerSettings(BaselineSettings):
    """The channels of the stream and of its keys, and the pairs of units."""

    width: int = Field(512, gt=0, multiple_of=2)
    key_width: int = Field(128, gt=0, multiple_of=2)
    layers: PositiveInt = 24
    group: PositiveInt = 256
    """Frames that attend to each other in full."""


class _RMSNorm(nn.Module):
    """Over the channels, with one scale for all of them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gain, self.root = nn.Parameter(torch.ones(1)), channels**0.5

    def forward(self, x: Tensor) -> Tensor:
        return x * (self.gain / (torch.linalg.vector_norm(x, dim=-1, keepdim=True) / self.root).clamp(min=1e-5))


class _InstanceNorm(LayerNorm):
    """Each channel over all times."""

    streams = False

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return torch.addcmul(self.bias, functional.layer_norm(x.mT, x.shape[1:2]).mT, self.weight)


def _unit(inputs: int, outputs: int, norm: Norm, causal: bool) -> Chain:
    smooth = Residual(Depthwise(outputs, 17, bias=False, causal=causal))
    return Chain(norm(inputs), nn.Linear(inputs, outputs), nn.SiLU(), smooth, nn.Dropout(0.1))


class _AttentionUnit(Stateful):
    def __init__(self, settings: MossformerSettings) -> None:
        super().__init__()
        width, key_width, causal = settings.width, settings.key_width, settings.causal
        self.values = _unit(width, 4 * width, _RMSNorm, causal)
        self.keys = _unit(width, key_width, _RMSNorm, causal)
        self.scales, self.shifts = (nn.Parameter(torch.zeros(4, key_width)) for _ in range(2))
        self.attention = GroupAttention(settings.group, causal=causal)
        self.output = _unit(2 * width, width, _RMSNorm, causal)

    def forward(self, x: Tensor, rotary_code: Tensor, state: State | None) -> Tensor:
        early, rest = x.chunk(2, 2)
        shifted = torch.cat([with_past(early, 1, self.recall(state))[:, :-1], rest], 2)
        values = self.values(shifted, state)
        maps = torch.addcmul(self.shifts, self.keys(shifted, state)[:, :, None], self.scales)
        queries, keys = rotated(maps, rotary_code[:, None]).flatten(2).chunk(2, 2)
        (v, u), (attended_v, attended_u) = values.chunk(2, 2), self.attention(queries, keys, values, state).chunk(2, 2)
        return x + self.output(attended_u * v * (attended_v * u).sigmoid(), state)


class _MemoryUnit(Stateful):
    def __init__(self, settings: MossformerSettings) -> None:
        super().__init__()
        width, causal = settings.width // 2, settings.causal
        norm = LayerNorm if causal else _InstanceNorm
        self.input = Chain(nn.Linear(settings.width, width), nn.PReLU(), LayerNorm(width))
        self.content, self.gate = (_unit(width, width, LayerNorm, causal) for _ in range(2))
        self.embed = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width, bias=False))
        self.near = Chain(Depthwise(width, _MEMORY_TAPS, bias=False, causal=causal), norm(width))
        # Groups of two channels are a depthwise filter and a sum of neighbours, which is many times faster.
        self.far = Depthwise(2 * width, _MEMORY_TAPS, dilation=2, bias=False, causal=causal)
        self.far_norm = norm(width)
        self.near_slopes, self.far_slopes = nn.PReLU(width), nn.PReLU(width)
        self.output = Chain(LayerNorm(width), nn.Linear(width, settings.width))

    def forward(self, x: Tensor, state: State | None) -> Tensor:
        hidden = self.input(x)
        content = self.content(hidden, state)
        embedded = self.embed(content)
        near = self.near_slopes(self.near(embedded, state).flatten(0, 1)).view_as(hidden)
        pairs = self.far(torch.cat([near, embedded], 2), state)
        far = self.far_slopes(self.far_norm(pairs[..., 0::2] + pairs[..., 1::2]).flatten(0, 1)).view_as(hidden)
        return x + self.output(torch.addcmul(hidden, self.gate(hidden, state), content + far))


class AVMossformer2(Masker):
    """Masks filters of 16 samples. The lips are joined to the input."""

    Settings = MossformerSettings

    def __init__(self, settings: MossformerSettings, lip_encoder: LipEncoder) -> None:
        width, norm, layers = settings.width, settings.norm(), range(settings.layers)
        super().__init__(settings, lip_encoder, LearnedFilterbank(width, 16), rectified=True)
        self.audio = Chain(norm(width), nn.Linear(width, width, bias=False))
        self.fuse = Concatenation(width, lip_encoder.width, width, self.filterbank, causal=settings.causal)
        self.clock, self.position_gain = FrameCounter(), nn.Parameter(torch.ones(1))
        self.attention_units = nn.ModuleList(Recomputed(_AttentionUnit(settings)) for _ in layers)
        self.memory_units = nn.ModuleList(Recomputed(_MemoryUnit(settings)) for _ in layers)
        self.norm = Chain(LayerNorm(width), norm(width))
        self.head = nn.Sequential(nn.PReLU(), nn.Linear(width, width), GatedHead(width))
        self.start_xavier_normal()

    def mask(self, encoding: Tensor, lips: Tensor, state: State | None) -> Tensor:
        x, frames = self.fuse(self.audio(encoding, state), lips, state), self.clock(encoding, state)
        x = first = x + self.position_gain * sines_and_cosines(frames, x.shape[2]).mT.flatten(1).to(x.dtype)
        rotary_code = sines_and_cosines(frames, min(_ROTARY_CHANNELS, self.settings.key_width))
        for attention, memory in zip(self.attention_units, self.memory_units, strict=True):
            x = memory(attention(x, rotary_code, state), state)
        return self.head(first + self.norm(x, state))


MODEL = AVMossformer2
