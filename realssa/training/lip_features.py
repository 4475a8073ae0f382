"""Features of a frozen lip encoder, computed once for each clip and kept in the cache."""

import hashlib
import json
import time
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from realssa.datasets import Example
from realssa.models.lips import LipEncoder
from realssa.provenance import code_digests
from realssa.storage.atomic import write_atomically
from realssa.storage.folders import cache_folder
from realssa.training.crops import cut_frames
from realssa.units import Mouth


@dataclass(frozen=True)
class Miss:
    """A window of a clip that the cache lacks, with all the clip's frames. Without a `path` it is not kept."""

    path: Path | None
    start: int
    frames: Mouth
    read_s: float
    """How long the training process itself spent reading `frames`."""


def weights_digest(encoder: nn.Module) -> str:
    """Equal for equal weights."""
    tensors = {key: value.contiguous() for key, value in encoder.state_dict().items()}
    return hashlib.sha256(safetensors.torch.save(tensors)).hexdigest()[:16]


def has_passing_lips(fresh: Example) -> bool:
    """Whether a fresh mixture's lips are its own alone, as under bad video, and so are not worth keeping."""
    return "+" in fresh.mouth_key


class LipCache:
    """Loaders `look_up` features. The process that holds the encoder then `fill`s in those that they did not find.

    Features are of whole clips, plain or mirrored, and are always rounded to float16, so that a warm cache trains the
    same weights as a cold one. A file ends with a checksum of its name and content, and is believed only by that.
    """

    def __init__(self, encoder: LipEncoder, fresh: bool = False) -> None:
        code = json.dumps(code_digests(encoder, within=("models",)))
        name = hashlib.sha256(f"{weights_digest(encoder)} {code}".encode()).hexdigest()[:16]
        self.folder, self.width = cache_folder("lip-features-2") / name, encoder.width
        self._fresh = fresh

    def look_up(self, example: Example, start: int, length: int, mirrored: bool) -> dict[str, Any]:
        """`lips`, frames × channels, and `miss`. Unless that is None, `lips` is zeros for now."""
        name = hashlib.sha256(f"{example.mouth_key} {mirrored}".encode()).hexdigest()[:32]
        path = self.folder / name[:2] / name
        if (whole := self._read(path)) is not None:
            return {"lips": cut_frames(whole, start, length), "miss": None}
        began = time.monotonic()
        frames = np.array(example.mouth[:, :, ::-1] if mirrored else example.mouth)
        read_s = 0.0 if torch.utils.data.get_worker_info() else time.monotonic() - began
        miss = Miss(None if self._fresh and has_passing_lips(example) else path, start, frames, read_s)
        return {"lips": np.zeros((length, self.width), np.float16), "miss": miss}

    def fill(self, lips: Tensor, misses: list[Miss | None], encoder: nn.Module) -> None:
        """Write the missed rows of `lips`, batch × frames × channels, and keep their clips' features."""
        for row, miss in enumerate(misses):
            if miss is None:
                continue
            whole = self._read(miss.path) if miss.path else None  # an earlier batch may have had the same clip
            if whole is None:
                with torch.no_grad():
                    whole = encoder(torch.from_numpy(miss.frames).to(lips.device)[None])[0].half().cpu().numpy()
                if miss.path:
                    write_atomically(miss.path, whole.tobytes() + _checksum(miss.path, whole.tobytes()))
            lips[row] = torch.from_numpy(cut_frames(whole, miss.start, lips.shape[1]))

    def _read(self, path: Path) -> np.ndarray | None:
        try:
            stored = memoryview(path.read_bytes())
        except OSError:
            return None
        content, checksum = stored[:-4], stored[-4:]
        if not content or checksum != _checksum(path, content):
            return None
        return np.frombuffer(content, np.float16).reshape(-1, self.width)


def _checksum(path: Path, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(4, "little")
