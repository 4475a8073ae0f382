"""What the baselines have in common: their settings, masking a learned filterbank's output, heads and lip stacks."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from realssa.models.base import Extractor, ModelSettings, OneMicrophoneSettings, Outputs
from realssa.models.layers import (
    BatchNorm,
    Chain,
    CumulativeNorm,
    Depthwise,
    GlobalNorm,
    LearnedFilterbank,
    Norm,
    Residual,
    Scale,
    State,
)
from realssa.models.lips import LipEncoder

CONTEXT_FRAMES = 52
"""The video frames that causal attention looks back over: all of a 2 s training crop, padding included."""


class BaselineSettings(OneMicrophoneSettings):
    """What every baseline with a causal form can be told."""

    global_norm: bool = False
    """Use gLN in the causal form too, as the authors' releases do. The model then reads the whole clip."""

    def norm(self, causal_norm: Norm = CumulativeNorm) -> Norm:
        """gLN, or what stands in for it in the causal form."""
        return causal_norm if self.causal and not self.global_norm else GlobalNorm


class Masker(Extractor):
    """A model that multiplies the output of a learned filterbank by a mask. A subclass implements `mask`."""

    def __init__(
        self, settings: ModelSettings, lip_encoder: LipEncoder, filterbank: LearnedFilterbank, *, rectified: bool
    ) -> None:
        super().__init__(settings, lip_encoder)
        self.filterbank, self.rectified = filterbank, rectified
        self.encoding_width = filterbank.encoder.out_features

    def mask(self, encoding: Tensor, lips: Tensor, state: State | None) -> Tensor:
        """batch × frames × filters, like `encoding`."""
        raise NotImplementedError

    def encode(self, audio: Tensor, state: State | None = None) -> Tensor:
        encoding = self.filterbank.analyse(audio, state)
        return encoding.relu() if self.rectified else encoding

    def outputs(self, mixture: Tensor, lips: Tensor, state: State | None = None) -> Outputs:
        encoding = self.encode(mixture, state)
        masked = encoding * self.mask(encoding, lips, state)
        return Outputs(self.filterbank.synthesise(masked, mixture.shape[1], state), masked)

    def start_quiet(self) -> None:
        """`quieten` the filterbank's decoder."""
        quieten(self.filterbank.decoder)

    def start_xavier_normal(self) -> None:
        """Draw every weight matrix outside the lip encoder again."""
        for name, weight in self.named_parameters():
            if weight.dim() > 1 and not name.startswith("lip_encoder."):
                nn.init.xavier_normal_(weight)


@torch.no_grad()
def quieten(decoder: nn.Module) -> None:
    """Turn a new network's last linear layer down by 30 dB.

    Under the SNR loss, a network that starts loud and unlike the mixture learns silence first, and a ReLU mask that
    closes on the way may never reopen.
    """
    for parameter in decoder.parameters():
        parameter.mul_(0.03)


def padded_filterbank(filters: int, length: int, hop: int, padding: int) -> LearnedFilterbank:
    """A filterbank whose filters start as Xavier-uniform convolutions with one input channel."""
    filterbank, bound = LearnedFilterbank(filters, length, hop, padding), (6 / (length * (1 + filters))) ** 0.5
    for weight in filterbank.parameters():
        nn.init.uniform_(weight, -bound, bound)
    return filterbank


def mask_head(inputs: int, outputs: int, *, bias: bool = True) -> nn.Module:
    """PReLU → linear → ReLU."""
    return nn.Sequential(nn.PReLU(), nn.Linear(inputs, outputs, bias=bias), nn.ReLU())


def projection(inputs: int, outputs: int, norm: Norm, activation: Callable[[], nn.Module] = nn.PReLU) -> Chain:
    """Linear → norm → activation."""
    return Chain(nn.Linear(inputs, outputs), norm(outputs), activation())


def re_entry(width: int, activation: Callable[[], nn.Module] = nn.PReLU) -> nn.Module:
    """What a stream goes through between two passes of a block."""
    return nn.Sequential(Scale(width), activation())


class GatedHead(nn.Module):
    """The mask head of SepFormer and MossFormer: ReLU(W(tanh(Ax + a) ⊙ σ(Bx + b))), with three square matrices."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.value, self.gate = nn.Linear(width, width), nn.Linear(width, width)
        self.output = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.value(x).tanh() * self.gate(x).sigmoid()).relu()


def adapter(inputs: int, outputs: int) -> nn.Module:
    """A linear map for a lip encoder of another width than the model's own, and otherwise nothing."""
    return nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs)


def visual_stack(inputs: int, width: int, *, causal: bool) -> Chain:
    """Five residual units of separable convolutions over three frames."""
    units = (
        Residual(
            nn.ReLU(),
            BatchNorm(width),
            Depthwise(width, 3, bias=False, causal=causal),
            nn.PReLU(),
            BatchNorm(width),
            nn.Linear(width, width, bias=False),
        )
        for _ in range(5)
    )
    return Chain(adapter(inputs, width), *units)
