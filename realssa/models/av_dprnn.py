"""AV-DPRNN: the dual-path RNN of Luo et al. (2020), with the lips joined to its input."""

from pydantic import PositiveInt
from torch import Tensor, nn

from realssa.models.baseline import BaselineSettings, Masker, mask_head
from realssa.models.layers import (
    LSTM,
    AlongBins,
    AlongTime,
    Chain,
    Concatenation,
    DualPath,
    LayerNorm,
    LearnedFilterbank,
    Recomputed,
    Residual,
    State,
)
from realssa.models.lips import LipEncoder


class DPRNNSettings(BaselineSettings):
    """The number of filters, the channels between LSTMs and inside them, and the pairs of LSTMs."""

    filters: PositiveInt = 256
    width: PositiveInt = 64
    hidden: PositiveInt = 128
    blocks: PositiveInt = 6
    chunk_hop: PositiveInt = 50
    """Frames from one chunk to the next. A chunk is twice as long."""


def _step(settings: DPRNNSettings, along: type[Chain]) -> Recomputed:
    lstm = LSTM(settings.width, settings.hidden, bidirectional=not settings.causal)
    step = Residual(along(lstm, nn.Linear(lstm.outputs, settings.width)), settings.norm(LayerNorm)(settings.width))
    return Recomputed(step)


class AVDPRNN(Masker):
    """Masks filters of 40 samples, with LSTMs that run along and across chunks in turn."""

    Settings = DPRNNSettings

    def __init__(self, settings: DPRNNSettings, lip_encoder: LipEncoder) -> None:
        filters, width = settings.filters, settings.width
        super().__init__(settings, lip_encoder, LearnedFilterbank(filters, 40), rectified=True)
        self.audio = Chain(settings.norm()(filters), nn.Linear(filters, width, bias=False))
        self.fuse = Concatenation(width, lip_encoder.width, width, self.filterbank, causal=settings.causal, bias=False)
        steps = (_step(settings, along) for _ in range(settings.blocks) for along in (AlongBins, AlongTime))
        self.dual_path = DualPath(settings.chunk_hop, Chain(*steps))
        self.head = mask_head(width, filters, bias=False)
        self.start_xavier_normal()
        self.start_quiet()

    def mask(self, encoding: Tensor, lips: Tensor, state: State | None) -> Tensor:
        return self.head(self.dual_path(self.fuse(self.audio(encoding, state), lips, state), state))


MODEL = AVDPRNN
