"""What a folder of a user's holds, without the files that operating systems and archivers add."""

import os
from collections.abc import Iterator
from pathlib import Path

_CLUTTER = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found")


def visible_entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """The files and subfolders of `folder`, in name order."""
    with os.scandir(folder) as entries:
        return sorted((each for each in entries if not each.name.startswith(_CLUTTER)), key=lambda each: each.name)


def files_under(folder: Path) -> Iterator[str]:
    """Every file in or under `folder`, as a relative path with forward slashes, in name order.

    Links are followed, but not in a circle. A broken link is listed, so that its reader can name it.
    """
    return _walk(folder, "", ())


def _walk(folder: Path | str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
        elif entry.is_file() or entry.is_symlink():
            yield prefix + entry.name
