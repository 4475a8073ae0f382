"""The leaderboard as a page: sortable tables, quality against cost, breakdowns, and items to listen to."""

import math
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from realssa.benchmark import tables
from realssa.benchmark.leaderboard import Group, Row
from realssa.metrics import METRICS
from realssa.report import charts
from realssa.report.pages import render
from realssa.report.plain import APART
from realssa.report.players import Player, player, svg_url

_MOST_CHARTED = 6
_COSTS = {"macs_with_lips": ("G MACs per second of input", 1e9), "parameters_with_lips": ("M parameters", 1e6)}


def leaderboard_page(groups: Sequence[Group], restricted_media: bool = False) -> str:
    sections = [_section(group, restricted_media) for group in groups]
    return render("leaderboard.html", sections=sections, apart=APART if len(groups) > 1 else "")


def _section(group: Group, restricted_media: bool) -> dict[str, Any]:
    systems = [row for row in group.rows if row.result.record.run.kind != "reference"]
    return {
        "title": tables.title(group),
        "remarks": tables.remarks(group),
        "ranking": tables.ranking(group),
        "bars": _bars(group),
        "costs": _cost_charts(group),
        "breakdowns": list(zip(tables.breakdowns(group), _breakdown_charts(group), strict=True)),
        "details": tables.details(group),
        "examples": [(row.name, shown) for row in systems if (shown := _examples(row, group, restricted_media))],
        "restricted": not all(row.result.record.data.redistributable for row in systems),
        "restricted_media": restricted_media,
    }


def _bars(group: Group) -> list[list[float] | None]:
    """Each row's low, mean and high, in per cent of one scale. A reference far above the models is left off it."""
    means = [row.means[group.metric] for row in group.rows]
    spans = [[mean.value if math.isnan(end) else end for end in (mean.low, mean.value, mean.high)] for mean in means]
    decibels = METRICS[group.metric].unit == "dB"
    shown = [mean.count and not (decibels and mean.value > 50) for mean in means]
    ends = [end for span, keep in zip(spans, shown, strict=True) if keep for end in span]
    low, high = min(ends, default=0), max(ends, default=0)
    return [
        [round(100 * (end - low) / (high - low), 1) for end in span] if keep and high > low else None
        for span, keep in zip(spans, shown, strict=True)
    ]


def _cost_charts(group: Group) -> list[str]:
    pictures = []
    for field, (label, divisor) in _COSTS.items():
        points = {}
        for row in group.rows:
            profile = row.result.record.run.profile or {}
            if row.rank and profile.get(field):
                cost = profile[field] / divisor / (profile["seconds"] if "macs" in field else 1)
                points[row.name] = (cost, row.means[group.metric], bool(row.causal))
        if points:
            pictures.append(
                svg_url(charts.against_cost(points, f"{label}, with lip encoder", tables.heading(group.metric)))
            )
    return pictures


def _breakdown_charts(group: Group) -> list[str]:
    rows = [row for row in group.rows if row.rank][:_MOST_CHARTED] or group.rows[:_MOST_CHARTED]
    label = tables.heading(group.metric)
    return [
        svg_url(charts.by_bin({row.name: row.breakdowns[by] for row in rows}, label)) for by in group.rows[0].breakdowns
    ]


def _examples(row: Row, group: Group, restricted_media: bool) -> list[dict[str, Any]]:
    record, metric = row.result.record, METRICS[group.metric]
    arrays = {}
    if record.data.redistributable or restricted_media:
        try:
            with np.load(row.result.examples_path, allow_pickle=False) as file:
                arrays = dict(file)
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            pass  # the page says that the audio is not at hand

    def media(role: str) -> Player | None:
        signals = {name: arrays.get(f"{role}_{name}") for name in ("mixture", "estimate", "reference")}
        present = {name: signal for name, signal in signals.items() if signal is not None}
        return player(present, arrays.get(f"{role}_mouth")) if present else None

    return [
        {
            "tag": sample.role,
            "id": sample.id,
            "facts": f"{metric.label} {tables.formatted(sample.value, metric)} {metric.unit}",
            "text": str(arrays.get(f"{sample.role}_text", "")),
            "player": media(sample.role),
            "room": "",
        }
        for sample in record.examples
    ]
