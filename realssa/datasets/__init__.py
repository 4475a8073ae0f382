"""Data sets: our shards and manifest, their verification, and others' formats."""

import os
from pathlib import Path

from realssa.corpora.split_names import SPLIT_NAMES
from realssa.datasets.base import Dataset, Example
from realssa.errors import RealssaError

__all__ = ["Dataset", "Example", "load"]


def load(path: str | Path, split: str | None = None) -> Dataset:
    """The examples of a data set, or of its split `train`, `val`, `test` or `unseen`. Items are read on access.

    `path` is a generated set, RealSSA-Sim, RealSSA-Real, a 2Mix set, a ClearerVoice list or a folder of videos.

    >>> import realssa
    >>> example = realssa.load("realssa-data", "test")[0]
    >>> example.mixture.dtype, example.mouth.shape[1:]
    (dtype('float32'), (96, 96))
    """
    folder = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100  links stay: files are sought beside them
    if not folder.exists():
        raise RealssaError(f"There is no data set at {path}. Make one with `realssa generate`, or check the path.")
    if split is not None:
        split = SPLIT_NAMES.get(split.strip().lower(), split.strip().lower())
    if is_ours(folder):
        from realssa.datasets.simulated import SimulatedSet

        return SimulatedSet(folder, split)
    from realssa.datasets.foreign import open_foreign

    return open_foreign(folder, split)


def is_ours(folder: Path) -> bool:
    """Whether `realssa generate` has written to `folder`. Such a folder is never read as another format."""
    from realssa.datasets.card import CARD, MANIFEST, UNFINISHED

    return any((folder / name).exists() for name in (CARD, MANIFEST, UNFINISHED))
