"""Transcripts as people keep them: a table, lines of `ID text`, JSON, or a folder of text files."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from realssa.datasets.item_names import Names
from realssa.errors import RealssaError
from realssa.storage.text import read_text

LARGEST_MB = 200
_TEXT_HEADINGS = ("text", r"transcript(s|ions?)?", r".*(text|transcript).*", "sentence|words|content|caption")
"""Patterns for the heading of the text's column, the likeliest first."""
_ID_HEADING = r".*(id|name|file|path)"
_CONTROL_CODES = r"\x1b\[[\d;]*m|[\x00-\x1f]"
_SAMPLE_ROWS = 2000

Rows = list[list[str]]


def read_transcripts(path: Path, names: Names) -> dict[str, str]:
    """The text of each item that has one. Lines about other items are passed over."""
    texts: dict[str, str] = {}
    for each, text in _in_folder(path, names) if path.is_dir() else _in_file(path, names):
        text = " ".join(re.sub(_CONTROL_CODES, " ", text).split())
        if text and texts.setdefault(each, text) != text:
            raise RealssaError(f"{path} has two transcripts of {each}: {texts[each]!r} and {text!r}. Keep one.")
    if not texts:
        raise RealssaError(
            f"{path} has no transcript of any item. Write one a line, like `{next(iter(names.ids))} the words`."
        )
    return texts


def _in_folder(folder: Path, names: Names) -> Iterator[tuple[str, str]]:
    """Files named after an item hold its text (in LRS2 and LRS3, after `Text:`); the others hold lists."""
    for path in sorted(folder.rglob("[!.]*.[tT][xX][tT]")):
        if each := names.find(path.relative_to(folder).with_suffix("").as_posix()):
            text = read_text(path)
            yield each, labelled[1] if (labelled := re.match(r"Text:(.*)", text)) else text
        else:
            yield from _in_file(path, names)


def _in_file(path: Path, names: Names) -> Iterator[tuple[str, str]]:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".docx", ".rtf"):
        raise RealssaError(f"{path} is not plain text. Save it as CSV or as text.")
    content = read_text(path, LARGEST_MB, "Keep only these items' lines")
    if path.suffix.lower() in (".json", ".jsonl"):
        layouts = [("", _json_rows(path, content))]
    else:
        layouts = list(_layouts(content))

    # The right way to split the lines is the one under which a column names the most items.
    def named(rows: Rows, column: int) -> int:
        return len({names.find(row[column]) for row in rows if len(row) > max(column, 1)} - {None})

    choices = [(mark, rows, at) for mark, rows in layouts for at in _columns(rows, mark)]
    if not choices:
        return
    mark, rows, column = max(choices, key=lambda choice: named(*choice[1:]))
    found = [names.find(row[column]) if len(row) > column else None for row in rows]
    body = [(each, row) for each, row in zip(found, rows, strict=True) if each]
    if body:
        preamble = rows[: found.index(body[0][0])]
        span = _text_span(path, preamble, [row for _, row in body], column, mark)
        yield from ((each, (mark or " ").join(_trimmed(row[span]))) for each, row in body)


def _layouts(content: str) -> Iterator[tuple[str, Rows]]:
    """The rows under each separator, with and without CSV's quoting, and last as `ID text`."""
    for mark in (each for each in "\t,;|" if each in content):
        for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
            try:
                yield mark, list(csv.reader(io.StringIO(content), delimiter=mark, quoting=quoting))
            except csv.Error:  # an unclosed quote swallowed the file, so this is not its layout
                continue
    lines = (line.split(maxsplit=1) for line in content.splitlines())
    yield "", [[row[0].strip("\"':,;"), *row[1:]] for row in lines if row]


def _json_rows(path: Path, content: str) -> Rows:
    """From `{id: text}`, `{id: object}`, a list of objects, or an object a line."""
    try:
        lines = content.splitlines() if path.suffix.lower() == ".jsonl" else [content]
        values = [json.loads(line) for line in lines if line.strip()]
    except json.JSONDecodeError as error:
        raise RealssaError(f"{path} is not valid JSON: {error}.") from None
    if path.suffix.lower() == ".json" and values:
        values = values[0]
    if isinstance(values, dict):
        values = [{"id": key, **(each if isinstance(each, dict) else {"text": each})} for key, each in values.items()]
    records = [each for each in values if isinstance(each, dict)] if isinstance(values, list) else []
    keys = list(dict.fromkeys(key for record in records for key in record))
    return [keys, *(["" if record.get(key) is None else str(record[key]) for key in keys] for record in records)]


def _columns(rows: Rows, mark: str) -> range:
    """The columns that could hold the ids."""
    widths = sorted(len(row) for row in rows[:_SAMPLE_ROWS] if len(row) > 1)
    return range(0 if not widths else 1 if not mark and widths[-1] == 2 else min(widths[len(widths) // 2], 12))


def _text_span(path: Path, preamble: Rows, body: Rows, id_column: int, mark: str) -> slice:
    """The cells of a row that hold its text: several, where separators in the text were typed without quotes."""
    for row in reversed(preamble):
        headings = [cell.strip().casefold() for cell in _trimmed(row)]
        others = [at for at in range(len(headings)) if at != id_column and len(headings) > max(id_column, 1)]
        if known := [at for pattern in _TEXT_HEADINGS for at in others if re.fullmatch(pattern, headings[at])]:
            column = known[0]
            if column == len(headings) - 1:
                return slice(column, None)
            if all(len(_trimmed(each)) <= len(headings) for each in body):
                return slice(column, column + 1)
            raise RealssaError(f"{path} has rows with more cells than its header. Put the text in quotes.")
        if others and mark and re.fullmatch(_ID_HEADING, headings[id_column]):
            raise RealssaError(f"{path} has the columns {', '.join(headings)}. Head the right one `text`.")
    filled = sorted({at for row in body for at, cell in enumerate(row) if cell.strip() and at != id_column})
    if len(filled) <= 1:
        return slice(filled[0], filled[0] + 1) if filled else slice(0)
    later = [_trimmed(row[filled[0] + 1 :]) for row in body]
    if mark in (",", ";") and filled[0] > id_column and _is_prose(later):
        return slice(filled[0], None)
    raise RealssaError(f"{path} has several columns that could be the transcript. Head the right one `text`.")


def _is_prose(later_cells: Rows) -> bool:
    """Whether cells come from punctuation, which a space follows in only some of the rows or always."""
    ragged = len({len(cells) for cells in later_cells}) > 1
    return (ragged or len(later_cells) == 1) and all(cell.startswith(" ") for cells in later_cells for cell in cells)


def _trimmed(cells: Sequence[str]) -> list[str]:
    """Without the empty cells that a spreadsheet adds at the end."""
    kept = list(cells)
    while kept and not kept[-1].strip():
        kept.pop()
    return kept
