"""Changes of rate. Causal forms use fixed ratios; the others stretch by the ratio of two lengths."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from realssa.models.layers.filterbanks import Filterbank
from realssa.models.layers.state import State, Stateful, advance_phase, frames_to_skip, is_first, with_past
from realssa.units import SAMPLES_PER_FRAME


def nearest_index(old: int, new: int, device: torch.device) -> Tensor:
    """The source of each of `new` positions among `old`, rounded in float32 as by PyTorch's nearest mode."""
    positions = torch.arange(new, dtype=torch.float32, device=device)
    return (positions * (old / new)).long().clamp(max=old - 1)


def stretch(x: Tensor, size: int, axis: int = 1) -> Tensor:
    """Nearest-neighbour resampling of one axis to `size`."""
    if x.shape[axis] == size:
        return x
    return x.index_select(axis, nearest_index(int(x.shape[axis]), int(size), x.device))


class Upsample(Stateful):
    """Brings `x` to the frames and bins of `like`. Causal: frame t takes frame ⌊t/factor⌋."""

    def __init__(self, factor: int, *, causal: bool = True) -> None:
        super().__init__()
        self.factor = factor
        self.streams = causal or factor == 1

    def forward(self, x: Tensor, like: Tensor, state: State | None = None) -> Tensor:
        frames = like.shape[1]
        x, start = self.sources(x, frames, state)
        if x.dim() == 4:
            x = stretch(x, like.shape[2], 2)
        if not self.streams or self.factor == 1:
            return stretch(x, frames)
        return x.repeat_interleave(self.factor, 1)[:, start : start + frames]

    def sources(self, x: Tensor, frames: int, state: State | None) -> tuple[Tensor, int]:
        """The coarse frames that `frames` fine ones need, and how many earlier fine frames the first has served."""
        memory = self.recall(state)
        if state is None or self.factor == 1:
            return x, 0
        served = advance_phase(frames, self.factor, memory)
        return with_past(x, 1, memory), served or self.factor


class Downsample(Stateful):
    """Averages `x` down to the frames and bins of `like`.

    Causal: output j is the mean of the `factor` inputs that end at j·factor, with zeros before the start.
    Otherwise, and along frequency, the mean is adaptive.
    """

    def __init__(self, factor: int, *, causal: bool = True) -> None:
        super().__init__()
        self.factor = factor
        self.streams = causal or factor == 1

    def forward(self, x: Tensor, like: Tensor, state: State | None = None) -> Tensor:
        memory, frames = self.recall(state), like.shape[1]
        if self.streams:
            skip = frames_to_skip(x.shape[1], self.factor, memory)
            x = with_past(x, self.factor - 1, memory)[:, skip : skip + frames * self.factor]
            x = x.unflatten(1, (frames, self.factor)).mean(2)
        else:
            x = _adaptive_mean(x, frames, 1)
        return _adaptive_mean(x, like.shape[2], 2) if x.dim() == 4 else x


def _adaptive_mean(x: Tensor, size: int, axis: int) -> Tensor:
    """PyTorch's adaptive average pooling along any axis, from operations that ONNX has."""
    old, size = int(x.shape[axis]), int(size)
    if old == size:
        return x
    if old % size == 0:
        return x.unflatten(axis, (size, old // size)).mean(axis + 1)
    outputs = torch.arange(size, device=x.device)[:, None]
    starts, ends = outputs * old // size, ((outputs + 1) * old + size - 1) // size
    widest = math.ceil((old + size - math.gcd(old, size)) / size)
    index = starts + torch.arange(widest, device=x.device)
    with_zero = functional.pad(x.transpose(axis, 0), (0, 0) * (x.dim() - 1) + (0, 1))
    windows = with_zero.index_select(0, torch.where(index < ends, index, old).flatten()).unflatten(0, (size, widest))
    counts = (ends - starts).to(x.dtype).view(size, *[1] * (x.dim() - 1))
    return (windows.sum(1) / counts).transpose(0, axis)


class _BetweenRates(Stateful):
    def __init__(self, filterbank: Filterbank, *, causal: bool = True) -> None:
        super().__init__()
        self.hop, self.padding = filterbank.hop, filterbank.padding
        self.causal = causal
        self.streams = causal and SAMPLES_PER_FRAME % self.hop == 0

    def forward(self, x: Tensor, frames: int, state: State | None = None) -> Tensor:
        padding = self.padding if is_first(self.recall(state)) else 0
        if not self.causal:
            return stretch(x, frames)
        sources = self.sources(torch.arange(frames, device=x.device), padding)
        return x.index_select(1, sources.clamp(0, x.shape[1] - 1))

    def sources(self, frames: Tensor, padding: int) -> Tensor:
        """The input frame that each output frame takes, where the audio's frames start `padding` samples early."""
        raise NotImplementedError


class ToAudioRate(_BetweenRates):
    """Holds video for `frames` audio frames. Causal: each takes the video frame in which its window starts."""

    def sources(self, frames: Tensor, padding: int) -> Tensor:
        return (frames * self.hop - padding) // SAMPLES_PER_FRAME


class ToVideoRate(_BetweenRates):
    """Samples audio for `frames` video frames. Causal: each takes the first audio frame that starts in it."""

    def sources(self, frames: Tensor, padding: int) -> Tensor:
        return (frames * SAMPLES_PER_FRAME + padding + self.hop - 1) // self.hop
