"""The rows that need no model: doing nothing, an oracle mask, and the answer itself."""

from collections.abc import Callable

import numpy as np
import torch

from realssa.datasets import Example
from realssa.units import Audio, first_microphone

_WINDOW, _HOP = 512, 128


def mixture(example: Example) -> Audio:
    """Doing nothing: the first microphone's samples."""
    return first_microphone(example.mixture)


def clean_target(example: Example) -> Audio:
    """The reference itself."""
    return first_microphone(example.target)


def ideal_ratio_mask(example: Example) -> Audio:
    """The mixture's STFT times √(|S|² / (|S|² + |N|²)), where N is everything but the target S."""
    heard, target = mixture(example), clean_target(example)
    window = torch.hann_window(_WINDOW)
    signals = torch.from_numpy(np.stack([target, heard - target]))
    wanted, rest = torch.stft(signals, _WINDOW, _HOP, window=window, pad_mode="constant", return_complex=True)
    mask = wanted.abs() / torch.hypot(wanted.abs(), rest.abs()).clamp(min=1e-12)
    return torch.istft(mask * (wanted + rest), _WINDOW, _HOP, window=window, length=len(heard)).numpy()


REFERENCES: dict[str, Callable[[Example], Audio]] = {
    "mixture": mixture,
    "ideal-ratio-mask": ideal_ratio_mask,
    "clean-target": clean_target,
}
