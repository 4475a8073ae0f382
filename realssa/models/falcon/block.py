"""Falcon's U-shaped block and its video block."""

import math

from torch import Tensor, nn

from realssa.models.falcon.settings import FalconSettings
from realssa.models.layers import (
    LSTM,
    STFT,
    BatchNorm,
    Chain,
    CumulativeNorm,
    FrameAttention,
    FrequencyLSTM,
    GlobalThenCumulativeNorm,
    Injection,
    LayerNorm,
    Norm,
    Pyramid,
    Residual,
    Scale,
    State,
    Stateful,
    Upsample,
)
from realssa.units import SAMPLE_RATE


def audio_norm(settings: FalconSettings) -> Norm:
    """The norm that `settings.norm` names."""
    if settings.norm == "point":
        return LayerNorm
    if settings.norm == "global":
        return GlobalThenCumulativeNorm
    return lambda channels: Chain(CumulativeNorm(channels, per_bin=False), CumulativeNorm(channels))


def _recurrence(channels: int, lstm: LSTM | FrequencyLSTM) -> Residual:
    projection = nn.Identity() if lstm.outputs == channels else nn.Linear(lstm.outputs, channels, bias=False)
    return Residual(LayerNorm(channels), lstm, projection)


def _refinement(settings: FalconSettings, stft: STFT, level: int) -> Chain:
    """The paper's TFRB: an LSTM along frequency, one along time, and attention between frames."""
    hidden, bins = settings.hidden, math.ceil(stft.bins / 2**level)
    window = math.ceil(settings.attention_s * SAMPLE_RATE / stft.hop / 2**level)
    return Chain(
        _recurrence(hidden, FrequencyLSTM(hidden, settings.frequency_hidden)),
        _recurrence(hidden, LSTM(hidden, settings.time_hidden)),
        FrameAttention(hidden, bins, window=window or None),
    )


def _injection(settings: FalconSettings, factor: int) -> Injection:
    """The paper's GCI."""
    injection = Injection(settings.hidden, (5, 5), audio_norm(settings), factor, causal=settings.causal)
    injection.upsample = Upsample(factor, causal=settings.upsampling == "fixed")
    return injection


class UBlock(Stateful):
    """A pyramid whose top is refined and injected into every level; the levels then merge and are refined in turn."""

    def __init__(self, settings: FalconSettings, stft: STFT) -> None:
        super().__init__()
        channels, hidden, levels = settings.channels, settings.hidden, range(settings.depth)
        norm = audio_norm(settings)
        self.gateway = Chain(Scale(channels), nn.PReLU())
        self.entry = Chain(nn.Linear(channels, hidden), norm(hidden), nn.PReLU())
        self.pyramid = Pyramid(hidden, [(3, 3)] + [(5, 5)] * (settings.depth - 1), norm, causal=settings.causal)
        self.refine = nn.ModuleList(_refinement(settings, stft, level) for level in levels)
        self.lateral = nn.ModuleList(_injection(settings, 2**level) for level in reversed(levels))
        self.descending = nn.ModuleList(_injection(settings, 2) for _ in levels[1:])
        self.exit = nn.Linear(hidden, channels)

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        x = self.gateway(x)
        *finer, top = self.pyramid(self.entry(x, state), state)
        guide = self.refine[-1](top, state)
        y = self.lateral[-1](guide, guide, state)
        for index, level in reversed(list(enumerate(finer))):
            y = self.descending[index](self.lateral[index](level, guide, state), y, state)
            y = self.refine[index](y + level, state)
        return x + self.exit(y)


class VideoBlock(Stateful):
    """A narrow residual LSTM on the lip features."""

    def __init__(self, settings: FalconSettings, width: int) -> None:
        super().__init__()
        hidden, self.recurrent = settings.video_hidden, settings.video_recurrent
        self.gateway = Chain(Scale(width), nn.PReLU())
        self.entry = Chain(nn.Linear(width, hidden), BatchNorm(hidden), nn.PReLU())
        self.lstm = LSTM(hidden, hidden)
        self.exit = nn.Linear(hidden, width)

    def forward(self, lips: Tensor, state: State | None = None) -> Tensor:
        lips = self.gateway(lips)
        x = self.entry(lips)
        if self.recurrent:
            return lips + self.exit(self.lstm(x, state))
        each_frame_alone = x.flatten(0, 1)[:, None]
        return lips + self.exit(self.lstm(each_frame_alone).view(x.shape))
