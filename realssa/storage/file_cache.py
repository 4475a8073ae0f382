"""What is slow to find out about files, kept until they change. A damaged cache file counts as an empty one."""

import functools
import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from realssa.errors import RealssaError
from realssa.storage.atomic import write_atomically
from realssa.storage.folders import cache_folder
from realssa.terminal import progress

CACHE_FORMAT = "files-v2"
"""The cache's subfolder. Raise the number when a function changes what it finds out."""
STAMP = pa.binary(16)

_CHECKSUM_BYTES = 32
_SAVE_EVERY_S = 60
_THREADS, _MOST_TASKS = 8, 500
_ROW_GROUP = 10_000


class Signature(NamedTuple):
    """Differs after any write: no program can set the change time back."""

    size: int
    modified_ns: int
    changed_ns: int


def signature(path: Path | str) -> Signature:
    """The file's size and times."""
    status = os.stat(path)  # noqa: PTH116  a Path costs as much as the call
    return Signature(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def stamp(key: object, paths: Iterable[Path | str]) -> bytes:
    """Names `key` together with the present state of the files. Read them only after this call."""
    signatures = [signature(path) for path in paths]
    for each in signatures:  # a second write within one tick of the file system's clock would pass unseen
        tick_s = 0.02 if each.changed_ns % 10**9 else 2
        if abs(age_s := (time.time_ns() - each.changed_ns) / 1e9) < tick_s:
            time.sleep(tick_s - age_s)
    return hashlib.blake2b(repr((key, signatures)).encode(), digest_size=STAMP.byte_width).digest()


def opened_once[Opened](kind: Callable[[Path], Opened], path: Path) -> Opened:
    """`kind(path)`, kept in this process's memory."""
    return _opened(kind, path, signature(path))


@functools.lru_cache(maxsize=32)
def _opened(kind: Callable[[Path], Any], path: Path, _: Signature) -> Any:
    return kind(path)


def remembered_rows(
    memory: Path, stamps: pa.Array, find: Callable[[list[bool]], Iterable[pa.Table]], keep: str | None = None
) -> pa.Table:
    """One row for each of at least one stamp, kept in the file `memory`, also when the work is interrupted.

    `find` is told which stamps are new, and yields their rows in order. Rows whose column `keep` is false are not kept.
    """
    known = _read(memory)
    parts = [known.filter(pc.is_in(known["stamp"], stamps))] if known else []
    is_new = pc.invert(pc.is_in(stamps, parts[0]["stamp"] if parts else stamps[:0]))
    if waiting := stamps.filter(is_new):
        saved_at = time.monotonic()
        try:
            for rows in find(is_new.to_pylist()):
                rows = rows.append_column("stamp", waiting[: len(rows)])
                parts.append(rows.cast(parts[0].schema) if parts else rows)
                waiting = waiting[len(rows) :]
                if time.monotonic() - saved_at > _SAVE_EVERY_S:
                    _write(memory, parts, keep)
                    saved_at = time.monotonic()
        finally:
            _write(memory, parts, keep)
    table = pa.concat_tables(parts)
    return table.take(pc.index_in(stamps, table["stamp"])).drop_columns("stamp")


def remembered(find: Callable[[Path], Any], paths: Iterable[str], description: str) -> dict[str, Any]:
    """Path → `find(path)`, which must be JSON. New and changed files are read in a few threads."""
    files = list(dict.fromkeys(paths))
    if not files:
        return {}
    try:
        stamps = pa.array([stamp(file, [file]) for file in files], STAMP)
    except FileNotFoundError as error:
        raise RealssaError(f"{error.filename} is missing. Copy or unpack the data set again.") from None

    def read(task: list[str]) -> pa.Table:
        return pa.table({"json": [json.dumps(find(Path(file))) for file in task]})

    def read_new(is_new: list[bool]) -> Iterator[pa.Table]:
        new = [file for file, wanted in zip(files, is_new, strict=True) if wanted]
        size = math.ceil(len(new) / _MOST_TASKS)
        tasks = [new[first : first + size] for first in range(0, len(new), size)]
        pool = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1))
        try:
            yield from progress(pool.map(read, tasks), description, len(tasks))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    found = remembered_rows(_memory(find, min(files)), stamps, read_new)["json"].to_pylist()
    return dict(zip(files, map(json.loads, found), strict=True))


def remembered_table(find: Callable[[Path], pa.Table], path: Path) -> pa.Table:
    """`find(path)`, for a file that gives a whole table."""

    def as_one_row(_: list[bool]) -> Iterator[pa.Table]:
        rows = find(path).to_struct_array().combine_chunks()
        yield pa.table({"rows": pa.LargeListArray.from_arrays([0, len(rows)], rows)})

    stamps = pa.array([stamp(path, [path])], STAMP)
    return pa.Table.from_struct_array(remembered_rows(_memory(find, path), stamps, as_one_row)["rows"][0].values)


def _memory(find: Callable[..., Any], place: Path | str) -> Path:
    return cache_folder(CACHE_FORMAT) / f"{hashlib.sha256(os.fsencode(place)).hexdigest()[:32]}.{find.__name__}"


def _read(memory: Path) -> pa.Table | None:
    """A cache file is a checksum, and then a table as Parquet."""
    content = memoryview(memory.read_bytes() if memory.exists() else b"")
    checksum, table = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return pq.ParquetFile(pa.BufferReader(table)).read() if checksum == hashlib.sha256(table).digest() else None


def _write(memory: Path, parts: list[pa.Table], keep: str | None) -> None:
    if parts:
        buffer = pa.BufferOutputStream()
        with pq.ParquetWriter(buffer, parts[0].schema) as writer:
            table = pa.concat_tables(parts)
            for first in range(0, len(table), _ROW_GROUP):
                rows = table.slice(first, _ROW_GROUP)
                writer.write_table(rows.filter(rows[keep]) if keep else rows)
        content = buffer.getvalue().to_pybytes()
        write_atomically(memory, hashlib.sha256(content).digest() + content)
