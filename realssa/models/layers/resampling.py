"""Changes of rate. Causal forms use fixed ratios; the others stretch by the ratio of two lengths."""

from functools import cache, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from realssa.models.layers.filterbanks import Filterbank
from realssa.models.layers.state import State, Stateful, advance_phase, is_first, with_past
from realssa.units import SAMPLES_PER_FRAME

Index = NDArray[np.int64]


@lru_cache(maxsize=256)
def nearest_index(old: int, new: int) -> Index:
    """The source of each of `new` positions among `old`, rounded in float32 as by PyTorch's nearest mode."""
    ratio = np.float32(old) / np.float32(new)
    return np.minimum((np.arange(new, dtype=np.float32) * ratio).astype(np.int64), old - 1)


def take(x: Tensor, axis: int, index: Index) -> Tensor:
    return x.index_select(axis, _beside(x, index))


def _beside(x: Tensor, index: Index) -> Tensor:
    index = index.astype(np.int64, copy=False)
    return torch.from_numpy(index) if x.is_cpu else _uploaded(index.tobytes(), x.device)


@cache
def _uploaded(index: bytes, device: torch.device) -> Tensor:
    """Kept for good: a CUDA graph may not copy from the host, and reads this address at every replay."""
    with torch.inference_mode(False):
        return torch.tensor(np.frombuffer(index, np.int64), device=device)


def stretch(x: Tensor, size: int, axis: int = 1) -> Tensor:
    """Nearest-neighbour resampling of one axis to `size`."""
    return x if x.shape[axis] == size else take(x, axis, nearest_index(int(x.shape[axis]), int(size)))


class Upsample(Stateful):
    """Brings `x` to the frames and bins of `like`. Causal: frame t takes frame ⌊t/factor⌋."""

    def __init__(self, factor: int, *, causal: bool = True) -> None:
        super().__init__()
        self.factor = factor
        self.streams = causal or factor == 1

    def sources(self, x: Tensor, frames: int, state: State | None) -> tuple[Tensor, Index]:
        """Coarse frames, and which of them each of `frames` fine frames takes."""
        memory, frames = self.recall(state), int(frames)
        if not self.streams:
            return x, nearest_index(int(x.shape[1]), frames)
        if state is None or self.factor == 1:
            return x, np.arange(frames) // self.factor
        phase = advance_phase(frames, self.factor, memory)
        return with_past(x, 1, memory), (np.arange(frames) + phase) // self.factor + (phase == 0)

    def forward(self, x: Tensor, like: Tensor, state: State | None = None) -> Tensor:
        x, index = self.sources(x, like.shape[1], state)
        return take(stretch(x, like.shape[2], 2) if x.dim() == 4 else x, 1, index)


class Pool(Stateful):
    """Averages `x` down to the frames and bins of `like`. Causal: output j is the mean of the `factor` inputs
    that end at j·factor, with zeros before the start. Otherwise, and along frequency, the mean is adaptive."""

    def __init__(self, factor: int, *, causal: bool = True) -> None:
        super().__init__()
        self.factor = factor
        self.streams = causal or factor == 1

    def forward(self, x: Tensor, like: Tensor, state: State | None = None) -> Tensor:
        memory, frames = self.recall(state), like.shape[1]
        if self.streams:
            skip = -advance_phase(x.shape[1], self.factor, memory) % self.factor
            x = with_past(x, self.factor - 1, memory)[:, skip : skip + frames * self.factor]
            x = x.reshape(x.shape[0], frames, self.factor, *x.shape[2:]).mean(2)
        else:
            x = _adaptive_mean(x, frames, 1)
        return _adaptive_mean(x, like.shape[2], 2) if x.dim() == 4 else x


def _adaptive_mean(x: Tensor, size: int, axis: int) -> Tensor:
    old, size = int(x.shape[axis]), int(size)
    if old == size:
        return x
    starts, ends = np.arange(size) * old // size, -(-np.arange(1, size + 1) * old // size)
    index = starts[:, None] + np.arange((ends - starts).max())
    padded = functional.pad(x.transpose(axis, 0), (0, 0) * (x.dim() - 1) + (0, 1))
    windows = take(padded, 0, np.where(index < ends[:, None], index, old).ravel())
    counts = _beside(x, ends - starts).to(x.dtype).view(-1, *[1] * (x.dim() - 1))
    return (windows.view(*index.shape, *padded.shape[1:]).sum(1) / counts).transpose(0, axis)


class _BetweenRates(Stateful):
    def __init__(self, filterbank: Filterbank, *, causal: bool = True) -> None:
        super().__init__()
        self.hop, self.padding = filterbank.hop, filterbank.padding
        self.causal = causal
        self.streams = causal and SAMPLES_PER_FRAME % self.hop == 0


class ToAudioRate(_BetweenRates):
    """Holds video for `frames` audio frames. Causal: each takes the video frame in which its window starts."""

    def forward(self, video: Tensor, frames: int, state: State | None = None) -> Tensor:
        first = is_first(self.recall(state))
        if not self.causal:
            return stretch(video, frames)
        starts = np.arange(int(frames)) * self.hop - self.padding * first
        return take(video, 1, (starts // SAMPLES_PER_FRAME).clip(0, int(video.shape[1]) - 1))


class ToVideoRate(_BetweenRates):
    """Samples audio for `frames` video frames. Causal: each takes the first audio frame that starts in it."""

    def forward(self, audio: Tensor, frames: int, state: State | None = None) -> Tensor:
        first = is_first(self.recall(state))
        if not self.causal:
            return stretch(audio, frames)
        starts = np.arange(int(frames)) * SAMPLES_PER_FRAME + self.padding * first
        return take(audio, 1, (-(-starts // self.hop)).clip(0, int(audio.shape[1]) - 1))
