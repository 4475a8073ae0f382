"""Looking into folders whose names may be in any letter case."""

import os
from pathlib import Path

from realssa.errors import RealssaError


class Stems(dict[str, str]):
    """Name without suffix → absolute path. Asking for a name that is not there says which file is missing."""

    def __init__(self, folder: Path, suffix: str) -> None:
        self._folder, self._suffix = folder, suffix

    def __missing__(self, stem: str) -> str:
        raise RealssaError(f"{self._folder / (stem + self._suffix)} is missing. Copy or unpack the data set again.")


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """In name order, without hidden files and what macOS adds to archives."""
    with os.scandir(folder) as listing:
        return sorted((each for each in listing if not each.name.startswith((".", "__MACOSX"))), key=lambda e: e.name)


def child(folder: Path, name: str) -> Path | None:
    """The subfolder `name`, given in lower case."""
    return next((path for cased in (name, name.upper(), name.title()) if (path := folder / cased).is_dir()), None)


def by_stem(parent: Path, name: str, suffixes: tuple[str, ...] = (".wav", ".flac")) -> Stems:
    """The files of these kinds in the subfolder `name`. There must be some."""
    folder = child(parent, name)
    stems = Stems(folder or parent / name, suffixes[0])
    for entry in entries(folder) if folder else ():
        if entry.name.lower().endswith(suffixes):
            stems.setdefault(entry.name.rpartition(".")[0], entry.path)
    if not stems:
        raise RealssaError(f"{parent / name} holds no {suffixes[0]} files. Copy or unpack the data set again.")
    return stems
