"""IIANet (Li et al., 2024): top-down blocks for audio and video that gate each other. It reads the whole clip."""

from collections.abc import Callable
from typing import Literal

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from realssa.models.base import OneMicrophoneSettings
from realssa.models.baseline import Masker, mask_head, padded_filterbank, projection, re_entry
from realssa.models.layers import (
    DROPOUT,
    Chain,
    Conv,
    ConvFFN,
    Downsample,
    DropItems,
    GlobalNorm,
    Injection,
    Pyramid,
    Recomputed,
    Residual,
    State,
    stretch,
)
from realssa.models.lips import LipEncoder


class TopDownSettings(OneMicrophoneSettings):
    """The channels between passes and inside the pyramid, its levels, and the runs of the block."""

    causal: Literal[False] = False
    width: PositiveInt = 128
    hidden: int = Field(512, gt=0, multiple_of=8)
    depth: int = Field(5, ge=2, le=8)
    passes: PositiveInt = 16


class IIANetSettings(TopDownSettings):
    """The audio's settings, and the video's."""

    video_width: PositiveInt = 64
    fused_passes: PositiveInt = 4
    """The first passes, in which the video takes part."""


def _normed_conv(inputs: int, outputs: int, kernel: int) -> Chain:
    return Chain(Conv(inputs, outputs, kernel, bias=False, causal=False), GlobalNorm(outputs))


class TopDownPass(nn.Module):
    """One stream's top-down block, in three steps, between which another stream can step in."""

    def __init__(
        self, width: int, hidden: int, depth: int, kernel: int, activation: Callable[[], nn.Module], *core: nn.Module
    ) -> None:
        super().__init__()
        self.entry = projection(width, hidden, GlobalNorm, activation)
        self.pyramid, self.pool = (
            Pyramid(hidden, [kernel] * depth, GlobalNorm, causal=False),
            Downsample(2, causal=False),
        )
        self.core = Chain(*(Residual(branch, DropItems(DROPOUT)) for branch in core))
        self.lateral = nn.ModuleList(Injection(hidden, 1, GlobalNorm, 2, causal=False) for _ in range(depth))
        self.descending = nn.ModuleList(Injection(hidden, 5, GlobalNorm, 2, causal=False) for _ in range(depth - 1))
        self.exit = nn.Linear(hidden, width)

    def ascend(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        """The pyramid's levels and their summary."""
        levels = self.pyramid(self.entry(x))
        return levels, sum((self.pool(level, levels[-1]) for level in levels[:-1]), levels[-1])

    def spread(self, levels: list[Tensor], summary: Tensor) -> list[Tensor]:
        """The levels, each guided by the summary."""
        guide = self.core(summary)
        return [inject(level, guide) for inject, level in zip(self.lateral, levels, strict=True)]

    def descend(self, x: Tensor, levels: list[Tensor]) -> Tensor:
        """`x` plus the levels, merged from coarse to fine."""
        y = levels[-1]
        for inject, level in reversed(list(zip(self.descending, levels[:-1], strict=True))):
            y = inject(level, y)
        return x + self.exit(y)

    def forward(self, x: Tensor) -> Tensor:
        return self.descend(x, self.spread(*self.ascend(x)))


def audio_pass(settings: TopDownSettings, first_branch: nn.Module) -> TopDownPass:
    """The audio's block, whose summary goes through `first_branch` and a feed-forward branch."""
    hidden = settings.hidden
    feed_forward = ConvFFN(hidden, 2 * hidden, 5, GlobalNorm, causal=False)
    return TopDownPass(settings.width, hidden, settings.depth, 5, nn.PReLU, first_branch, feed_forward)


class _Exchange(nn.Module):
    """Adds to a summary as much of the other stream's as the summary itself lets through."""

    def __init__(self, own: int, other: int, kernel: int) -> None:
        super().__init__()
        self.gate, self.output = _normed_conv(own, other, kernel), Chain(nn.Linear(other, own), GlobalNorm(own))

    def forward(self, own: Tensor, other: Tensor) -> Tensor:
        return own + self.output(stretch(other, own.shape[1]) * self.gate(own).sigmoid())


class _Block(nn.Module):
    def __init__(self, settings: IIANetSettings) -> None:
        super().__init__()
        hidden, video = settings.hidden, settings.video_width
        self.audio = audio_pass(settings, _normed_conv(hidden, hidden, 3))
        self.video = TopDownPass(
            video, video, settings.depth, 3, nn.GELU, *(_normed_conv(video, video, 3) for _ in range(2))
        )
        self.to_audio, self.to_video = _Exchange(hidden, video, 3), _Exchange(video, hidden, 5)
        self.gates = nn.ModuleList(_normed_conv(video, hidden, 3) for _ in range(settings.depth))

    def forward(self, audio: Tensor, video: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if video is None:
            return self.audio(audio), None
        (heard, audio_top), (seen, video_top) = self.audio.ascend(audio), self.video.ascend(video)
        heard = self.audio.spread(heard, self.to_audio(audio_top, video_top))
        seen = self.video.spread(seen, self.to_video(video_top, audio_top))
        gains = (1 + gate(level).sigmoid() for gate, level in zip(self.gates, seen, strict=True))
        heard = [level * stretch(gain, level.shape[1]) for level, gain in zip(heard, gains, strict=True)]
        return self.audio.descend(audio, heard), self.video.descend(video, seen)


class IIANet(Masker):
    """Masks 9 filters of 16 samples, after `passes` runs of one block."""

    Settings = IIANetSettings

    def __init__(self, settings: IIANetSettings, lip_encoder: LipEncoder) -> None:
        filters, width = 9, settings.width
        super().__init__(settings, lip_encoder, padded_filterbank(filters, 16, 4, 20), rectified=False)
        self.audio = Chain(GlobalNorm(filters), nn.Linear(filters, width))
        self.video = Conv(lip_encoder.width, settings.video_width, 3, causal=False)
        self.block = Recomputed(_Block(settings))
        self.audio_again, self.video_again = re_entry(width), re_entry(settings.video_width, nn.ReLU)
        self.head = mask_head(width, filters)
        self.start_quiet()

    def mask(self, encoding: Tensor, lips: Tensor, state: State | None) -> Tensor:
        first_audio, first_video = self.audio(encoding, state), self.video(lips)
        audio, video = self.block(first_audio, first_video)
        for turn in range(1, self.settings.passes):
            video = self.video_again(first_video + video) if turn < self.settings.fused_passes else None
            audio, video = self.block(self.audio_again(first_audio + audio), video)
        return self.head(audio)


MODEL = IIANet
