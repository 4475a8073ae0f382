"""What further microphones tell about each time-frequency point of the first."""

import torch
from torch import Tensor
from torch.nn import functional

from realssa.models.layers.filterbanks import STFT
from realssa.models.layers.state import State, Stateful, with_past
from realssa.units import SAMPLE_RATE

_MEMORY_S = 1.0  # long enough to find the main direction, and short enough to follow a talker who walks
_QUIETEST = 1e-8  # a floor for the power of a point
_LEAST_SPREAD = 1e-4  # of squared deviations; where microphones agree better than this, rounding would decide


def analyse_array(stft: STFT, mixture: Tensor, state: State | None) -> Tensor:
    """batch × microphones × samples → batch × microphones × frames × bins × (real, imaginary)."""
    return stft.analyse(mixture.flatten(0, 1), state).unflatten(0, mixture.shape[:2])


class ArrayCues(Stateful):
    """The result of `analyse_array` → batch × frames × bins × `width`. It has no weights, and suits any array.

    A talker may stand anywhere, so a raw phase difference says little. Each further microphone X is therefore
    predicted from the first, X₁, by the complex gain h that fits the last second best: that of the loudest source.
    The deviation z = (X/X₁ − h) / its usual size is small where that source dominates, and its phase tells the others
    apart. A microphone's cues are both parts of z, its size, the usual size, and the sine of the raw phase difference.
    The first cue of all is the point's power over that of its bin in the last second.
    """

    def __init__(self, stft: STFT, microphones: int) -> None:
        super().__init__()
        self.frames, self.width = round(_MEMORY_S * SAMPLE_RATE / stft.hop), 1 + 5 * (microphones - 1)

    def forward(self, spectra: Tensor, state: State | None = None) -> Tensor:
        memory, (real, imaginary) = self.recall(state), spectra.unbind(-1)
        powers = real.square() + imaginary.square() + _QUIETEST
        first, others = powers[:, :1], powers[:, 1:]
        cross_real = real[:, 1:] * real[:, :1] + imaginary[:, 1:] * imaginary[:, :1]
        cross_imaginary = imaginary[:, 1:] * real[:, :1] - real[:, 1:] * imaginary[:, :1]

        products = with_past(torch.cat([powers, cross_real, cross_imaginary], 1), self.frames - 1, memory, axis=2)
        totals = functional.pad(products.double().cumsum(2), (0, 0, 1, 0))
        recent = (totals[:, :, self.frames :] - totals[:, :, : -self.frames]).to(spectra.dtype)
        recent_first = torch.maximum(recent[:, :1], first)
        relative_power, h_real, h_imaginary = (recent[:, 1:] / recent_first).chunk(3, 1)

        spread = (relative_power - h_real.square() - h_imaginary.square()).clamp(min=0) + _LEAST_SPREAD
        off_real, off_imaginary = cross_real / first - h_real, cross_imaginary / first - h_imaginary
        off = off_real.square() + off_imaginary.square() + _LEAST_SPREAD
        bound = (off + spread).rsqrt()  # keeps z inside the unit circle
        cues = [
            (first / recent_first * self.frames).log() / 4,
            2 * off_real * bound,
            2 * off_imaginary * bound,
            (off / spread).log() / 2,
            spread.log() / 4 + 1,
            cross_imaginary * first.rsqrt() * others.rsqrt(),
        ]
        return torch.cat(cues, 1).movedim(1, 3)
