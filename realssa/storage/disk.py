"""Room on a disk, what else may lie in an output folder, and the content of a file."""

import hashlib
import shutil
from pathlib import Path

from rich.filesize import decimal

from realssa.errors import RealssaError

HARMLESS = frozenset({".lock", ".DS_Store", "lost+found", "Thumbs.db", "desktop.ini"})
"""A folder that holds only these counts as empty."""


def nearest_folder(path: Path) -> Path:
    """`path`, or the first folder above it that exists."""
    return next(folder for folder in (path, *path.parents) if folder.exists())


def require_space(path: Path, needed: float, way_out: str = "or choose another --out") -> None:
    """Refuse if the disk of `path` has fewer than `needed` bytes free."""
    if needed > (free := shutil.disk_usage(folder := nearest_folder(path)).free):
        raise RealssaError(
            f"This needs about {decimal(int(needed))} on the disk of {folder}, which has {decimal(int(free))} free. "
            f"Make room, {way_out}."
        )


def file_sha256(path: Path) -> str:
    """The SHA-256 of a file's content, in hex."""
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
