"""A manifest's rows at random, in bounded memory. All of them, decoded, would take 9 kB each."""

import bisect
import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from realssa.datasets import manifest
from realssa.errors import RealssaError
from realssa.simulation.recipe import Recipe

_BRIEF = ("id", "text", "samples", "shard", "members", "moved", "recipe.target")
_BRIEF_GROUPS, _RECIPE_GROUPS = 300, 60
"""Row groups that a process keeps, about 100 MB of each kind. A set of the paper's size has 240."""


class Rows:
    """Rows are counted through the whole file, which lists its splits one after the other."""

    def __init__(self, path: Path) -> None:
        self._path, (self._file, _) = path, manifest.open_manifest(path)
        sizes = (self._file.metadata.row_group(group).num_rows for group in range(self._file.num_row_groups))
        self._firsts = [0, *itertools.accumulate(sizes)]
        self._reading = threading.Lock()
        self._briefs = functools.lru_cache(_BRIEF_GROUPS)(lambda group: self._read(group, _BRIEF))
        self._recipes = functools.lru_cache(_RECIPE_GROUPS)(lambda group: self._read(group, ["recipe"])["recipe"])

    def brief(self, row: int) -> dict[str, Any]:
        """What reading the stored audio and the target's mouth needs."""
        group, at = self._place(row)
        return self._briefs(group).slice(at, 1).to_pylist()[0]

    def recipe(self, row: int) -> Recipe:
        group, at = self._place(row)
        return manifest.as_recipe(self._recipes(group)[at].as_py())

    def shards(self) -> list[range]:
        """The rows of each row group."""
        return [range(*ends) for ends in itertools.pairwise(self._firsts)]

    def parts(self, rows: range, columns: Sequence[str]) -> Iterator[pa.Table]:
        """The columns of whole shards or splits, a shard at a time."""
        groups = range(self._place(rows[0])[0], self._place(rows[-1])[0] + 1)
        return (self._read(group, columns) for group in groups)

    def _place(self, row: int) -> tuple[int, int]:
        group = bisect.bisect(self._firsts, row) - 1
        return group, row - self._firsts[group]

    def _read(self, group: int, columns: Sequence[str]) -> pa.Table:
        try:
            with self._reading:
                return self._file.read_row_group(group, columns, use_threads=False)
        except (OSError, pa.ArrowException):
            raise RealssaError(f"{self._path} is damaged. Delete it and generate again.") from None
