"""What the trainer needs to know about a task."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from realssa.datasets import Dataset, Example

type Batch = dict[str, Any]
"""Tensors with a row for each crop, and `epoch`, a scalar tensor that counts from 0."""
type Cut = Callable[[Example, int, np.random.Generator | None], dict[str, Any]]
"""So many frames of an example, as arrays: a random crop, or without a generator the middle, unaugmented."""
type Pause = Callable[[float], AbstractContextManager[None]]
"""Stops the clock of a timed budget for a block, and takes so many seconds more off it."""


class Objective(nn.Module):
    """Holds every module that is trained, and says how examples become items and batches become losses.

    `cut` runs in the loader's processes, so it is picklable and holds no network.
    """

    cut: Cut

    def check(self, data: Dataset) -> None:
        """Refuse data that this objective cannot use, before anything is written."""

    def complete(self, batch: Batch, pause: Pause) -> Batch:
        """Add to a loaded batch what only the process with the networks can."""
        return batch

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Scalars to log, of which `loss` is minimised. Shapes never vary, and nothing waits for the device."""
        raise NotImplementedError

    def validate(self, batch: Batch) -> dict[str, Tensor]:
        """A scalar for the batch, or a value for each item that has one. The lowest `loss` selects the checkpoint."""
        return self.losses(batch)

    def save(self, path: Path, seen: str) -> None:
        """Write the product of training atomically, with the digests of what it has `seen`."""
        raise NotImplementedError
