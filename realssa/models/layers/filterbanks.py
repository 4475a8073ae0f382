"""From samples to frames and back.

Frame t covers samples t·hop − padding onwards. A causal filterbank reads zeros beyond both ends of a clip and makes
every frame that starts inside it, so a whole clip is the same as a stream followed by silence.
In a stream, the first chunk has `lookahead` samples more than it gives back; the others are whole hops.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.errors import RealssaError
from realssa.models.layers.precision import full_precision
from realssa.models.layers.state import State, Stateful, is_first


class Filterbank(Stateful):
    """The framing and overlap-add that all filterbanks share."""

    def __init__(self, length: int, hop: int, padding: int) -> None:
        super().__init__()
        self.length, self.hop, self.padding = length, hop, padding
        self.lookahead = length - hop
        self.streams = padding % hop == 0

    def cut(self, audio: Tensor, state: State | None) -> Tensor:
        """batch × samples → batch × frames × length."""
        memory = self.recall(state)
        if state is None:
            audio = functional.pad(audio, (0, -(audio.shape[1] + self.padding) % self.hop + self.lookahead))
        audio = torch.cat([memory["past"], audio], 1) if memory else functional.pad(audio, (self.padding, 0))
        memory["past"] = audio[:, audio.shape[1] - self.lookahead :]
        return audio.unfold(1, self.length, self.hop)

    def join(self, frames: Tensor, samples: int, state: State | None) -> Tensor:
        """Overlap-add batch × frames × length. A whole clip is cut to `samples`; a chunk gives what is final."""
        memory = self.recall(state)
        count, parts = frames.shape[1], -(-self.length // self.hop)
        frames = functional.pad(frames, (0, parts * self.hop - self.length))
        pieces = [functional.pad(piece, (0, 0, i, parts - 1 - i)) for i, piece in enumerate(frames.split(self.hop, 2))]
        audio = sum(pieces[1:], pieces[0]).flatten(1)
        if state is None:
            return audio[:, self.padding : self.padding + samples]
        if "overlap" in memory:
            audio = audio + functional.pad(memory["overlap"], (0, count * self.hop))
        memory["overlap"] = audio[:, count * self.hop :]
        return audio[:, (self.padding if is_first(memory) else 0) : count * self.hop]


class LearnedFilterbank(Filterbank):
    """`filters` learned filters of `length` samples, without bias or activation. `hop` defaults to half the length."""

    def __init__(self, filters: int, length: int, hop: int | None = None, padding: int = 0) -> None:
        super().__init__(length, hop or length // 2, padding)
        self.encoder = nn.Linear(length, filters, bias=False)
        self.decoder = nn.Linear(filters, length, bias=False)

    def analyse(self, audio: Tensor, state: State | None = None) -> Tensor:
        """batch × samples → batch × frames × filters."""
        return self.encoder(self.cut(audio, state))

    def synthesise(self, frames: Tensor, samples: int, state: State | None = None) -> Tensor:
        """batch × frames × filters → batch × samples, in full precision."""
        return self.join(self.decoder(frames).to(self.decoder.weight.dtype), samples, state)


class STFT(Filterbank):
    """An unnormalised, centred STFT with a periodic Hann window and half overlap, always in full precision.

    With `causal=False` the clip is reflected at its ends, as `torch.stft` does. The transform is a matrix product,
    which every ONNX runtime has.
    """

    analysis: Tensor
    synthesis: Tensor

    def __init__(self, length: int = 256, *, causal: bool = True) -> None:
        super().__init__(length, length // 2, length // 2)
        self.bins = length // 2 + 1
        self.streams = causal
        window = torch.hann_window(length, dtype=torch.float64)
        analysis = torch.view_as_real(torch.fft.rfft(torch.diag(window))).flatten(1)
        unit_spectra = torch.view_as_complex(torch.eye(2 * self.bins, dtype=torch.float64).view(-1, self.bins, 2))
        synthesis = torch.fft.irfft(unit_spectra) * window / (window**2 + window.roll(self.hop) ** 2)
        self.register_buffer("analysis", analysis.float(), persistent=False)
        self.register_buffer("synthesis", synthesis.float(), persistent=False)

    def analyse(self, audio: Tensor, state: State | None = None) -> Tensor:
        """batch × samples → batch × frames × bins × (real, imaginary)."""
        if self.streams or state is not None:
            frames = self.cut(audio, state)
        elif audio.shape[1] > self.padding:
            frames = functional.pad(audio, (self.padding, self.padding), "reflect").unfold(1, self.length, self.hop)
        else:
            raise RealssaError(f"The mixture has {audio.shape[1]} samples; this model needs over {self.padding}.")
        with full_precision(audio):
            return self.transform(frames.to(self.analysis.dtype))

    def synthesise(self, spectrum: Tensor, samples: int, state: State | None = None) -> Tensor:
        """batch × frames × bins × (real, imaginary) → batch × samples."""
        with full_precision(spectrum):
            return self.join(self.invert(spectrum.to(self.synthesis.dtype)), samples, state)

    def transform(self, frames: Tensor) -> Tensor:
        """The spectra of batch × frames × length, under the window."""
        return (frames @ self.analysis).reshape(frames.shape[0], -1, self.bins, 2)

    def invert(self, spectrum: Tensor) -> Tensor:
        """batch × frames × length, weighted so that they add up to the signal."""
        return spectrum.flatten(2) @ self.synthesis


def with_magnitude(spectrum: Tensor) -> Tensor:
    """(real, imaginary) → (real, imaginary, magnitude), with a floor that keeps the gradient finite."""
    return torch.cat([spectrum, (spectrum.square().sum(-1, keepdim=True) + 2.0**-23).sqrt()], -1)


def complex_product(a: Tensor, b: Tensor) -> Tensor:
    """The product of two maps whose channels are real parts followed by imaginary parts."""
    (a_real, a_imaginary), (b_real, b_imaginary) = a.chunk(2, -1), b.chunk(2, -1)
    real = torch.addcmul(a_real * b_real, a_imaginary, b_imaginary, value=-1)
    return torch.cat([real, torch.addcmul(a_real * b_imaginary, a_imaginary, b_real)], -1)
