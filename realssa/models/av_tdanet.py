"""AV-TDANet: TDANet (Li et al., 2023) behind the visual path and fusion of Dolphin. It reads the whole clip.

No code is public. This assembly is the one that gives the size and cost in the Dolphin paper.
"""

from pydantic import Field
from torch import Tensor, nn

from realssa.models.baseline import Masker, mask_head, padded_filterbank, re_entry
from realssa.models.dolphin.visual import VIDEO_CHANNELS, Fusion, VisualAdapter
from realssa.models.iianet import TopDownSettings, audio_pass
from realssa.models.layers import (
    DROPOUT,
    AddPositions,
    Chain,
    GlobalNorm,
    LayerNorm,
    Recomputed,
    Residual,
    SequenceAttention,
    State,
)
from realssa.models.lips import LipEncoder


class TDANetSettings(TopDownSettings):
    """The width is a multiple of the video's, as Dolphin's fusion needs."""

    width: int = Field(128, gt=0, multiple_of=VIDEO_CHANNELS)


class AVTDANet(Masker):
    """Masks 17 filters of 32 samples, after `passes` runs of one block."""

    Settings = TDANetSettings

    def __init__(self, settings: TDANetSettings, lip_encoder: LipEncoder) -> None:
        filters, width, hidden = 17, settings.width, settings.hidden
        super().__init__(settings, lip_encoder, padded_filterbank(filters, 32, 8, 40), rectified=False)
        self.audio = Chain(GlobalNorm(filters), nn.Linear(filters, width))
        self.video, self.fuse = VisualAdapter(lip_encoder.width), Fusion(width, self.filterbank.hop)
        attention = Chain(
            LayerNorm(hidden),
            AddPositions(),
            SequenceAttention(hidden, None, DROPOUT),
            Residual(nn.Dropout(DROPOUT)),
            LayerNorm(hidden),
        )
        self.block = Recomputed(audio_pass(settings, attention))
        self.again = re_entry(width) if settings.passes > 1 else nn.Identity()
        self.head = mask_head(width, filters)
        self.start_quiet()

    def mask(self, encoding: Tensor, lips: Tensor, state: State | None) -> Tensor:
        first = self.fuse(self.audio(encoding, state), self.video(lips))
        x = self.block(first)
        for _ in range(self.settings.passes - 1):
            x = self.block(self.again(first + x))
        return self.head(x)


MODEL = AVTDANet
