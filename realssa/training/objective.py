"""What the trainer needs to know about a task."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils.data import default_collate

from realssa.datasets import Dataset, Example

Batch = dict[str, Any]
Cut = Callable[[Example, np.random.Generator | None], dict[str, Any]]


class Objective(nn.Module):
    """Holds every module that is trained, and says how examples become batches and batches become losses.

    `cut` makes one item from an example: a random crop, or the validation form if it is given no generator.
    It and `collate` run in the loader's processes, so they are picklable and hold no network.
    """

    cut: Cut
    collate: Callable[[list[dict[str, Any]]], Batch] = staticmethod(default_collate)

    def check(self, data: Dataset) -> None:
        """Refuse data that this objective cannot use, before anything is written."""

    def losses(self, batch: Batch, epoch: int) -> dict[str, Tensor]:
        """Scalars to log. The one named `loss` is minimised."""
        raise NotImplementedError

    def validate(self, batch: Batch) -> dict[str, Tensor]:
        """Scalars for a batch of one validation item. The lowest mean `loss` selects the checkpoint."""
        raise NotImplementedError

    def save(self, path: Path) -> None:
        """Write the product of training, atomically."""
        raise NotImplementedError
