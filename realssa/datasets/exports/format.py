"""What an export format is."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from realssa.datasets.exports.items import Facts, Item

Files = Iterator[tuple[str, bytes]]


@dataclass(frozen=True)
class Format:
    files: Callable[[Item], Files]
    """An item's files, by their paths in the export. It may add to the item's facts, for `lists`."""
    lists: Callable[[Path, str, list[Facts]], Files]
    """A split's index files, given the output folder, the split and its items' facts."""
    pack: Callable[[Path, str, Iterable[tuple[str, bytes]]], None]
    """Stores the files of one part, given the folder and the part's name."""
    joined: str | None = None
    """A list for the whole set: the splits' lists, end to end."""
    absolute_paths: bool = False
    stems: tuple[str, ...] = ()
    """If it takes only some stems: those, with the target among them."""


def as_loose_files(folder: Path, part: str, files: Iterable[tuple[str, bytes]]) -> None:
    for name, content in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
