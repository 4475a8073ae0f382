"""Transcripts in the documented forms: a table, lines of `ID text`, JSON, or a folder of text files.

Columns are found by their exact names. What could be read in two ways is refused.
"""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from realssa.datasets.item_names import Names
from realssa.errors import RealssaError
from realssa.storage.listing import files_under
from realssa.storage.text import read_text

LARGEST_MB = 200
ID_HEADINGS = ("id", "file", "filename", "file_name", "path", "audio")
TEXT_HEADINGS = ("text", "transcript", "transcription", "sentence")
"""The first of each is used wherever it is there. Of the others, only one may be."""

_SEPARATORS = "\t|,;"
_COLOUR_CODES, _CONTROL_CODES = r"\x1b\[[\d;]*m", r"[\x00-\x1f]"
_WORD = re.compile(r"\W*(?:[^\W\d_]+(?:['’-][^\W\d_]+)*|(?P<number>\d[\d.,:]*)(?:st|nd|rd|th|s)?)\W*")

type Transcripts = Iterator[tuple[str, str]]


def read_transcripts(path: Path, names: Names) -> dict[str, str]:
    """The text of each item that has one. Lines about other items are passed over."""
    texts: dict[str, str] = {}
    for each, text in _in_folder(path, names) if path.is_dir() else _in_file(path, names):
        text = " ".join(re.sub(_CONTROL_CODES, " ", text).split())
        if text and texts.setdefault(each, text) != text:
            raise RealssaError(f"{path} has two transcripts of {each}: {texts[each]!r} and {text!r}. Keep one.")
    if not texts:
        raise RealssaError(
            f"{path} has no transcript of any item. Write one a line, like `{next(iter(names.ids))} the words`, "
            "or in a table head the items' names `id` and the words `text`."
        )
    return texts


def _in_folder(folder: Path, names: Names) -> Transcripts:
    """Files named after an item hold its text (in LRS2 and LRS3, after `Text:`); the others hold lists."""
    for file in files_under(folder):
        if not file.lower().endswith(".txt"):
            continue
        if each := names.find(file.rpartition(".")[0]):
            text = _content(folder / file)
            yield each, labelled[1] if (labelled := re.match(r"(?s)Text:(.*?)(\nConf:|\n\n|$)", text)) else text
        else:
            yield from _in_file(folder / file, names)


def _in_file(path: Path, names: Names) -> Transcripts:
    """The file's form is that of its header, or of its first line about an item if that comes earlier."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".docx", ".rtf"):
        raise RealssaError(f"{path} is not plain text. Save it as CSV or as text.")
    content = _content(path)
    if path.suffix.lower() in (".json", ".jsonl"):
        return _in_json(path, content, names)
    lines = content.split("\n")
    for at, line in enumerate(lines):
        tables = {mark: [cell.strip(' "') for cell in line.split(mark)] for mark in _SEPARATORS if mark in line}
        for mark, cells in tables.items():
            if names.find(cells[0]):
                return _in_table(path, _rows(lines, mark), None, mark, names)
        if line.strip() and names.find(_first_word(line)):
            return _in_lines(path, lines, names)
        for mark, cells in tables.items():
            if cells[0].casefold() == "id" or {cell.casefold() for cell in cells} & set(TEXT_HEADINGS):
                heading, *rows = _rows([""] * at + lines[at:], mark)[at:]
                return _in_table(path, rows, _trimmed(heading[1]), mark, names)
        if len(words := line.casefold().split()) > 2 and words[0] == "id" and "text" in words:
            raise RealssaError(f"{path} has spaces between its {len(words)} columns. Separate them by tabs or commas.")
    return iter(())


def _content(path: Path) -> str:
    return re.sub(_COLOUR_CODES, "", read_text(path, LARGEST_MB, "Keep only these items' lines"))


def _in_lines(path: Path, lines: list[str], names: Names) -> Transcripts:
    """`ID text`. An indented line goes on with the line above it."""
    texts: list[tuple[str, list[str]]] = []
    above = None
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith("#"):
            above = None
        elif each := names.find(_first_word(line)):
            texts.append((above := each, line.split(maxsplit=1)[1:]))
        elif above and line[0].isspace():
            texts[-1][1].append(line)
        elif above and _could_be_spoken(_first_word(line), above):
            raise RealssaError(
                f"{path}, line {number}: {line.split()[0]!r} is not an item. If the line goes on with the text of "
                f"{above}, indent it. If it is about another item, remove it or put an empty line above it."
            )
        else:
            above = None
    return ((each, " ".join(parts)) for each, parts in texts)


def _in_table(
    path: Path, rows: Sequence[tuple[int, list[str]]], headings: list[str] | None, mark: str, names: Names
) -> Transcripts:
    """Without headings, the columns are the id and the text. If the text is last, it may go on in the next line."""
    id_at, text_at = _columns(path, headings) if headings else (0, 1)
    width = len(headings) if headings else 2
    texts: list[tuple[str, list[str]]] = []
    above = None
    for number, row in rows:
        cells, name = _trimmed(row), row[id_at] if len(row) > id_at else ""
        if each := names.find(name):
            if len(cells) > width and not (headings and text_at == width - 1 and mark in ",;"):
                way_out = (
                    "Put the text in quotes" if headings else "Head the columns `id` and `text`, or quote the text"
                )
                raise RealssaError(f"{path}, line {number} has {len(cells)} cells where {width} are known. {way_out}.")
            text = mark.join(cells[text_at:] if text_at == width - 1 else cells[text_at : text_at + 1])
            if any(names.find(line.partition(mark)[0]) for line in text.split("\n")[1:] if mark in line):
                raise RealssaError(f"{path}, line {number} opens a quote that takes in other items' lines. Close it.")
            texts.append((above := each, [text]))
        elif not (above and cells and _is_wrapped(row, name, width, mark, above)) or row[0].startswith("#"):
            above = None
        elif len(row) == 1 and text_at == width - 1:
            texts[-1][1].append(row[0])
        else:
            raise RealssaError(
                f"{path}, line {number} may go on with the row of {above}. Join the two lines, or put the text in "
                "quotes. If it is about another item, remove it or put an empty line above it."
            )
    return ((each, " ".join(parts)) for each, parts in texts)


def _is_wrapped(row: list[str], name: str, width: int, mark: str, above: str) -> bool:
    """Whether a row that names none of our items could be the end of the row above, and not another item's."""
    if len(row) < width:
        return len(row) > 1 or " " in row[0].strip() or _could_be_spoken(row[0], above)
    is_prose = mark in ",;" and (" " in name.strip() or row[1].startswith(" "))
    return is_prose and all(_could_be_spoken(word, above) for word in name.split())


