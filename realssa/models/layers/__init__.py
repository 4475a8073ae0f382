"""Layers that the models share. The same code runs whole clips and chunks: see `state`."""

from realssa.models.layers.attention import Attend, FrameAttention
from realssa.models.layers.convolution import Conv, ConvTranspose, Scale, depthwise
from realssa.models.layers.cpu import Linear, PReLU, linear, plain_layers
from realssa.models.layers.filterbanks import STFT, Filterbank, LearnedFilterbank, complex_product, with_magnitude
from realssa.models.layers.norms import (
    BatchNorm,
    CumulativeNorm,
    GlobalNorm,
    GlobalThenCumulativeNorm,
    LayerNorm,
    Norm,
)
from realssa.models.layers.pyramid import Injection, Pyramid, TopDown
from realssa.models.layers.recurrent import LSTM, FrequencyLSTM
from realssa.models.layers.resampling import Pool, ToAudioRate, ToVideoRate, Upsample, stretch
from realssa.models.layers.speaker import SpeakerHead
from realssa.models.layers.state import Chain, Memory, Residual, State, Stateful, advance_phase, is_first, with_past

__all__ = [
    "LSTM",
    "STFT",
    "Attend",
    "BatchNorm",
    "Chain",
    "Conv",
    "ConvTranspose",
    "CumulativeNorm",
    "Filterbank",
    "FrameAttention",
    "FrequencyLSTM",
    "GlobalNorm",
    "GlobalThenCumulativeNorm",
    "Injection",
    "LayerNorm",
    "LearnedFilterbank",
    "Linear",
    "Memory",
    "Norm",
    "PReLU",
    "Pool",
    "Pyramid",
    "Residual",
    "Scale",
    "SpeakerHead",
    "State",
    "Stateful",
    "ToAudioRate",
    "ToVideoRate",
    "TopDown",
    "Upsample",
    "advance_phase",
    "complex_product",
    "depthwise",
    "is_first",
    "linear",
    "plain_layers",
    "stretch",
    "with_magnitude",
    "with_past",
]  # fmt: skip
