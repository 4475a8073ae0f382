"""A teacher's features for distillation: a folder of `.npy` files, each frames × width at 25 frames a second."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from realssa.datasets import Example
from realssa.errors import RealssaError
from realssa.units import FRAME_RATE, SAMPLES_PER_FRAME

_SLACK_FRAMES = 2


@dataclass(frozen=True)
class Teacher:
    """A file is named after an example's id, or after the target's clip in its corpus, such as `s1/bbaf2n.npy`."""

    folder: Path
    width: int

    @classmethod
    def open(cls, folder: Path) -> Self:
        folder = folder.expanduser().absolute()
        if (first := next(folder.rglob("*.npy"), None)) is None:
            raise RealssaError(f"model.teacher: {folder} holds no .npy file. Give the folder of a teacher's features.")
        return cls(folder, _read(first).shape[1])

    def locate(self, example: Example) -> tuple[Path, int, int | None]:
        """The example's file, its first frame in it, and the frames of the whole clip if the file is a clip's."""
        places: list[tuple[Path, int, int | None]] = [(self.folder / f"{example.id}.npy", 0, None)]
        if example.recipe is not None:
            target = example.recipe.target
            span = (target.start // SAMPLES_PER_FRAME, target.clip.samples // SAMPLES_PER_FRAME)
            places.append((self.folder / f"{target.clip.key}.npy", *span))
        for place in places:
            if place[0].is_file():
                return place
        wanted = " or ".join(str(path) for path, *_ in places)
        raise RealssaError(f"The teacher has no features for {example.id}. Save them as {wanted}.")

    def features(self, example: Example) -> NDArray[np.float32]:
        """The example's frames × `width`, from its first frame on."""
        path, start, clip_frames = self.locate(example)
        features, frames = _read(path), clip_frames or len(example.mouth)
        if features.shape[1] != self.width or abs(len(features) - frames) > _SLACK_FRAMES:
            raise RealssaError(
                f"{path} is {features.shape}, not ({frames}, {self.width}). "
                f"Every file needs the same width and {FRAME_RATE} frames a second."
            )
        features = np.array(features[start : start + len(example.mouth)], np.float32)
        if not np.isfinite(features).all():
            raise RealssaError(f"{path} holds NaN or infinity. Compute it again.")
        return features


def _read(path: Path) -> np.ndarray:
    try:
        features = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise RealssaError(f"{path} is not an array of numbers. Write it with numpy.save.") from None
    if getattr(features, "ndim", 0) != 2 or features.dtype.kind != "f" or not features.size:
        raise RealssaError(f"{path} must hold floating-point frames × width. Write it with numpy.save.")
    return features
