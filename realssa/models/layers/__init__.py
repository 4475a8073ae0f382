"""Plain PyTorch layers that the models share. One `forward` runs whole clips and chunks: see `state`."""

from realssa.models.layers.attention import HEADS, Attend, FrameAttention, GroupAttention, SequenceAttention
from realssa.models.layers.axes import AlongBins, AlongTime, DualPath, bins_as_items, items_as_bins
from realssa.models.layers.concatenation import Concatenation
from realssa.models.layers.convolution import Conv, ConvTranspose, Depthwise, Gain, GroupedLinear, Scale
from realssa.models.layers.filterbanks import STFT, Filterbank, LearnedFilterbank, complex_product, with_magnitude
from realssa.models.layers.microphones import ArrayCues, analyse_array
from realssa.models.layers.norms import BatchNorm, CumulativeNorm, GlobalNorm, GlobalThenCumulativeNorm, LayerNorm, Norm
from realssa.models.layers.positions import AddPositions, FrameCounter, position_code, rotated, sines_and_cosines
from realssa.models.layers.precision import full_precision
from realssa.models.layers.pyramid import DROPOUT, ConvFFN, DropItems, Injection, Pyramid, TopDown
from realssa.models.layers.recomputation import Recomputed, recompute
from realssa.models.layers.recurrent import LSTM, FrequencyLSTM, WindowedRecurrence
from realssa.models.layers.resampling import Downsample, ToAudioRate, ToVideoRate, Upsample, stretch
from realssa.models.layers.speaker import SpeakerHead
from realssa.models.layers.sru import SRU
from realssa.models.layers.state import (
    Chain,
    Memory,
    Residual,
    State,
    Stateful,
    advance_phase,
    frames_to_skip,
    is_first,
    with_past,
)

__all__ = [
    "DROPOUT",
    "HEADS",
    "LSTM",
    "SRU",
    "STFT",
    "AddPositions",
    "AlongBins",
    "AlongTime",
    "ArrayCues",
    "Attend",
    "BatchNorm",
    "Chain",
    "Concatenation",
    "Conv",
    "ConvFFN",
    "ConvTranspose",
    "CumulativeNorm",
    "Depthwise",
    "Downsample",
    "DropItems",
    "DualPath",
    "Filterbank",
    "FrameAttention",
    "FrameCounter",
    "FrequencyLSTM",
    "Gain",
    "GlobalNorm",
    "GlobalThenCumulativeNorm",
    "GroupAttention",
    "GroupedLinear",
    "Injection",
    "LayerNorm",
    "LearnedFilterbank",
    "Memory",
    "Norm",
    "Pyramid",
    "Recomputed",
    "Residual",
    "Scale",
    "SequenceAttention",
    "SpeakerHead",
    "State",
    "Stateful",
    "ToAudioRate",
    "ToVideoRate",
    "TopDown",
    "Upsample",
    "WindowedRecurrence",
    "advance_phase",
    "analyse_array",
    "bins_as_items",
    "complex_product",
    "frames_to_skip",
    "full_precision",
    "is_first",
    "items_as_bins",
    "position_code",
    "recompute",
    "rotated",
    "sines_and_cosines",
    "stretch",
    "with_magnitude",
    "with_past",
]  # fmt: skip
