"""Facts about files that are slow to find out, kept until the file changes."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from realssa.corpora.locators import signature
from realssa.errors import RealssaError
from realssa.storage.atomic import write_atomically
from realssa.storage.disk import file_sha256
from realssa.storage.folders import cache_folder
from realssa.terminal import progress

CACHE_FORMAT = "foreign-v1"
"""The cache's subfolder. Raise the number when a reader changes what it remembers."""

SETTLED_S = 2
"""A file this young could be written again within one tick of its file system's clock, so it is not remembered."""

_THREADS = 8
_TASK_BYTES = 1 << 24
_SAVE_EVERY_S = 60


def remembered(find: Callable[[Path], Any], paths: Iterable[str], description: str) -> dict[str, Any]:
    """Path → `find(path)`, which must be JSON. Only new and changed files are read, and an interrupted run resumes."""
    stamps = {path: _stamp(path) for path in dict.fromkeys(paths)}
    if not stamps:
        return {}
    place = hashlib.sha256(os.fsencode(min(stamps))).hexdigest()[:32]
    file = cache_folder(CACHE_FORMAT) / f"{place}.{find.__name__}.json"
    known = {path: entry for path, entry in _read(file).items() if stamps.get(path) == entry[0]}
    if tasks := _tasks({path: stamp[0] for path, stamp in stamps.items() if path not in known}):
        settled_ns, saved_at = time.time_ns() - SETTLED_S * 10**9, time.monotonic()

        def save() -> None:
            write_atomically(file, json.dumps({path: e for path, e in known.items() if e[0][2] < settled_ns}))

        pool = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1))
        try:
            results = pool.map(lambda task: {path: [stamps[path], find(Path(path))] for path in task}, tasks)
            for found in progress(results, description, len(tasks)):
                known.update(found)
                if time.monotonic() - saved_at > _SAVE_EVERY_S:
                    save()
                    saved_at = time.monotonic()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            save()
    return {path: known[path][1] for path in stamps}


def content_hash(path: Path) -> str:
    return file_sha256(path)[:32]


def _stamp(path: str) -> list[int]:
    try:
        return list(signature(path))
    except FileNotFoundError:
        raise RealssaError(f"{path} is missing. Copy or unpack the data set again.") from None


def _read(file: Path) -> dict[str, Any]:
    try:
        return json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _tasks(sizes: dict[str, int]) -> list[list[str]]:
    tasks: list[list[str]] = []
    room = 0
    for path, size in sizes.items():
        if room <= 0:
            tasks.append([])
            room = _TASK_BYTES
        tasks[-1].append(path)
        room -= size
    return tasks
