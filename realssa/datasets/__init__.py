"""Data sets: our shards and manifest, their verification, and others' formats."""

from pathlib import Path

from realssa.datasets.base import Dataset, Example
from realssa.errors import RealssaError

__all__ = ["Dataset", "Example", "load"]

_SPLIT_NAMES = {"tr": "train", "cv": "val", "dev": "val", "valid": "val", "validation": "val", "tt": "test"}


def load(path: str | Path, split: str | None = None) -> Dataset:
    """The examples of a data set, or of its split `train`, `val` or `test`. Audio and frames are read on access.

    >>> example = load("realssa-data", "test")[0]
    >>> example.mixture.shape, example.mouth.shape
    ((64000,), (100, 96, 96))
    """
    from realssa.datasets.simulated import SimulatedSet

    folder = Path(path).expanduser().absolute()
    if not folder.exists():
        raise RealssaError(f"There is no data set at {path}. Make one with `realssa generate`, or check the path.")
    if split is not None:
        split = _SPLIT_NAMES.get(split.strip().lower(), split.strip().lower())
    return SimulatedSet(folder, split)
