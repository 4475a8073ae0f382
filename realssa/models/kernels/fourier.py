"""The STFT by fast Fourier transforms. The plain layer multiplies by a matrix, so that it can be exported."""

import torch
from torch import Tensor

from realssa.models.layers import STFT


class FastSTFT(STFT):
    """The first column and row of the plain layer's matrices are its two windows, as they belong to frequency 0."""

    def transform(self, frames: Tensor) -> Tensor:
        return torch.view_as_real(torch.fft.rfft(frames * self.analysis[:, 0]))

    def invert(self, spectrum: Tensor) -> Tensor:
        return torch.fft.irfft(torch.complex(*spectrum.unbind(-1)), norm="forward") * self.synthesis[0]
