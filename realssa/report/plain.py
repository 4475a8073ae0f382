"""The leaderboard as plain text: for the terminal, and as Markdown."""

import re
from collections.abc import Sequence

import rich.box
import rich.console
import rich.table

from realssa.benchmark import tables
from realssa.benchmark.leaderboard import Group
from realssa.benchmark.tables import Cell, Table

APART = "Each table stands alone: rows are ranked together only if their data and metric versions are equal."


def print_rows(headings: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> None:
    """A table on standard output, never squeezed or cut. The first `left` columns are text, the others numbers."""
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, heading in enumerate(headings):
        table.add_column(heading, justify="left" if at < left else "right")
    for row in rows:
        table.add_row(*map(_printable, row))
    rich.console.Console(width=1000, markup=False, highlight=False, emoji=False).print(table)


def print_leaderboard(groups: Sequence[Group]) -> None:
    for group in groups:
        table = tables.ranking(group)
        print(f"\n{_printable(tables.title(group))}")
        headings = [heading.replace(" ", "\n") for heading in table.headings]
        print_rows(headings, [[_joined(cell) for cell in cells] for _, cells in table.rows], left=2)
        print(*tables.remarks(group), sep="\n")
    if len(groups) > 1:
        print(f"\n{APART}")


def markdown(groups: Sequence[Group]) -> str:
    blocks = ["# Leaderboard", *[APART] * (len(groups) > 1)]
    for group in groups:
        blocks += [f"## {_escaped(tables.title(group))}", *map(_escaped, tables.remarks(group))]
        for table in (tables.ranking(group), *tables.details(group), *tables.breakdowns(group)):
            blocks += [f"### {table.title}", _escaped(table.note), _markdown_table(table)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _markdown_table(table: Table) -> str:
    numeric = [any(cells[at].order is not None for _, cells in table.rows) for at in range(len(table.headings))]
    lines = [
        [_escaped(heading) for heading in table.headings],
        ["--:" if each else ":--" for each in numeric],
        *([_escaped(_joined(cell)) for cell in cells] for _, cells in table.rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _joined(cell: Cell) -> str:
    detail = f"({cell.detail})" if cell.detail.replace(" ", "").isalpha() else cell.detail
    return f"{cell.text} {detail}".strip()


def _escaped(text: str) -> str:
    """Text that Markdown cannot take for markup. A link needs `](`, and emphasis an underscore at a word's edge."""
    safe = re.sub(r"[\\`*|~$]|(?<=\])\(|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _printable(text))
    return safe.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
