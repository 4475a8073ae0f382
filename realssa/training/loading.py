"""Batches for training and validation, from loader processes that last the whole run and fetch ahead."""

import math
import os
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from realssa.datasets import Dataset
from realssa.errors import RealssaError
from realssa.plugins import users_code
from realssa.training.crops import ExampleStream
from realssa.training.devices import Devices
from realssa.training.objective import Batch, Cut
from realssa.training.recipe import TrainingRecipe
from realssa.training.team import Team
from realssa.units import SAMPLES_PER_FRAME
from realssa.workers import start_worker

_MOST_LOADERS = 14
_MOST_VALIDATION_LOADERS = 4
_TRAINED_OVER_VALIDATED = 25
"""Seconds of sound. Validating a second is meant to cost at most twice as much as training on one."""
_START_METHOD = "fork" if sys.platform == "linux" else None
"""A forked loader imports nothing, shares the data set's memory, and does not run the user's script again."""


def loader_count(recipe: TrainingRecipe, devices: Devices) -> int:
    """Loader processes for each device: on a GPU all spare cores, and on a CPU what the model's threads leave."""
    if recipe.loaders is not None:
        return recipe.loaders
    cores = joblib.cpu_count() // (1 if devices.launched == "srun" else len(devices.indices))  # Slurm shares them out
    if devices.kind == "cuda":
        return max(1, min(cores - 1, _MOST_LOADERS))
    return max(0, min(cores - recipe.threads, 2)) if recipe.threads else min(cores // 4, _MOST_VALIDATION_LOADERS)


class _Batches(torch.utils.data.Dataset[Any]):
    def items(self, key: Any) -> list[dict[str, Any]]:
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Batch | Exception:
        """An error for the user travels as itself, where torch would send the text of its traceback."""
        try:
            return _stacked(self.items(key))
        except (RealssaError, OSError) as error:
            return error

    def loader(self, keys: Iterable[Any], processes: int, device: torch.device) -> DataLoader[Any]:
        return DataLoader(
            self,
            batch_size=None,
            sampler=keys,
            collate_fn=_as_it_is,
            num_workers=processes,
            multiprocessing_context=_START_METHOD if processes else None,
            persistent_workers=processes > 0,
            worker_init_fn=_start_loader,
            pin_memory=device.type == "cuda",
        )


def _stacked(items: list[dict[str, Any]]) -> Batch:
    """Arrays become tensors, and all else stays in lists."""
    with users_code("Stacking the crops, whose entries must be numbers of one shape,"):
        columns = {name: [item[name] for item in items] for name in items[0]}
        return {
            name: default_collate(column) if isinstance(column[0], np.ndarray) else column
            for name, column in columns.items()
        }


def _as_it_is(batch: Any) -> Any:
    return batch


def _start_loader(_: int) -> None:
    start_worker(os.getppid())


def _on_device(loader: DataLoader[Any], device: torch.device) -> Generator[Batch, None, None]:
    for batch in loader:
        if isinstance(batch, Exception):
            raise batch
        yield {
            name: value.to(device, non_blocking=True) if torch.is_tensor(value) else value
            for name, value in batch.items()
        }


@dataclass
class TrainingBatches(_Batches):
    """Step `s` has the entries `s` × `batch_size` onwards of the stream, of which each process takes its share."""

    stream: ExampleStream
    cut: Cut
    frames: int
    batch_size: int
    rank: int = 0
    processes: int = 1

    def items(self, key: int) -> list[dict[str, Any]]:
        """This process's crops for the step `key`."""
        indices = range(key * self.batch_size + self.rank, (key + 1) * self.batch_size, self.processes)
        return [self.cut(example, self.frames, rng) for example, rng in map(self.stream.__getitem__, indices)]

    def of_steps(self, steps: range, loaders: int, device: torch.device) -> Generator[Batch, None, None]:
        """The batches of `steps`, on `device`. Closing it ends the loaders."""
        yield from _on_device(self.loader(steps, loaders, device), device)


@dataclass
class _Clips(_Batches):
    data: Dataset
    cut: Cut

    def items(self, key: tuple[Sequence[int], int]) -> list[dict[str, Any]]:
        rows, frames = key
        return [self.cut(self.data[row], frames, None) for row in rows]


class ValidationBatches:
    """A fixed random sample of the clips. Those of like length share a batch, cut to the shortest of them."""

    def __init__(self, data: Dataset, cut: Cut, loaders: int, team: Team) -> None:
        self._order = np.random.default_rng(0).permutation(len(data))
        self._frames = np.ceil(data.table["samples"].to_numpy() / SAMPLES_PER_FRAME).astype(int)
        self._keys: list[tuple[list[int], int]] = []
        self._team = team
        self._loader = _Clips(data, cut).loader(self._keys, min(loaders, _MOST_VALIDATION_LOADERS), team.device)

    def affordable(self, trained_frames: int) -> int:
        """How many clips may be validated after training on so many frames."""
        within = np.cumsum(self._frames[self._order]) <= trained_frames / _TRAINED_OVER_VALIDATED
        return max(1, int(within.sum()))

    def first(self, clips: int, batch_size: int) -> Iterator[Batch]:
        """This process's share of the first `clips` of the sample, on its device."""
        rows = sorted(self._order[:clips].tolist(), key=self._frames.__getitem__)
        batches: list[list[int]] = []
        for row in rows:
            is_like = batches and self._frames[row] <= math.ceil(1.25 * self._frames[batches[-1][0]])
            if is_like and len(batches[-1]) < batch_size:
                batches[-1].append(row)
            else:
                batches.append([row])
        self._keys[:] = [(batch, int(self._frames[batch[0]])) for batch in batches[self._team.rank :: self._team.size]]
        return _on_device(self._loader, self._team.device)
