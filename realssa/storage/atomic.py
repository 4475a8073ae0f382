"""Writes that either finish or leave the old state, and a guard against two runs in one folder."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from realssa.errors import DISK_FULL, RealssaError

_PARTIAL = ".partial-"


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """The system names no file when a write finds the disk full. Errors of that kind from the block name `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL and (not error.filename or Path(error.filename).name.startswith(_PARTIAL)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


@contextmanager
def atomic_path(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a hidden temporary path with `path`'s suffix, and move it to `path` if the block succeeds.

    It lies beside `path`, or in the folder `scratch` on the same disk.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = (scratch or path.parent) / f"{_PARTIAL}{uuid.uuid4().hex[:12]}-{path.name}"
    try:
        with writing_to(path):
            yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace the file at `path` whole, or not at all. Text is UTF-8."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def discard_partials(path: Path) -> None:
    """Delete what killed writers of `path` left behind. The caller must be its only live writer."""
    for leftover in path.parent.glob(f"{_PARTIAL}*-{path.name}"):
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
        with writing_to(shown_as or folder):
            yield
    finally:
        lock.release()
