"""The leaderboard as plain text: for the terminal, and as Markdown."""

import re
from collections.abc import Sequence

import rich.box
import rich.console
import rich.table

from realssa.benchmark import statistics, tables
from realssa.benchmark.leaderboard import Group
from realssa.benchmark.results import Result
from realssa.benchmark.tables import Cell, Table
from realssa.metrics import METRICS

APART = "Each table stands alone: rows are ranked together only if their data and metric versions are equal."


def print_rows(headings: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> None:
    """A table on standard output, never squeezed or cut. The first `left` columns are text, the others numbers."""
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, heading in enumerate(headings):
        table.add_column(heading, justify="left" if at < left else "right")
    for row in rows:
        table.add_row(*map(printable, row))
    rich.console.Console(width=1000, markup=False, highlight=False, emoji=False).print(table)


def print_leaderboard(groups: Sequence[Group]) -> None:
    for group in groups:
        table = tables.ranking(group)
        print(f"\n{printable(tables.title(group))}")
        headings = [heading.replace(" ", "\n") for heading in table.headings]
        print_rows(headings, [[_joined(cell) for cell in cells] for _, cells in table.rows], left=2)
        print(*tables.remarks(group), sep="\n")
    if len(groups) > 1:
        print(f"\n{APART}")


def print_scores(result: Result) -> None:
    """The mean of each metric, how many items it covers, and what went wrong with the others."""
    items, rows = result.items, []
    failed = (items["failure"] != "").sum()
    for name in result.record.metrics:
        total, weight = statistics.terms(items, name)
        scored = items[name].notna().to_numpy()
        means = [
            total[part].sum() / weight[part].sum() if weight[part].any() else None for part in (scored, weight > 0)
        ]
        plain, charged = ("" if mean is None else tables.formatted(mean, METRICS[name]) for mean in means)
        rows.append([tables.heading(name), name, plain, f"{scored.sum()} of {len(items)}", *[charged] * bool(failed)])
    print_rows(["Metric", "Column", "Mean", "Items", *["With failures at worst"] * bool(failed)], rows, left=2)
    for column, label in (("failure", "Failed"), ("notes", "Note")):
        reasons = items[column].str.replace(r" \(.*\)| by \d+ samples", "", regex=True).str.split("; ").explode()
        reasons = reasons[reasons != ""]
        for reason, count in reasons.value_counts().head(6).items():
            example = items["id"][reasons.index[reasons == reason][0]]
            print(printable(f"{label}, {count} of {len(items)} items (such as {example}): {reason}"))
    print(f"Wrote {result.path}")


def markdown(groups: Sequence[Group]) -> str:
    blocks = ["# Leaderboard", *[APART] * (len(groups) > 1)]
    for group in groups:
        blocks += [f"## {_escaped(tables.title(group))}", *map(_escaped, tables.remarks(group))]
        for table in (tables.ranking(group), *tables.details(group), *tables.breakdowns(group)):
            blocks += [f"### {table.title}", _escaped(table.note), _markdown_table(table)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _markdown_table(table: Table) -> str:
    lines = [
        [_escaped(heading) for heading in table.headings],
        ["--:" if each else ":--" for each in table.numeric],
        *([_escaped(_joined(cell)) for cell in cells] for _, cells in table.rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _joined(cell: Cell) -> str:
    detail = f"({cell.detail})" if cell.detail.replace(" ", "").isalpha() else cell.detail
    return f"{cell.text} {detail}".strip()


def _escaped(text: str) -> str:
    """Text that Markdown cannot take for markup. A link needs `](`, and emphasis an underscore at a word's edge."""
    safe = re.sub(r"[\\`*|~$]|(?<=\])\(|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return safe.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