def _in_json(path: Path, content: str, names: Names) -> Transcripts:
    """From `{id: text}`, `{id: object}`, a list of objects, or an object a line."""
    try:
        if path.suffix.lower() == ".jsonl":
            values = [json.loads(line) for line in content.split("\n") if line.strip()]
        else:
            values = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise RealssaError(f"{path} is not valid JSON: {error}.") from None
    if isinstance(values, dict):
        values = [(each if isinstance(each, dict) else {"text": each}) | {"id": key} for key, each in values.items()]
    records = [each for each in values if isinstance(each, dict)] if isinstance(values, list) else []
    keys = list(dict.fromkeys(key for record in records for key in record))
    id_key, text_key = (keys[at] for at in _columns(path, keys)) if records else ("", "")
    for record in records:
        if each := names.find(str(record.get(id_key))):
            if isinstance(text := record.get(text_key), list | dict):
                raise RealssaError(f"{path}: the `{text_key}` of {each} is not a string. Give its words as one.")
            yield each, "" if text is None else str(text)


def _columns(path: Path, headings: list[str]) -> tuple[int, int]:
    """The places of the id and the text. Of two columns, the one that is not the text is the id."""
    folded = [heading.strip().casefold() for heading in headings]

    def place(known: tuple[str, ...]) -> int:
        wanted = known[:1] if known[0] in folded else known
        places = [at for at, heading in enumerate(folded) if heading in wanted]
        if len(places) != 1:
            raise RealssaError(f"{path} has the columns {', '.join(headings)}. Head exactly one `{known[0]}`.")
        return places[0]

    text_at = place(TEXT_HEADINGS)
    return 1 - text_at if len(folded) == 2 else place(ID_HEADINGS), text_at


def _rows(lines: list[str], mark: str) -> list[tuple[int, list[str]]]:
    """Each row with the number of its last line. Quotes are CSV's if they pair up as CSV's do, and else text."""
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=mark, strict=True)
    try:
        return [(reader.line_num, row) for row in reader]
    except csv.Error:
        return [(number, line.split(mark)) for number, line in enumerate(lines, 1)]


def _first_word(line: str) -> str:
    return line.split(maxsplit=1)[0].strip("\"':,;")


def _could_be_spoken(word: str, id_above: str) -> bool:
    """A plain word or number, and so no sure id as `a_1` is. Among ids that are numbers, a number is one too."""
    match = _WORD.fullmatch(word.strip()[:100])
    return bool(match and not (match["number"] and id_above.isdigit()))


def _trimmed(cells: Sequence[str]) -> list[str]:
    """Without the empty cells that a spreadsheet adds at the end."""
    kept = list(cells)
    while kept and not kept[-1].strip():
        kept.pop()
    return kept
