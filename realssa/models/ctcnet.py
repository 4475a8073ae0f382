"""CTCNet (Li et al., 2024): pyramids whose levels merge with their neighbours, for audio and video, run in cycles."""

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from realssa.models.baseline import BaselineSettings, Masker, mask_head, padded_filterbank, projection, re_entry
from realssa.models.layers import (
    BatchNorm,
    Chain,
    Concatenation,
    Conv,
    Depthwise,
    Norm,
    Pyramid,
    Recomputed,
    Scale,
    State,
    Stateful,
    ToVideoRate,
    Upsample,
)
from realssa.models.lips import LipEncoder


class CTCNetSettings(BaselineSettings):
    """The channels and the pyramid's levels, for audio and for video, and the runs of the audio block."""

    width: PositiveInt = 512
    video_width: PositiveInt = 64
    depth: int = Field(5, ge=2, le=8)
    video_depth: int = Field(4, ge=2, le=8)
    passes: PositiveInt = 16
    fused_passes: PositiveInt = 3
    """The first passes, each of which has a video block of its own and ends in a fusion."""

    @model_validator(mode="after")
    def _fusions_fit(self) -> "CTCNetSettings":
        if self.fused_passes > self.passes:
            raise ValueError(f"fused_passes = {self.fused_passes} must be at most passes = {self.passes}")
        return self


class _Block(Stateful):
    """Each level of a pyramid is merged with the one below and the one above; then all are gathered at full rate."""

    def __init__(self, width: int, depth: int, kernel: int, norm: Norm, causal: bool) -> None:
        super().__init__()
        self.entry = Chain(Scale(width) if causal else nn.Linear(width, width), norm(width), nn.PReLU())
        self.pyramid = Pyramid(width, [kernel] * depth, norm, causal=causal)
        self.from_finer = nn.ModuleList(
            Chain(Depthwise(width, kernel, stride=2, causal=causal), norm(width)) for _ in range(depth - 1)
        )
        self.from_coarser = Upsample(2, causal=causal)
        merged = [2 if level in (0, depth - 1) else 3 for level in range(depth)]  # the ends have one neighbour
        self.merges = nn.ModuleList(projection(count * width, width, norm) for count in merged)
        self.to_finest = nn.ModuleList(Upsample(2**level, causal=causal) for level in range(depth))
        self.gather = Chain(projection(depth * width, width, norm), nn.Linear(width, width))

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        levels, merged = self.pyramid(self.entry(x, state), state), []
        for index, level in enumerate(levels):
            finer = [self.from_finer[index - 1](levels[index - 1], state)] if index else []
            coarser = [self.from_coarser(levels[index + 1], level, state)] if index + 1 < len(levels) else []
            y = self.merges[index](torch.cat([*finer, level, *coarser], 2), state)
            merged.append(self.to_finest[index](y, x, state) if index else y)
        return x + self.gather(torch.cat(merged, 2), state)


class CTCNet(Masker):
    """Masks filters of 21 samples. All passes share one audio block."""

    Settings = CTCNetSettings

    def __init__(self, settings: CTCNetSettings, lip_encoder: LipEncoder) -> None:
        width, video, causal, norm = settings.width, settings.video_width, settings.causal, settings.norm()
        super().__init__(settings, lip_encoder, padded_filterbank(width, 21, 10, 10), rectified=False)
        fused = range(settings.fused_passes)
        self.audio = Chain(norm(width), nn.Linear(width, width))
        self.video = Conv(lip_encoder.width, video, 3, causal=causal)
        self.audio_block = Recomputed(_Block(width, settings.depth, 5, norm, causal))
        self.audio_again = re_entry(width)
        self.video_blocks = nn.ModuleList(_Block(video, settings.video_depth, 3, BatchNorm, causal) for _ in fused)
        self.video_again = nn.ModuleList(re_entry(video) for _ in fused[1:])
        self.to_audio = nn.ModuleList(
            Concatenation(width, video, width, self.filterbank, causal=causal, smooth=False) for _ in fused
        )
        self.audio_norms = nn.ModuleList(norm(width) for _ in fused)
        self.sample = ToVideoRate(self.filterbank, causal=causal)
        self.to_video = nn.ModuleList(Chain(nn.Linear(width + video, video), norm(video)) for _ in fused[1:])
        self.head = mask_head(width, width)

    def mask(self, encoding: Tensor, lips: Tensor, state: State | None) -> Tensor:
        audio = first_audio = self.audio(encoding, state)
        video = first_video = self.video(lips, state)
        for turn in range(self.settings.passes):
            audio = self.audio_block(self.audio_again(first_audio + audio) if turn else audio, state)
            if turn < len(self.video_blocks):
                seen = self.video_blocks[turn](video, state)
                if turn < len(self.to_video):
                    both = torch.cat([self.sample(audio, seen.shape[1], state), seen], 2)
                    video = self.video_again[turn](first_video + self.to_video[turn](both, state))
                audio = self.audio_norms[turn](self.to_audio[turn](audio, seen, state), state)
        return self.head(audio)


MODEL = CTCNet
