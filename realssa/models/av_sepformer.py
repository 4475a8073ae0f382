"""AV-Sepformer (Lin et al., 2023): dual-path transformers whose chunks are one video frame apart."""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from realssa.models.baseline import CONTEXT_FRAMES, BaselineSettings, GatedHead, Masker, visual_stack
from realssa.models.layers import (
    HEADS,
    AlongBins,
    Chain,
    DualPath,
    FrameCounter,
    LayerNorm,
    LearnedFilterbank,
    Recomputed,
    Residual,
    SequenceAttention,
    State,
    Stateful,
    ToAudioRate,
    bins_as_items,
    items_as_bins,
    position_code,
)
from realssa.models.lips import LipEncoder
from realssa.units import SAMPLES_PER_FRAME

_FILTER = 16
_CHUNK_HOP = SAMPLES_PER_FRAME // (_FILTER // 2)


class SepformerSettings(BaselineSettings):
    """The channels of the stream, of its feed-forward layers and of the video; and the depth."""

    width: int = Field(256, gt=0, multiple_of=HEADS)
    hidden: PositiveInt = 1024
    video_width: PositiveInt = 512
    blocks: PositiveInt = 2
    layers: PositiveInt = 8
    """In each of a block's two stacks."""
    context_frames: PositiveInt = CONTEXT_FRAMES


class _Layer(Stateful):
    """A pre-norm transformer layer. Given `video`, it takes its queries from there, and adds it to the result."""

    def __init__(self, settings: SepformerSettings, window: int) -> None:
        super().__init__()
        width, hidden = settings.width, settings.hidden
        self.norm = LayerNorm(width)
        self.attention = SequenceAttention(width, window if settings.causal else None)
        self.feed_forward = Residual(LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))

    def forward(self, x: Tensor, state: State | None = None, video: Tensor | None = None) -> Tensor:
        if video is None:
            return self.feed_forward(x + self.attention(self.norm(x), state))
        return self.feed_forward(x + video + self.attention(self.norm(x), state, self.norm(video)))


class _Block(Stateful):
    """A stack along each chunk, then a stack across the chunks, whose first layer takes in the video."""

    def __init__(self, settings: SepformerSettings) -> None:
        super().__init__()
        intra, inter = (
            [Recomputed(_Layer(settings, window)) for _ in range(settings.layers)]
            for window in (2 * _CHUNK_HOP, settings.context_frames)
        )
        norm = settings.norm(LayerNorm)
        self.intra = Chain(nn.Dropout(0.1), AlongBins(*intra), norm(settings.width))
        self.fuse, self.inter, self.inter_norm = inter[0], Chain(*inter[1:]), norm(settings.width)

    def forward(self, x: Tensor, video: Tensor, state: State | None) -> Tensor:
        x = x + self.intra(x + position_code(torch.arange(x.shape[2], device=x.device), x.shape[3], x), state)
        y = self.fuse(bins_as_items(x), state, bins_as_items(video.expand_as(x)))
        return x + self.inter_norm(items_as_bins(self.inter(y, state), x), state)


class _Blocks(Stateful):
    """Runs on chunks of [audio; video]. A chunk takes the video of its first frame if causal, else of its middle."""

    def __init__(self, settings: SepformerSettings) -> None:
        super().__init__()
        self.causal, self.clock = settings.causal, FrameCounter()
        self.blocks = nn.ModuleList(_Block(settings) for _ in range(settings.blocks))
        self.output = nn.Sequential(nn.PReLU(), nn.Linear(settings.width, settings.width))

    def forward(self, chunks: Tensor, state: State | None = None) -> Tensor:
        x, video = chunks.chunk(2, 3)
        # Only the last chunk has its middle beyond the clip. Its first frame is the last of the video.
        video = video[:, :, 0] if self.causal else torch.cat([video[:, :-1, _CHUNK_HOP], video[:, -1:, 0]], 1)
        places, numbers = torch.arange(x.shape[2], device=x.device), self.clock(x, state)
        within, across = (position_code(positions, x.shape[3] // 2, x) for positions in (places, numbers))
        code = torch.cat(torch.broadcast_tensors(within, across[:, None]), 2)
        video = (video + code[:, _CHUNK_HOP])[:, :, None]
        for block in self.blocks:
            x = block(x + code, video, state)
        return self.output(x)


class AVSepformer(Masker):
    """Masks filters of 16 samples. The lips give the queries of each block's first layer across chunks."""

    Settings = SepformerSettings

    def __init__(self, settings: SepformerSettings, lip_encoder: LipEncoder) -> None:
        width, video_width, causal = settings.width, settings.video_width, settings.causal
        super().__init__(settings, lip_encoder, LearnedFilterbank(width, _FILTER), rectified=True)
        self.audio = Chain(settings.norm()(width), nn.Linear(width, width, bias=False))
        self.video = Chain(visual_stack(lip_encoder.width, video_width, causal=causal), nn.Linear(video_width, width))
        self.hold = ToAudioRate(self.filterbank, causal=causal)
        self.dual_path = DualPath(_CHUNK_HOP, _Blocks(settings))
        self.head = GatedHead(width)

    def mask(self, encoding: Tensor, lips: Tensor, state: State | None) -> Tensor:
        video = self.hold(self.video(lips, state), encoding.shape[1], state)
        return self.head(self.dual_path(torch.cat([self.audio(encoding, state), video], 2), state))


MODEL = AVSepformer
