"""Screening a whole corpus in parallel, and only those files that changed since last time."""

import math
from collections.abc import Iterable, Iterator
from itertools import batched, chain, compress
from pathlib import Path
from typing import Any

import pyarrow as pa

from realssa.corpora.locators import Files
from realssa.corpora.screening import Screening, screen_all
from realssa.storage.file_cache import STAMP, remembered_rows, stamp
from realssa.workers import parallel_map

SOURCE_COLUMNS = ["audio", "video", "transcript"]
WORDS = pa.list_(pa.struct([("word", pa.string()), ("start", pa.int64()), ("end", pa.int64())]))

_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_SCHEMA = pa.schema([(name, _TYPES.get(kind, WORDS)) for name, kind in Screening.__annotations__.items()])
_ROWS_AT_ONCE = 2_000  # as Python objects
_TASK_CLIPS = 100


def screenings(files: Files, sources: pa.Table, memory: Path, description: str) -> pa.Table:
    """One `Screening` row for each row of `sources`. `memory` is the file that keeps them between runs."""

    def screen_new(is_new: list[bool]) -> Iterator[pa.Table]:
        tasks = ((files, batch) for batch in batched(compress(_rows(sources), is_new), _TASK_CLIPS))
        results = parallel_map(screen_all, tasks, description, math.ceil(sum(is_new) / _TASK_CLIPS))
        return (as_table(rows, _SCHEMA) for rows in batched(chain.from_iterable(results), _ROWS_AT_ONCE))

    if not sources:
        return _SCHEMA.empty_table()
    stamps = pa.array((_stamp(files, source) for source in _rows(sources)), STAMP, size=len(sources))
    return remembered_rows(memory, stamps, screen_new, keep="lasting")


def as_table(rows: Iterable[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    """Rows as a table, never holding many of them as Python objects."""
    batches = (pa.record_batch(list(zip(*batch, strict=True)), schema=schema) for batch in batched(rows, _ROWS_AT_ONCE))
    return pa.Table.from_batches(batches, schema)


def _stamp(files: Files, source: tuple[str, ...]) -> bytes:
    try:
        return stamp(source, [files.place(located) for located in dict.fromkeys(source) if located])
    except OSError:  # screening names the fault
        return stamp(source, [])


def _rows(sources: pa.Table) -> Iterator[tuple[str, ...]]:
    for batch in sources.select(SOURCE_COLUMNS).to_batches(_ROWS_AT_ONCE):
        yield from zip(*batch.to_pydict().values(), strict=True)
