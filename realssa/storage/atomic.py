"""Writes that either finish or leave the old state, and a guard against two runs in one folder."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from realssa.errors import RealssaError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path with `path`'s suffix, and move it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".partial-{uuid.uuid4().hex[:12]}-{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def discard_partials(path: Path) -> None:
    """Delete what killed writers of `path` left behind. The caller must be its only live writer."""
    for leftover in path.parent.glob(f".partial-*-{path.name}"):
        leftover.unlink(missing_ok=True)


@contextmanager
def sole_writer(folder: Path, shown_as: Path | None = None) -> Iterator[None]:
    """Make `folder` and hold it for this process; a second run is refused. A killed holder releases it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise RealssaError(
            f"Another run is writing to {shown_as or folder}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()
