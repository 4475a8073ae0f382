"""Features of a frozen lip encoder, computed once for each clip and kept in the cache."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from realssa.datasets import Example
from realssa.storage.atomic import atomic_path
from realssa.storage.folders import cache_folder
from realssa.training.crops import augment, cut_frames
from realssa.units import Mouth


class Lips(NamedTuple):
    """A window of a clip: its cached features (frames first), or else the whole clip's frames to encode."""

    path: Path
    start: int
    length: int
    features: np.ndarray | None
    frames: Mouth | None


def weights_digest(encoder: nn.Module) -> str:
    return hashlib.sha256(
        safetensors.torch.save({k: v.contiguous() for k, v in encoder.state_dict().items()})
    ).hexdigest()[:16]


class LipCache:
    """Loaders `look_up`; the process that holds the encoder `complete`s what they did not find.

    Features are of whole clips, centre-cropped, plain or mirrored, and are always rounded to float16,
    so that a warm cache trains the same weights as a cold one.
    """

    def __init__(self, encoder: nn.Module) -> None:
        self.folder = cache_folder("lip-features-1") / weights_digest(encoder)

    def look_up(self, example: Example, start: int, length: int, mirrored: bool) -> Lips:
        name = hashlib.sha256(f"{example.mouth_key} {mirrored}".encode()).hexdigest()[:32]
        path = self.folder / name[:2] / f"{name}.npy"
        try:
            whole = np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError):  # absent, or cut short
            frames = augment(example.mouth, None)
            return Lips(path, start, length, None, frames[:, :, ::-1].copy() if mirrored else frames)
        return Lips(path, start, length, np.asarray(cut_frames(whole, start, length)), None)

    @staticmethod
    def complete(batch: list[Lips], encoder: nn.Module, device: torch.device) -> Tensor:
        """Batch × frames × channels."""
        windows = []
        for lips in batch:
            features = lips.features
            if features is None:
                with torch.no_grad(), torch.autocast(device.type, enabled=False):
                    whole = encoder(torch.as_tensor(lips.frames, device=device)[None])[0].half().cpu().numpy()
                with atomic_path(lips.path) as temporary:
                    np.save(temporary, whole)
                features = cut_frames(whole, lips.start, lips.length)
            windows.append(features)
        return torch.as_tensor(np.stack(windows), device=device).float()
