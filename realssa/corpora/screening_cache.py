"""Screening a whole corpus in parallel, and only those files that changed since last time."""

import hashlib
import itertools
import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from realssa.corpora.locators import Files, signature
from realssa.corpora.screening import Screening, screen_all
from realssa.storage.atomic import atomic_path
from realssa.workers import parallel_map

SOURCE_COLUMNS = ["audio", "video", "transcript"]
WORDS = pa.list_(pa.struct([("word", pa.string()), ("start", pa.int64()), ("end", pa.int64())]))

_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_SCHEMA = pa.schema([(name, _TYPES.get(kind, WORDS)) for name, kind in Screening.__annotations__.items()])
_STAMP = pa.field("stamp", pa.binary(16))
_ROWS_AT_ONCE = 2_000  # as Python objects
_TASK_CLIPS = 100
_SAVE_EVERY_S = 120


def screenings(files: Files, sources: pa.Table, memory: Path, description: str) -> pa.Table:
    """One `Screening` row for each row of `sources`. `memory` is the file that keeps them between runs."""
    stamps = pa.array((_stamp(files, source) for source in _rows(sources)), _STAMP.type, size=len(sources))
    known = pq.ParquetFile(memory).read() if memory.exists() else _SCHEMA.append(_STAMP).empty_table()
    is_new = pc.invert(pc.is_in(stamps, known["stamp"]))
    if pc.any(is_new).as_py():
        kept = known.filter(pc.is_in(known["stamp"], stamps))
        known = _extended(kept, _screened(files, sources, stamps, is_new, description), memory)
    return known.take(pc.index_in(stamps, known["stamp"])).drop_columns("stamp")


def as_table(rows: Iterable[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    """Rows as a table, never holding many of them as Python objects."""
    batches = (
        pa.record_batch(list(zip(*batch, strict=True)), schema=schema) for batch in _batches(rows, _ROWS_AT_ONCE)
    )
    return pa.Table.from_batches(batches, schema)


def _screened(
    files: Files, sources: pa.Table, stamps: pa.Array, wanted: pa.Array, description: str
) -> Iterator[pa.Table]:
    stamps = stamps.filter(wanted)
    tasks = ((files, batch) for batch in _batches(itertools.compress(_rows(sources), wanted.to_pylist()), _TASK_CLIPS))
    results = parallel_map(screen_all, tasks, description, math.ceil(len(stamps) / _TASK_CLIPS))
    for at, rows in enumerate(_batches(itertools.chain.from_iterable(results), _ROWS_AT_ONCE)):
        yield as_table(rows, _SCHEMA).append_column(_STAMP, stamps.slice(at * _ROWS_AT_ONCE, len(rows)))


def _extended(table: pa.Table, parts: Iterable[pa.Table], memory: Path) -> pa.Table:
    """`table` and `parts`, saved now and then so that an interruption loses little."""
    saved_at = time.monotonic()
    try:
        for part in parts:
            table = pa.concat_tables([table.cast(part.schema), part])
            if time.monotonic() - saved_at > _SAVE_EVERY_S:
                _save(table, memory)
                saved_at = time.monotonic()
    finally:
        _save(table, memory)
    return table


def _stamp(files: Files, source: tuple[str, ...]) -> bytes:
    try:
        signatures = [signature(files.path(located)) for located in dict.fromkeys(source) if located]
    except OSError:
        signatures = []
    return hashlib.blake2b(repr((source, signatures)).encode(), digest_size=16).digest()


def _save(table: pa.Table, memory: Path) -> None:
    with atomic_path(memory) as temporary, pq.ParquetWriter(temporary, table.schema) as writer:
        for batch in table.to_batches():
            writer.write_batch(batch.filter(batch["lasting"]))


def _rows(sources: pa.Table) -> Iterator[tuple[str, ...]]:
    for batch in sources.select(SOURCE_COLUMNS).to_batches(_ROWS_AT_ONCE):
        yield from zip(*batch.to_pydict().values(), strict=True)


def _batches(rows: Iterable[Any], size: int) -> Iterator[list[Any]]:
    iterator = iter(rows)
    return iter(lambda: list(itertools.islice(iterator, size)), [])
