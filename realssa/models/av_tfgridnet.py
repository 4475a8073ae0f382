"""AV-TF-GridNet (Pan et al., 2023): LSTMs along frequency and time, and attention, map a spectrum to the target's."""

from functools import partial
from typing import cast

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from realssa.models.base import Extractor
from realssa.models.baseline import CONTEXT_FRAMES, BaselineSettings, quieten
from realssa.models.layers import (
    LSTM,
    STFT,
    AlongBins,
    AlongTime,
    Chain,
    Concatenation,
    Conv,
    ConvTranspose,
    CumulativeNorm,
    FrameAttention,
    LayerNorm,
    Recomputed,
    State,
    WindowedRecurrence,
)
from realssa.models.lips import LipEncoder
from realssa.units import SAMPLES_PER_FRAME

_WINDOW = 4


class GridNetSettings(BaselineSettings):
    """The channels of a bin, the units of an LSTM, the blocks, and the video frames that causal attention sees."""

    width: int = Field(48, gt=0, multiple_of=4)
    hidden: PositiveInt = 192
    blocks: PositiveInt = 6
    context_frames: PositiveInt = CONTEXT_FRAMES


class _Attention(FrameAttention):
    """Frame attention whose norms cover the channels of one bin instead of a whole frame."""

    def __init__(self, width: int, *, causal: bool, window: int) -> None:
        super().__init__(width, 1, causal=causal, window=window)
        self.output[-1] = LayerNorm(width)


def _block(settings: GridNetSettings, stft: STFT) -> Chain:
    def recurrence(causal: bool) -> WindowedRecurrence:
        lstm = LSTM(_WINDOW * settings.width, settings.hidden, bidirectional=not causal)
        return WindowedRecurrence(settings.width, _WINDOW, lstm, causal=causal, padding=_WINDOW - 1)

    context = settings.context_frames * SAMPLES_PER_FRAME // stft.hop
    attention = _Attention(settings.width, causal=settings.causal, window=context)
    steps = AlongBins(recurrence(causal=False)), AlongTime(recurrence(settings.causal)), attention
    return Chain(*(Recomputed(step) for step in steps))


class AVTFGridNet(Extractor):
    """Gives the target's spectrum itself, with no mask. The lips are joined to the input of every block."""

    Settings = GridNetSettings

    def __init__(self, settings: GridNetSettings, lip_encoder: LipEncoder) -> None:
        super().__init__(settings, lip_encoder)
        width, causal = settings.width, settings.causal
        self.stft = STFT(256)
        # There is no mask to restore the level of each bin, so the norm must not take it away.
        norm = settings.norm(partial(CumulativeNorm, per_bin=False))
        self.input = Chain(Conv(2, width, (3, 3), causal=causal), norm(width))
        self.fusions = nn.ModuleList(
            Concatenation(width, lip_encoder.width, width, self.stft, causal=causal) for _ in range(settings.blocks)
        )
        self.blocks = nn.ModuleList(_block(settings, self.stft) for _ in range(settings.blocks))
        self.output = ConvTranspose(width, 2, (3, 3), causal=causal)
        for fuse in self.fusions:  # six random ones in a row, with no residual, would leave 1e-5 of the sound
            cast(Concatenation, fuse).start_as_pass_through()
        quieten(self.output)

    def separate(self, mixture: Tensor, lips: Tensor, state: State | None = None) -> Tensor:
        x = self.input(self.stft.analyse(mixture, state), state)
        for fuse, block in zip(self.fusions, self.blocks, strict=True):
            x = block(fuse(x, lips, state), state)
        return self.stft.synthesise(self.output(x, state), mixture.shape[1], state)


MODEL = AVTFGridNet
