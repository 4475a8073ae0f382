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
from realssa.storage.workers import parallel_map

SOURCE_COLUMNS = ["audio", "video", "transcript"]
WORDS = pa.list_(pa.struct([("word", pa.string()), ("start", pa.int64()), ("end", pa.int64())]))

_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_SCHEMA = pa.schema([(name, _TYPES.get(kind, WORDS)) for name, kind in Screening.__annotations__.items()])
_STAMP = pa.field("stamp", pa.binary(16))
_ROWS_AT_ONCE = 20_000  # as Python objects
_TASK_CLIPS = 100
_SAVE_EVERY_S = 120


def screenings(files: Files, sources: pa.Table, memory: Path, description: str) -> pa.Table:
    """One `Screening` row for each row of `sources`. `memory` is the file that keeps them between runs."""
    stamps = pa.array((_stamp(files, source) for source in _rows(sources)), _STAMP.type, size=len(sources))
    known = pq.read_table(memory) if memory.exists() else _SCHEMA.append(_STAMP).empty_table()
    is_new = pc.invert(pc.is_in(stamps, known["stamp"]))
    if new := sources.filter(is_new):
        parts, new_stamps = [known.filter(pc.is_in(known["stamp"], stamps))], stamps.filter(is_new)
        tasks = ((files, batch) for batch in _batches(_rows(new), _TASK_CLIPS))
        saved_at = time.monotonic()
        try:
            for at, rows in enumerate(parallel_map(screen_all, tasks, description, math.ceil(len(new) / _TASK_CLIPS))):
                parts.append(
                    as_table(rows, _SCHEMA).append_column(_STAMP, new_stamps.slice(at * _TASK_CLIPS, len(rows)))
                )
                if time.monotonic() - saved_at > _SAVE_EVERY_S:
                    parts, saved_at = [_save(parts, memory)], time.monotonic()
        finally:
            known = _save(parts, memory)
    return known.take(pc.index_in(stamps, known["stamp"])).drop_columns("stamp")


def as_table(rows: Iterable[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    """Rows as a table, never holding many of them as Python objects."""
    batches = (
        pa.record_batch(list(zip(*batch, strict=True)), schema=schema) for batch in _batches(rows, _ROWS_AT_ONCE)
    )
    return pa.Table.from_batches(batches, schema)


def _stamp(files: Files, source: tuple[str, ...]) -> bytes:
    try:
        signatures = [signature(files.path(located)) for located in dict.fromkeys(source) if located]
    except OSError:
        signatures = []
    return hashlib.blake2b(repr((source, signatures)).encode(), digest_size=16).digest()


def _save(parts: list[pa.Table], memory: Path) -> pa.Table:
    table = pa.concat_tables(part.cast(parts[-1].schema) for part in parts).combine_chunks()
    with atomic_path(memory) as temporary:
        pq.write_table(table.filter(table["lasting"]), temporary)
    return table


def _rows(sources: pa.Table) -> Iterator[tuple[str, ...]]:
    for batch in sources.select(SOURCE_COLUMNS).to_batches(_ROWS_AT_ONCE):
        yield from zip(*batch.to_pydict().values(), strict=True)


def _batches(rows: Iterable[Any], size: int) -> Iterator[list[Any]]:
    iterator = iter(rows)
    return iter(lambda: list(itertools.islice(iterator, size)), [])
