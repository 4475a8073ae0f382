"""RTFS-Net (Pegg et al., 2024): one small block, run many times, models a halved spectrogram along both its axes."""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from realssa.models.base import Extractor, Outputs
from realssa.models.baseline import CONTEXT_FRAMES, BaselineSettings, adapter, mask_head, projection, quieten, re_entry
from realssa.models.layers import (
    DROPOUT,
    HEADS,
    SRU,
    STFT,
    AddPositions,
    AlongBins,
    AlongTime,
    BatchNorm,
    Chain,
    Conv,
    ConvFFN,
    ConvTranspose,
    CumulativeNorm,
    DropItems,
    FrameAttention,
    Gain,
    GlobalNorm,
    GlobalThenCumulativeNorm,
    GroupedLinear,
    LayerNorm,
    Norm,
    Recomputed,
    Residual,
    SequenceAttention,
    State,
    Stateful,
    ToAudioRate,
    TopDown,
    WindowedRecurrence,
    complex_product,
)
from realssa.models.lips import LipEncoder
from realssa.units import SAMPLES_PER_FRAME

WINDOW = 8
_VIDEO_DEPTH = 4


class RTFSNetSettings(BaselineSettings):
    """The channels of the spectrogram, the runs of the block, and the video frames that causal attention sees."""

    width: int = Field(256, gt=0, multiple_of=2)
    hidden: int = Field(64, gt=0, multiple_of=HEADS)
    """The channels inside the audio and video blocks."""
    layers: PositiveInt = 4
    """Of each SRU."""
    passes: PositiveInt = 12
    context_frames: PositiveInt = CONTEXT_FRAMES

    def audio_norm(self) -> Norm:
        """With `global_norm`, the causal form has the release's gLN and cLN in a row."""
        return GlobalThenCumulativeNorm if self.causal and self.global_norm else self.norm()

    def video_norm(self) -> Norm:
        """The video's norm, which `global_norm` leaves as it is."""
        return CumulativeNorm if self.causal else GlobalNorm


def _bottleneck(width: int, hidden: int, norm: Norm, middle: nn.Module) -> Chain:
    return Chain(re_entry(width), Residual(projection(width, hidden, norm), middle, nn.Linear(hidden, width)))


class _Fusion(Stateful):
    """gate ⊙ key + weight ⊙ value. The weight is a softmax over video time; causal, over the frames so far."""

    def __init__(self, settings: RTFSNetSettings, stft: STFT) -> None:
        super().__init__()
        width, norm, self.causal = settings.width, settings.video_norm(), settings.causal
        self.key = Chain(Gain(width, (1, 1)), BatchNorm(width), nn.ReLU())
        self.value = Chain(Gain(width, (1, 1)), BatchNorm(width))
        self.gate = Chain(GroupedLinear(2 * width, width, width), norm(width))
        self.score = Chain(GroupedLinear(2 * width, 4 * width, width), norm(4 * width))
        self.hold = ToAudioRate(stft, causal=settings.causal)

    def forward(self, x: Tensor, video: Tensor, state: State | None = None) -> Tensor:
        memory = self.recall(state)
        powers = self.score(video, state).unflatten(2, (-1, 4)).mean(3).double().exp()
        totals = powers.cumsum(1) + memory.get("total", 0) if self.causal else powers.sum(1, keepdim=True)
        memory["total"] = totals[:, -1:]
        terms = torch.stack([self.gate(video, state), (powers / totals).to(video.dtype)], 2)
        gate, weight = self.hold(terms, x.shape[1], state).split(1, 2)
        return torch.addcmul(gate * self.key(x), weight, self.value(x))


class RTFSNet(Extractor):
    """Swift-Net keeps this outline and replaces the parts that have methods of their own."""

    Settings = RTFSNetSettings
    spectrum_channels = 2

    def __init__(self, settings: RTFSNetSettings, lip_encoder: LipEncoder) -> None:
        super().__init__(settings, lip_encoder)
        width, hidden, causal, norm = settings.width, settings.hidden, settings.causal, settings.audio_norm()
        self.stft, self.encoding_width = STFT(256), width
        self.encoder = Conv(self.spectrum_channels, width, (3, 3), bias=False, causal=causal)
        self.audio = Chain(norm(width), nn.ReLU(), nn.Linear(width, width))
        kernel = self.kernel()
        context = settings.context_frames * SAMPLES_PER_FRAME // (2 * self.stft.hop)
        attention = FrameAttention(hidden, (self.stft.bins + kernel % 2) // 2, causal=causal, window=context)
        core = Chain(AlongBins(self.frequency_step()), AlongTime(self.time_step()), attention)
        top_down = TopDown(hidden, (kernel, kernel), 2, norm, core, skips=True, causal=causal)
        self.block = Recomputed(_bottleneck(width, hidden, norm, top_down))
        self.video = Chain(
            adapter(lip_encoder.width, 2 * width), _bottleneck(2 * width, hidden, BatchNorm, self.video_middle())
        )
        self.fuse = self.fusion()
        self.head = mask_head(width, width)
        self.decoder = ConvTranspose(width, 2, (3, 3), bias=False, causal=causal)
        for layer in (self.encoder, self.decoder):
            nn.init.xavier_uniform_(layer.weight)
        quieten(self.decoder)

    def kernel(self) -> int:
        """The side of the audio pyramid's filters."""
        return 5 if self.causal else 4

    def frequency_step(self) -> nn.Module:
        """The layer that runs along the bins of each frame."""
        return self.windowed_sru(causal=False)

    def time_step(self) -> nn.Module:
        """The layer that runs along the frames of each bin."""
        return self.windowed_sru(causal=self.causal)

    def windowed_sru(self, *, causal: bool, groups: int = 1) -> nn.Module:
        """An SRU over windows of eight neighbours."""
        hidden, layers = self.settings.hidden, self.settings.layers
        sru = SRU(WINDOW * hidden, hidden // (1 + causal), layers=layers, groups=groups, bidirectional=not causal)
        return WindowedRecurrence(hidden, WINDOW, sru, causal=causal)

    def video_middle(self) -> nn.Module:
        """What the video block does between narrowing and widening."""
        hidden, causal = self.settings.hidden, self.causal
        context = -(-self.settings.context_frames // 2 ** (_VIDEO_DEPTH - 1))
        attention = Residual(SequenceAttention(hidden, context if causal else None, DROPOUT), nn.Dropout(DROPOUT))
        core = Chain(
            Residual(LayerNorm(hidden), AddPositions(), attention, LayerNorm(hidden), DropItems(DROPOUT)),
            Residual(ConvFFN(hidden, 2 * hidden, 3, self.settings.video_norm(), causal=causal, dropout=DropItems)),
        )
        return TopDown(hidden, 3, _VIDEO_DEPTH, BatchNorm, core, skips=True, causal=causal)

    def fusion(self) -> nn.Module:
        """The layer that takes the audio map, the video and the state."""
        return _Fusion(self.settings, self.stft)

    def encode(self, audio: Tensor, state: State | None = None) -> Tensor:
        return self.encoder(self.stft.analyse(audio, state), state)

    def outputs(self, mixture: Tensor, lips: Tensor, state: State | None = None) -> Outputs:
        encoding = self.encode(mixture, state)
        first = self.audio(encoding, state)
        x = self.fuse(self.block(first, state), self.video(lips, state), state)
        for _ in range(self.settings.passes - 1):
            x = self.block(x + first, state)
        masked = complex_product(self.head(x), encoding)
        return Outputs(self.stft.synthesise(self.decoder(masked, state), mixture.shape[1], state), masked)


MODEL = RTFSNet
