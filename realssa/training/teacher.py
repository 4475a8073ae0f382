"""Teachers for distillation. Each gives an example's features as frames × width, at 25 frames a second."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from realssa.datasets import Example
from realssa.errors import RealssaError
from realssa.training.crops import fitted
from realssa.units import FRAME_RATE, SAMPLES_PER_FRAME, first_microphone

_SLACK_FRAMES = 2


class SoundTeacher:
    """The log spectrum of the target's voice in bands of growing width, standardised over the clip."""

    width = 32

    def features(self, example: Example) -> NDArray[np.float32]:
        """Frames × `width`."""
        frames = fitted(first_microphone(example.target), len(example.mouth)).reshape(-1, SAMPLES_PER_FRAME)
        power = np.abs(np.fft.rfft(frames * np.hanning(SAMPLES_PER_FRAME))) ** 2
        edges = np.geomspace(28, power.shape[1] + 26, self.width + 1)[:-1].astype(int) - 26  # close to the mel scale
        bands = np.add.reduceat(power, edges, axis=1)
        levels = np.log(bands + 1e-5 * bands.max() + 1e-20)
        levels -= levels.mean(0)
        return (levels / (levels.std() + 1e-3)).astype(np.float32)


@dataclass(frozen=True)
class StoredTeacher:
    """A folder of `.npy` files, each named after an example's id or after the key of its target's clip."""

    folder: Path
    width: int

    @classmethod
    def open(cls, folder: Path) -> Self:
        """The teacher in `folder`, whose first file gives the width."""
        folder = folder.expanduser().absolute()
        if (first := next(folder.rglob("*.npy"), None)) is None:
            raise RealssaError(f"model.teacher: {folder} holds no .npy file. Give the folder of a teacher's features.")
        return cls(folder, _read(first).shape[1])

    def features(self, example: Example) -> NDArray[np.float32]:
        """Frames × `width`."""
        path, stored = self.find(example, len(example.mouth))
        features = np.array(stored, np.float32)
        if not np.isfinite(features).all():
            raise RealssaError(f"{path} holds NaN or infinity. Compute it again.")
        return features

    def find(self, example: Example, frames: int) -> tuple[Path, np.ndarray]:
        """The file for an example of so many frames, and its share of that file, not yet read."""
        spans = {self.folder / f"{example.id}.npy": (0, frames)}
        if example.recipe is not None:
            clip, start = example.recipe.target.clip, example.recipe.target.start
            spans[self.folder / f"{clip.key}.npy"] = (start // SAMPLES_PER_FRAME, clip.samples // SAMPLES_PER_FRAME)
        if (path := next(filter(Path.is_file, spans), None)) is None:
            wanted = " or ".join(map(str, spans))
            raise RealssaError(f"The teacher has no features for {example.id}. Save them as {wanted}.")
        stored, (first, expected) = _read(path), spans[path]
        if stored.shape[1] != self.width or abs(len(stored) - expected) > _SLACK_FRAMES:
            raise RealssaError(
                f"{path} is {stored.shape}, not ({expected}, {self.width}). "
                f"Every file needs the same width and {FRAME_RATE} frames a second."
            )
        return path, stored[first : first + frames]


def _read(path: Path) -> np.ndarray:
    try:
        features = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise RealssaError(f"{path} is not an array of numbers. Write it with numpy.save.") from None
    if getattr(features, "ndim", 0) != 2 or features.dtype.kind != "f" or not features.size:
        raise RealssaError(f"{path} must hold floating-point frames × width. Write it with numpy.save.")
    return features
