"""The leaderboard as a page: sortable tables, quality against cost, breakdowns, and items to listen to."""

import contextlib
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from realssa.benchmark.leaderboard import Group
from realssa.benchmark.rows import Row
from realssa.report import notes, sweeps, tables
from realssa.report.cells import Columns, Table, formatted, heading
from realssa.report.cost_chart import CostChart, CostPoint, cost_chart
from realssa.report.names import shortened
from realssa.report.pages import render
from realssa.report.players import player, svg_url

_DESK_PX, _PHONE_PX = 1160, 370


def leaderboard_page(
    board: Sequence[Columns], chosen: Sequence[str] | None, remarks: Sequence[str], restricted_media: bool
) -> str:
    """`leaderboard.html`."""
    sections = [_section(columns, chosen, restricted_media) for columns in board]
    across = tables.train_by_test(board, chosen)
    return render(
        "leaderboard.html", sections=sections, notes=remarks, across=across, restricted_media=restricted_media
    )


def _section(columns: Columns, chosen: Sequence[str] | None, restricted_media: bool) -> dict[str, Any]:
    group = columns.group
    systems = [row for row in group.rows if row.run.kind != "reference"]
    ranking, caution = tables.ranking(columns, chosen), notes.unequal_training(group)
    with_interval = [at for at, column in enumerate(ranking.columns) if any(cell.interval for cell in column.cells)]
    examples = [(row.name, _examples(row, group, restricted_media)) for row in systems]
    return {
        "title": tables.title(group),
        "caution": caution,
        "ranking": replace(ranking, notes=[note for note in ranking.notes if note != caution]),
        "bars": dict.fromkeys(with_interval, _bars(group)),
        "costs": _cost_charts(group),
        "breakdowns": [(table, _shades(table)) for table in tables.breakdowns(columns)],
        "sweeps": [(curves.condition, svg_url(curves.picture("svg"))) for curves in sweeps.curves_of(group)],
        "details": tables.details(columns),
        "commands": [(row.name, commands) for row in systems if (commands := _commands(row))],
        "examples": [(name, shown) for name, shown in examples if shown],
        "restricted": not all(row.results[0].record.data.redistributable for row in systems),
    }


def _bars(group: Group) -> list[tuple[float, ...] | None]:
    """Each row's low, mean and high, in per cent of a scale that spans the ranked rows and the mixture."""
    means = {row: row.scores[group.metric].mean for row in group.rows if group.metric in row.scores}
    spans = {row: np.nan_to_num([mean.low, mean.value, mean.high], nan=mean.value) for row, mean in means.items()}
    ends = [end for row, span in spans.items() if row.rank or row.run.model == "mixture" for end in span]
    low, high = min(ends, default=0), max(ends, default=0)
    shown = {row for row, mean in means.items() if low <= mean.value <= high and low < high}
    return [
        tuple(np.interp(spans[row], [low, high], [0, 100]).round(1)) if row in shown else None for row in group.rows
    ]


def _shades(table: Table) -> dict[tuple[int, int], float]:
    """(Line, column) → from 0 for the worst to 1 for the best, by order, so that an outlier washes nothing out.

    Cells of one metric share a scale. Rows that are not ranked stay white.
    """
    cells = [
        (line, at, column.band, column.sign * cell.order)
        for at, column in enumerate(table.columns)
        for line, (row, cell) in enumerate(zip(table.rows, column.cells, strict=True))
        if row.rank and cell.order is not None
    ]
    frame = pd.DataFrame(cells, columns=["line", "column", "band", "merit"]).set_index(["line", "column"])
    return frame.groupby("band")["merit"].rank(pct=True).round(2).to_dict() if cells else {}


def _cost_charts(group: Group) -> list[tuple[CostChart, CostChart]]:
    """Each chart twice: with names, and for a phone with ranks, for which there is room."""
    metric = group.metrics[group.metric]
    operations, sizes = [], []
    for row in group.ranked:
        profile = row.run.profile or {}
        point = CostPoint(row.name, str(row.rank), 0, row.scores[group.metric].mean, bool(row.causal))
        if macs := profile.get("macs_with_lips"):
            operations.append(point._replace(cost=macs / 1e9 / profile["seconds"]))
        if parameters := profile.get("parameters_with_lips"):
            sizes.append(point._replace(cost=parameters / 1e6))
    charts = []
    for label, ranked in (("G MACs per second of input", operations), ("M parameters", sizes)):
        if ranked:
            named = [point._replace(label=shortened(point.name, 40)) for point in ranked]
            axes = (metric.sign, f"{label}, with the lip encoder", heading(metric))
            charts.append((cost_chart(named, _DESK_PX, *axes), cost_chart(ranked, _PHONE_PX, *axes)))
    return charts


def _commands(row: Row) -> str:
    """The commands that make a row's data and each of its runs, one a line."""
    runs = [run.command for run in row.runs if run.command]
    return "\n".join([*row.preparations, *runs])


def _examples(row: Row, group: Group, restricted_media: bool) -> list[dict[str, Any]]:
    """The best, median and worst items of the row's first seed."""
    result, metric = row.results[0], group.metrics[group.metric]
    record = result.record
    seed = f", seed {row.run.seed}" if len(row.results) > 1 else ""
    arrays = {}
    if record.data.redistributable or restricted_media:
        missing = contextlib.suppress(FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile)  # the page says so
        with missing, np.load(result.examples_path, allow_pickle=False) as file:
            arrays = dict(file)
    shown = []
    for example in record.examples:
        keys = {name: f"{example.role}_{name}" for name in ("mixture", "estimate", "reference")}
        signals = {name: arrays[key] for name, key in keys.items() if key in arrays}
        shown.append(
            {
                "tag": example.role,
                "id": example.id,
                "facts": f"{metric.label} {formatted(example.value, metric)} {metric.unit}{seed}",
                "text": str(arrays.get(f"{example.role}_text", "")),
                "player": player(signals, arrays.get(f"{example.role}_mouth")) if signals else None,
                "room": "",
            }
        )
    return shown
