"""What a layout is: a way to tell a corpus from its file names, and to list its clips."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from realssa.corpora.corpus import Role
from realssa.corpora.split_names import SplitFolders
from realssa.corpora.tree import MEDIA, Tree
from realssa.errors import RealssaError
from realssa.storage.text import read_text

type Matches = Iterable[tuple[str, re.Match[str]]]
"""Files, each with its match of the layout's pattern."""


class Entry(NamedTuple):
    """A clip as its layout lists it, before any file is read. With a `reason`, it is left out."""

    key: str
    audio: str = ""
    video: str = ""
    transcript: str = ""
    speaker: str = ""
    split: str = ""
    group: str = ""
    text: str = ""
    label: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Layout:
    """How one corpus names and arranges its files."""

    name: str
    pattern: re.Pattern[str]  # searched for in a file's path
    entries: Callable[[Tree, Matches, Role], Iterable[Entry]]
    redistributable: bool = False  # whether the licence lets anyone publish mixtures, with credit
    suffixes: tuple[str, ...] = MEDIA
    ignored: re.Pattern[str] | None = None  # files that come with the corpus but are not its clips
    landmark: str = ""  # a file that must lie in a folder above the clips
    mounts: Callable[[Tree], tuple[tuple[str, Path], ...]] = lambda _: ()

    def fits(self, tree: Tree, files: Iterable[str]) -> bool:
        """Whether most of `files` are named in this layout's way."""
        candidates = list(self._candidates(tree, files))
        fitting = [file for file in candidates if tree.match(self.pattern, file)]
        return len(fitting) > len(candidates) / 2 and not (
            self.landmark and not tree.nearest(fitting[0], self.landmark)
        )

    def list_entries(self, tree: Tree, role: Role) -> Iterator[Entry]:
        """Every clip. One that the layout puts in no split takes that of its folder."""
        strays = []

        def matches() -> Matches:
            for file in self._candidates(tree, tree.files):
                if match := tree.match(self.pattern, file):
                    yield file, match
                else:
                    strays.append(file)

        folders = SplitFolders(self._candidates(tree, tree.files))
        for entry in self.entries(tree, matches(), role):
            yield entry if entry.split else entry._replace(split=folders.locate(entry.audio)[0])
        yield from (Entry(file, reason=f"is not named like the rest of this {self.name} corpus") for file in strays)

    def _candidates(self, tree: Tree, files: Iterable[str]) -> Iterator[str]:
        for file in files:
            if file.lower().endswith(self.suffixes) and not (self.ignored and tree.match(self.ignored, file)):
                yield file


def read_lookup(path: Path | None, *columns: str) -> dict[str, list[str]]:
    """From a corpus's CSV file, the first of `columns` → the others. Without the file, nothing."""
    if path is None:
        return {}
    header, *rows = [*csv.reader(io.StringIO(read_text(path).strip()), skipinitialspace=True)] or [[]]
    names = [name.strip().lower() for name in header]
    if missing := [column for column in columns if column.lower() not in names]:
        raise RealssaError(
            f"The first line of {path} names no column {missing[0]!r} between commas. Restore the corpus's own file."
        )
    places = [names.index(column.lower()) for column in columns]
    lookup = {}
    for number, row in enumerate(rows, 2):
        if any(cell.strip() for cell in row):
            if len(row) <= max(places):
                raise RealssaError(f"{path}, line {number}, has too few columns. Restore the corpus's own file.")
            lookup[row[places[0]].strip()] = [row[place].strip() for place in places[1:]]
    return lookup
