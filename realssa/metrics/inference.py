"""What the metrics' networks share: how they run, and their mel front end, which has librosa's conventions."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from realssa.units import SAMPLE_RATE


@contextmanager
def inference() -> Iterator[None]:
    """No gradients, and on a GPU no TensorFloat-32, which would move scores in their third decimal."""
    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def magnitudes(signals: Tensor, size: int, hop: int, fft_size: int = 0, padding: str = "constant") -> Tensor:
    """… × samples → … × frames × bins, with centred Hann windows. Past its ends a signal is zero, or reflected."""
    padded = torch.nn.functional.pad(signals[None], (size // 2, size // 2), padding)[0]
    frames = padded.unfold(-1, size, hop) * torch.hann_window(size, device=signals.device)
    return torch.fft.rfft(frames, fft_size or size).abs()


@functools.cache
def mel_filters(size: int, bands: int, device: torch.device, top_hz: float = SAMPLE_RATE / 2) -> Tensor:
    """Bins × bands: triangles of equal area on Slaney's scale, which is linear up to 1 kHz (15 mel)."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(top_hz / 1000) / step, bands + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    bins = np.fft.rfftfreq(size, 1 / SAMPLE_RATE)
    triangles = [np.interp(bins, corners[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return torch.tensor(np.transpose(triangles) * 2 / (corners[2:] - corners[:-2]), dtype=torch.float32, device=device)
