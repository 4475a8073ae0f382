"""ClearerVoice's `mixture_data_list_*.csv`, also after a spreadsheet has saved it."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from realssa.corpora.split_names import SPLIT_NAMES
from realssa.errors import RealssaError
from realssa.storage.text import read_text

LARGEST_MB, LONGEST_S, LOUDEST_DB = 200, 1200, 100

_FIRST_ROW = re.compile(
    rf"""(?:^|[,;\t|])[ "']*(?:{"|".join(SPLIT_NAMES)})[ "']*([,;\t|])(?=.*\d)""", re.IGNORECASE | re.MULTILINE
)
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)
_FIELDS = 4  # for each speaker: corpus folder, person, utterance, gain


class ListedTalker(NamedTuple):
    """One speaker of a line."""

    path: str
    """Under the audio root and the video root, without a suffix."""
    person: str
    gain_db: float


class Line(NamedTuple):
    """One mixture. The first talker is the target."""

    number: int
    split: str
    talkers: list[ListedTalker]
    duration_s: float


def read_list(path: Path) -> list[Line]:
    """Titles, a header, comments, totals and empty rows are passed over; any other line must be a mixture."""
    lines: list[Line] = []
    for number, cells in _rows(path):
        filled = len(cells) - cells.count("")
        start = 1 if len(cells) % _FIELDS == 3 and cells[0].isdecimal() else 0  # a column of row numbers
        if cells[start].lower() not in SPLIT_NAMES and (filled < 2 * _FIELDS or not _numbers(cells[-1:])):
            continue
        if cells == [str(column) for column in range(len(cells))]:  # the header that pandas makes up
            continue
        try:
            lines.append(_line(number, cells[start:]))
        except ValueError as error:
            raise RealssaError(
                f"{path}, line {number}: {error}. Correct the line, or restore the original list."
            ) from None
        if len(lines[-1].talkers) != len(lines[0].talkers):
            raise RealssaError(f"{path}, line {number}, has another number of speakers than line {lines[0].number}.")
    if not lines:
        raise RealssaError(
            f"{path} is not a ClearerVoice list. Save it as CSV, with lines like "
            "`test,test,id00017,01dfn2spqyE/00001,0,test,id00061,0G9G9oyFHI8/00002,-2.5,4.1`."
        )
    return lines


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each line that has content, without the empty cells around it."""
    text = read_text(path, LARGEST_MB, "Split the list")
    separator = first[1] if (first := _FIRST_ROW.search(text)) else ","
    for number, line in enumerate(text.split("\n"), 1):
        try:
            raw = (
                next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                if '"' in line
                else line.split(separator)
            )
        except csv.Error as error:
            raise RealssaError(f"{path}, line {number}, is not CSV ({error}). Restore the original list.") from None
        cells = [cell.strip(" \t\xa0\u200b\ufeff\x1a'\"") for cell in raw]
        filled = [at for at, cell in enumerate(cells) if cell]
        if filled and not cells[filled[0]].startswith("#"):
            yield number, cells[filled[0] : filled[-1] + 1]


def _line(number: int, cells: list[str]) -> Line:
    if cells[0].lower() not in SPLIT_NAMES:
        raise ValueError(f"the split {cells[0]!r} is not train, val or test")
    if len(cells) % _FIELDS != 2 or len(cells) < 2 * _FIELDS:
        raise ValueError(
            f"it has {len(cells)} fields, not a split, four for each of two or more speakers, and a duration"
        )
    duration_s = _number(cells[-1], "duration", 0.04, LONGEST_S)
    talkers = [_talker(*cells[at : at + _FIELDS]) for at in range(1, len(cells) - 1, _FIELDS)]
    return Line(number, SPLIT_NAMES[cells[0].lower()], talkers, duration_s)


def _talker(folder: str, person: str, utterance: str, gain: str) -> ListedTalker:
    if utterance.isdecimal():
        utterance = utterance.zfill(5)  # a spreadsheet reads LRS's 00012 as 12
    path = f"{folder}/{person}/{utterance}".replace("\\", "/")
    if not {"", ".."}.isdisjoint(path.split("/")):
        raise ValueError(f"{path!r} is not a path inside the corpus")
    return ListedTalker(path, person, _number(gain, "gain", -LOUDEST_DB, LOUDEST_DB))


def _numbers(cells: list[str]) -> list[float]:
    """A comma is a decimal mark: no gain or duration has thousands."""
    plain = (cell.replace(",", ".").replace("\u2212", "-") for cell in cells)
    return [float(cell) for cell in plain if _NUMBER.fullmatch(cell)]


def _number(cell: str, what: str, least: float, most: float) -> float:
    for value in _numbers([cell]):
        if least <= value <= most:
            return value
    raise ValueError(f"the {what} {cell!r} is not a number from {least:g} to {most:g}")
