"""Reading a manifest of any format, at random and in bounded memory. All rows, decoded, would take 9 kB each."""

import bisect
import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from realssa.datasets import format1, manifest
from realssa.datasets.card import parse_record
from realssa.datasets.shards import ShardMember
from realssa.errors import RealssaError
from realssa.simulation.recipe import Recipe
from realssa.simulation.renderer import Measurements

_BRIEF = ["id", "text", "samples", "shard", "members", "moved", "recipe.seed"]
_FACE = ["target_track", "rest_frame", "recipe.video"]
_BRIEF_GROUPS, _RECIPE_GROUPS = 300, 60
"""Row groups that a process keeps, about 100 MB of each kind. A set of the paper's size has 240."""


class Rows:
    """Rows are counted through the whole file. A data set lists its splits in turn, and a row group is a shard."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._file = pq.ParquetFile(path)
            header = (self._file.schema_arrow.metadata or {})[b"realssa"]
        except (pa.ArrowInvalid, KeyError):
            raise RealssaError(
                f"{path} is not a realssa manifest. Give the file that `generate` wrote; to keep only some rows, "
                "filter it with pyarrow, since pandas drops its metadata."
            ) from None
        self.header = parse_record(manifest.Header, header, path)
        self._is_old = self.header.format_version == 1
        sizes = (self._file.metadata.row_group(group).num_rows for group in range(self._file.num_row_groups))
        self._firsts = [0, *itertools.accumulate(sizes)]
        self._reading = threading.Lock()
        brief = _BRIEF + (format1.FACE if self._is_old else _FACE)
        self._briefs = functools.lru_cache(_BRIEF_GROUPS)(lambda group: self._read(group, brief))
        self._recipes = functools.lru_cache(_RECIPE_GROUPS)(lambda group: self._read(group, ["recipe"])["recipe"])

    def brief(self, row: int) -> dict[str, Any]:
        """What reading the stored audio and the target's mouth needs."""
        group, at = self._place(row)
        (brief,) = self._briefs(group).slice(at, 1).to_pylist()
        return format1.brief_row(brief) if self._is_old else brief

    def recipe(self, row: int) -> Recipe:
        """One row's recipe."""
        group, at = self._place(row)
        return manifest.as_recipe(self._recipes(group)[at].as_py())

    def recipes(self, split: str | None = None) -> Iterator[Recipe]:
        """All recipes in order, or those of one split."""
        for batch in pq.ParquetFile(self._path).iter_batches(256, columns=["recipe"], use_threads=False):
            recipes = batch["recipe"]
            chosen = recipes.filter(pc.equal(recipes.field("split"), split)) if split else recipes
            yield from map(manifest.as_recipe, chosen.to_pylist())

    def shards(self) -> list[range]:
        """The rows of each row group."""
        return [range(first, end) for first, end in itertools.pairwise(self._firsts)]

    def flat(self, rows: range) -> pa.Table:
        """The flat columns of whole shards or splits."""
        if not self._is_old:
            return pa.concat_tables(self._read(group, manifest.FLAT.names) for group in self._groups(rows))
        columns = [name for name in manifest.FLAT.names if name in self._file.schema_arrow.names]
        table = pa.concat_tables(self._read(group, [*columns, format1.NEAR_LENGTHS]) for group in self._groups(rows))
        return pa.table(format1.flat_columns(table, self.header.origin.mics), manifest.FLAT)

    def tracks(self, rows: range) -> Iterator[tuple[pa.Array, pa.Array]]:
        """The tracks of whole shards or splits, in some arrays, each with the row that every track is from.

        Of one row, the target comes first.
        """
        for group in self._groups(rows):
            recipes = self._read(group, ["recipe"])["recipe"].combine_chunks()
            if self._is_old:
                parts = list(format1.track_columns(recipes))
            else:
                parts = [(recipes.field("tracks").flatten(), recipes.field("tracks").value_parent_indices())]
            yield from ((tracks, pc.add(parents, self._firsts[group])) for tracks, parents in parts)

    def whole(self, rows: range) -> pa.Table:
        """All columns of one shard's rows."""
        group, _ = self._place(rows[0])
        if not self._is_old:
            return self._read(group, self._file.schema_arrow.names)
        measured = [Measurements(**row) for row in self.flat(rows).select(Measurements._fields).to_pylist()]
        members = [[ShardMember(**member) for member in self.brief(row)["members"]] for row in rows]
        return manifest.rows(list(map(self.recipe, rows)), measured, self.brief(rows[0])["shard"], members)

    def _groups(self, rows: range) -> range:
        return range(self._place(rows[0])[0], self._place(rows[-1])[0] + 1)

    def _place(self, row: int) -> tuple[int, int]:
        group = bisect.bisect(self._firsts, row) - 1
        return group, row - self._firsts[group]

    def _read(self, group: int, columns: Sequence[str]) -> pa.Table:
        try:
            with self._reading:
                return self._file.read_row_group(group, columns, use_threads=False)
        except (OSError, pa.ArrowException):
            raise RealssaError(f"{self._path} is damaged. Copy it again, or generate with another --out.") from None
