"""Tables as plain text: for the terminal, and as Markdown."""

import re
import shutil
from collections.abc import Sequence

import rich.box
import rich.cells
import rich.console
import rich.table

from realssa.benchmark import statistics
from realssa.benchmark.results import Result
from realssa.report import tables
from realssa.report.cells import Cell, Column, Columns, Table, formatted, heading
from realssa.report.names import printable

_LEAST_WIDTH = 100


def print_rows(headings: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> None:
    """A table on standard output, never squeezed or cut. The first `left` columns are text, the others numbers."""
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, text in enumerate(headings):
        table.add_column("\n".join(map(printable, text.split("\n"))), justify="left" if at < left else "right")
    for row in rows:
        table.add_row(*map(printable, row))
    rich.console.Console(width=10_000, markup=False, highlight=False, emoji=False).print(table)


def print_table(title: str, table: Table) -> None:
    """Columns that do not fit the terminal go on below, beside the rows' names again."""
    room = max(_LEAST_WIDTH, shutil.get_terminal_size((160, 0)).columns)
    keys = table.columns[: table.keys]
    parts = [list(keys)]
    for column in table.columns[table.keys :]:
        ends = [] if column is table.columns[-1] else [table.columns[-1]]  # so that the last is never left alone
        if len(parts[-1]) > len(keys) and sum(map(_width, [*parts[-1], column, *ends])) > room:
            parts.append(list(keys))
        parts[-1].append(column)
    print(f"\n{printable(title)}")
    for part in parts:
        lines = [[_joined(cell) for cell in line] for line in zip(*(column.cells for column in part), strict=True)]
        print_rows([_stacked(column) for column in part], lines, left=table.keys)
        print()
    print(*map(printable, table.notes), sep="\n")


def _stacked(column: Column) -> str:
    unit = f"({column.unit})" if column.unit else ""
    return "\n".join(filter(None, [printable(column.band), *column.heading.rsplit(" ", 1), unit]))


def _width(column: Column) -> int:
    texts = [*_stacked(column).split("\n"), *map(_joined, column.cells)]
    return max(map(rich.cells.cell_len, texts)) + 2


def print_scores(result: Result) -> None:
    """The mean of each metric, how many items it covers, and what went wrong with the others."""
    items, rows = result.items, []
    headings = ["Metric", "Column", "Mean", "Items"]
    any_failed = (items["failure"] != "").any()
    for name in result.record.metrics:
        metric, scored = result.metric(name), items[name].notna().to_numpy()
        charged = statistics.terms(items, name, metric)
        plain, worst = (
            formatted(each.mean, metric) if each.weight.any() else "" for each in (charged.only(scored), charged)
        )
        row = [heading(metric), name, plain, f"{scored.sum()} of {len(items)}"]
        rows.append([*row, worst] if any_failed else row)
    print_rows([*headings, "With failures at worst"] if any_failed else headings, rows, left=2)
    for column, label in (("failure", "Failed"), ("notes", "Note")):
        reasons = items[column].str.replace(r" \(.*\)| by \d+ samples", "", regex=True).str.split("; ").explode()
        reasons = reasons[reasons != ""]
        for reason, count in reasons.value_counts().head(6).items():
            example = items["id"][reasons.index[reasons == reason][0]]
            print(printable(f"{label}, {count} of {len(items)} items (such as {example}): {reason}"))
    print(f"Wrote {result.path}")


def markdown(board: Sequence[Columns], chosen: Sequence[str] | None, notes: Sequence[str]) -> str:
    """`leaderboard.md`: every table of every group."""
    blocks = ["# Leaderboard", *map(_escaped, notes)]
    if across := tables.train_by_test(board, chosen):
        blocks += _markdown_blocks("##", across)
    for columns in board:
        blocks.append(f"## {_escaped(tables.title(columns.group))}")
        for table in (tables.ranking(columns, chosen), *tables.breakdowns(columns), *tables.details(columns)):
            blocks += _markdown_blocks("###", table)
    return "\n\n".join(blocks) + "\n"


def _markdown_blocks(level: str, table: Table) -> list[str]:
    lines = [
        [_escaped(column.title) for column in table.columns],
        ["--:" if column.numeric else ":--" for column in table.columns],
        *([_escaped(_joined(cell)) for cell in line] for line in table.lines),
    ]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    notes = "\n".join(f"- {_escaped(note)}" for note in table.notes)
    return list(filter(None, [f"{level} {_escaped(table.title)}", grid, notes]))


def _joined(cell: Cell) -> str:
    deviation = f"± {cell.deviation}" if cell.deviation else ""
    flags = [f"({flag})" for flag in cell.flags]
    return " ".join(filter(None, [cell.text, deviation, cell.interval, cell.detail, *flags]))


def _escaped(text: str) -> str:
    """Text that Markdown cannot take for markup. A link needs `](`, and emphasis an underscore at a word's edge."""
    safe = re.sub(r"[\\`*|~$]|#$|(?<=\])\(|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return safe.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
