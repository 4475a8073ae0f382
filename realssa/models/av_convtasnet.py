"""AV-ConvTasNet (Wu et al., 2019): stages of dilated convolutions, each of which begins by taking in the lips."""

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from realssa.models.baseline import BaselineSettings, Masker, visual_stack
from realssa.models.layers import (
    Chain,
    Concatenation,
    Depthwise,
    Filterbank,
    GlobalNorm,
    LayerNorm,
    LearnedFilterbank,
    Recomputed,
    Residual,
    State,
    Stateful,
)
from realssa.models.lips import LipEncoder


class ConvTasNetSettings(BaselineSettings):
    """The channels between blocks, inside them, and of the video; and how many blocks there are."""

    width: PositiveInt = 256
    hidden: PositiveInt = 512
    video_width: PositiveInt = 512
    stages: PositiveInt = 4
    blocks: int = Field(8, ge=1, le=16)
    """In each stage, at dilations 1, 2, 4 and so on."""


class _Stage(Stateful):
    def __init__(self, settings: ConvTasNetSettings, filterbank: Filterbank) -> None:
        super().__init__()
        width, hidden, causal = settings.width, settings.hidden, settings.causal
        self.video = nn.Linear(settings.video_width, width, bias=False)
        self.fuse = Concatenation(width, width, width, filterbank, causal=causal, bias=False)
        blocks = (
            Residual(
                nn.Linear(width, hidden, bias=False),
                nn.PReLU(),
                LayerNorm(hidden) if causal else GlobalNorm(hidden),
                Depthwise(hidden, 3, dilation=2**block, bias=False, causal=causal),
                nn.PReLU(),
                settings.norm()(hidden),
                nn.Linear(hidden, width, bias=False),
            )
            for block in range(settings.blocks)
        )
        self.blocks = Chain(*(Recomputed(block) for block in blocks))

    def forward(self, x: Tensor, video: Tensor, state: State | None = None) -> Tensor:
        return self.blocks(self.fuse(x, self.video(video), state), state)


class AVConvTasNet(Masker):
    """Masks filters of 40 samples."""

    Settings = ConvTasNetSettings

    def __init__(self, settings: ConvTasNetSettings, lip_encoder: LipEncoder) -> None:
        width = settings.width
        super().__init__(settings, lip_encoder, LearnedFilterbank(width, 40), rectified=True)
        self.audio = Chain(LayerNorm(width), nn.Linear(width, width, bias=False))
        self.video = visual_stack(lip_encoder.width, settings.video_width, causal=settings.causal)
        self.stages = nn.ModuleList(_Stage(settings, self.filterbank) for _ in range(settings.stages))
        self.head = nn.Sequential(nn.Linear(width, width, bias=False), nn.ReLU())
        self.start_xavier_normal()
        self.start_quiet()

    def mask(self, encoding: Tensor, lips: Tensor, state: State | None) -> Tensor:
        x, video = self.audio(encoding, state), self.video(lips, state)
        for stage in self.stages:
            x = stage(x, video, state)
        return self.head(x)


MODEL = AVConvTasNet
