"""A leaderboard as tables: flat ones for CSV, and formatted ones that the terminal, Markdown and the page share."""

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from realssa.benchmark.leaderboard import Group, Row
from realssa.benchmark.results import ABLATIONS
from realssa.benchmark.statistics import Mean
from realssa.metrics import METRICS, Metric
from realssa.terminal import counted

_HEADLINE = ("sdri", "pesq", "stoi", "dnsmos_ovrl", "nisqa", "wer", "similarity", "wrong_speaker")

_COSTS = {  # the profile's field → heading, divisor, format
    "parameters": ("Parameters (M)", 1e6, ".2f"),
    "parameters_with_lips": ("With lip encoder (M)", 1e6, ".2f"),
    "macs": ("MACs (G)", 1e9, ".2f"),
    "macs_with_lips": ("With lip encoder (G)", 1e9, ".2f"),
    "latency_with_lips_ms": ("Latency (ms)", 1, ".0f"),
    "audio_lookahead_ms": ("Audio look-ahead (ms)", 1, ".0f"),
    "video_lookahead_ms": ("Video look-ahead (ms)", 1, ".0f"),
    "stream_delay_ms": ("Stream delay (ms)", 1, ".0f"),
    "real_time_factor": ("Real-time factor", 1, ".2f"),
    "chunk_median_ms": ("Chunk, median (ms)", 1, ".1f"),
    "chunk_p99_ms": ("Chunk, p99 (ms)", 1, ".1f"),
}


@dataclass(frozen=True)
class Cell:
    """`detail` is set smaller after the text. `order` is the number to sort by, if the cell holds one."""

    text: str = ""
    detail: str = ""
    order: float | None = None


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    headings: list[str]
    rows: list[tuple[Row, list[Cell]]]

    @functools.cached_property
    def numeric(self) -> list[bool]:
        """Whether each column holds numbers."""
        return [any(cells[at].order is not None for _, cells in self.rows) for at in range(len(self.headings))]


def flat_scores(groups: Sequence[Group]) -> pd.DataFrame:
    """One line per row, with everything that is known about it."""
    lines = []
    for number, group in enumerate(groups, 1):
        for row in group.rows:
            record, run = row.result.record, row.result.record.run
            line: dict[str, Any] = {"model": row.name, "group": number, "rank": row.rank, "tied_with_best": row.tied}
            line |= {"kind": run.kind, "data": _data_label(group), "demo_data": group.data.demo}
            line |= {"items": group.items, "failed": row.failed, "ranked_by": group.metric}
            for name in group.metrics:
                line |= _flat(name, row.means.get(name))
            line |= _flat("gap_to_best", row.gap)
            for lips in ABLATIONS:
                line |= _flat(f"loss_{lips}_lips", row.lips.get(lips))
            line |= {"causal": row.causal, "causal_rank": row.causal_rank}
            line |= {name: (run.profile or {}).get(name) for name in _COSTS}
            line |= {f"profiled_{name}": (run.profile or {}).get(name) for name in ("seconds", "hardware")}
            line |= {"fingerprint": group.data.fingerprint, "split": group.data.split, "protocol": group.data.protocol}
            line |= run.model_dump(exclude={"model", "kind", "profile", "settings"})
            line |= {"settings": json.dumps(run.settings), "level": record.level, "resampled": group.units}
            line |= {"metric_versions": _listed(record.metrics), "libraries": _listed(record.libraries)}
            lines.append(line)
    return pd.DataFrame(lines, dtype=object)


def flat_breakdowns(groups: Sequence[Group]) -> pd.DataFrame:
    columns = ["model", "group", "data", "metric", "by", "bin", *_flat("mean", None)]
    lines = [
        [row.name, number, _data_label(group), group.metric, title, label, *_flat("mean", mean).values()]
        for number, group in enumerate(groups, 1)
        for row in group.rows
        for title, bins in row.breakdowns.items()
        for label, mean in bins.items()
    ]
    return pd.DataFrame(lines, columns=columns)


def title(group: Group) -> str:
    name = "Demo data" if group.data.demo else f"Data set: {group.data.name}"
    return f"{name}, {group.data.split} split" if group.data.split else name


def remarks(group: Group) -> list[str]:
    """What a reader must know before trusting the ranking."""
    lines = [
        f"{counted(group.items, 'item')}, fingerprint {group.data.fingerprint[:16]}. "
        f"Ranked by {METRICS[group.metric].label}; brackets hold 95 % intervals from a bootstrap over {group.units}. "
        "≈ marks a row that a paired comparison cannot tell from the best."
    ]
    if any("other" in row.lips for row in group.rows):
        lines.append("The lips' worth is the SI-SNRi that a model loses when it is shown another item's lips.")
    if group.data.demo:
        lines.append("Demo data: some or all sources are synthetic, so these figures say little about real speech.")
    if any(row.failed for row in group.rows):
        lines.append("An estimate that is missing, silent or not finite counts as each metric's worst value.")
    return lines


def ranking(group: Group) -> Table:
    """The main table: the most used metrics, and the most telling of the lip ablations."""
    rows = group.rows
    columns = {"Rank": [_rank(row, group) for row in rows], "Model": [Cell(row.name) for row in rows]}
    for name in (each for each in group.metrics if each in (group.metric, *_HEADLINE)):
        columns[heading(name)] = [
            _mean(row.means.get(name), METRICS[name], group.items, name == group.metric) for row in rows
        ]
    if any("other" in row.lips for row in rows):
        columns["Lips' worth (dB)"] = [_mean(row.lips.get("other"), METRICS["si_snri"], interval=False) for row in rows]
    if any(row.causal is not None for row in rows):
        verdicts = {True: "yes", False: "no", None: ""}
        columns["Causal"] = [
            Cell(verdicts[row.causal], f"#{row.causal_rank}" if row.causal_rank else "") for row in rows
        ]
    columns["Failed"] = [Cell(str(row.failed), order=row.failed) for row in rows]
    if group.data.demo:
        columns["Data"] = [Cell("demo")] * len(rows)
    lines = [(row, [cells[at] for cells in columns.values()]) for at, row in enumerate(rows)]
    return Table("Ranking", "", list(columns), lines)


def details(group: Group) -> list[Table]:
    """Every metric with its interval, the lip ablations, cost and provenance, as far as any row has them."""
    decibels = METRICS["si_snri"]
    scores = {
        heading(name): [_mean(row.means.get(name), METRICS[name], group.items) for row in group.rows]
        for name in group.metrics
    }
    scores["Gap to best"] = [_mean(row.gap if row.rank != 1 else None, METRICS[group.metric]) for row in group.rows]
    lips = {
        label: [_mean(row.lips.get(name), decibels, group.items) for row in group.rows]
        for name, label in ABLATIONS.items()
    }
    costs = {label: [_cost(row, name) for row in group.rows] for name, (label, _, _) in _COSTS.items()}
    origins = [_provenance(row) for row in group.rows]
    seconds = sorted({profile["seconds"] for row in group.rows if (profile := row.result.record.run.profile)})
    tables = [
        _table("All scores", f"Metric versions: {_listed(group.metrics)}.", group, scores),
        _table(
            "Lips",
            "SI-SNRi lost, in dB, when the target's lips are replaced. Near 0, a model ignores them.",
            group,
            lips,
        ),
        _table(
            "Cost",
            f"For {' or '.join(f'{each:g}' for each in seconds)} s of input. Look-ahead is measured, not declared.",
            group,
            costs,
        ),
        _table("Provenance", "", group, {key: [Cell(each[key]) for each in origins] for key in origins[0]}),
    ]
    return [table for table in tables if table.rows]


def breakdowns(group: Group) -> list[Table]:
    metric = METRICS[group.metric]
    return [
        _table(
            f"{metric.label} by {by[0].lower() + by[1:] if by[1].islower() else by}",
            "",
            group,
            {
                f"{label} ({max(row.breakdowns[by][label].count for row in group.rows)})": [
                    _mean(row.breakdowns[by][label], metric) for row in group.rows
                ]
                for label in bins
            },
        )
        for by, bins in group.rows[0].breakdowns.items()
    ]


def heading(name: str) -> str:
    metric = METRICS[name]
    return f"{metric.label} ({metric.unit})" if metric.unit else metric.label


def formatted(value: float, metric: Metric) -> str:
    return f"{value * (100 if metric.unit == '%' else 1):z.{metric.digits}f}"


def _table(name: str, note: str, group: Group, columns: dict[str, list[Cell]]) -> Table:
    """A table without its empty rows and columns."""
    filled = {label: cells for label, cells in columns.items() if any(cell.text for cell in cells)}
    rows = [(row, [cells[at] for cells in filled.values()]) for at, row in enumerate(group.rows)]
    mark = "demo data" if group.data.demo else ""
    kept = [(row, [Cell(row.name, mark), *cells]) for row, cells in rows if any(cell.text for cell in cells)]
    return Table(name, note, ["Model", *filled], kept)


def _mean(mean: Mean | None, metric: Metric, items: int | None = None, interval: bool = True) -> Cell:
    """The count is shown if the mean does not cover all `items`."""
    if mean is None or not mean.count:
        return Cell()
    parts = []
    if interval and not math.isnan(mean.low):
        parts.append(f"[{formatted(mean.low, metric)}, {formatted(mean.high, metric)}]")
    if items and mean.count != items:
        parts.append(f"n={mean.count}")
    return Cell(formatted(mean.value, metric), " ".join(parts), mean.value)


def _rank(row: Row, group: Group) -> Cell:
    if row.rank is None:
        return Cell("ref." if row.result.record.run.kind == "reference" else "")
    tie = row.tied and sum(bool(other.tied) for other in group.rows) > 1
    return Cell(str(row.rank), "≈" if tie else "", row.rank)


def _cost(row: Row, name: str) -> Cell:
    profile = row.result.record.run.profile or {}
    if (value := profile.get(name)) is None:
        return Cell("whole clip", order=1e9) if name in profile and "lookahead" in name else Cell()
    _, divisor, form = _COSTS[name]
    return Cell(format(value / divisor, form), order=value)


def _provenance(row: Row) -> dict[str, str]:
    record, run = row.result.record, row.result.record.run
    fields = {
        "Lip encoder": run.lip_encoder,
        "Budget": run.budget,
        "Steps": run.steps,
        "Seed": run.seed,
        "Device": run.device,
        "Checkpoint": (run.checkpoint_sha256 or "")[:12],
        "Level": record.level,
        "Versions": _listed({name: record.libraries.get(name, "") for name in ("realssa", "torch")}),
        "Command": run.command,
    }
    return {label: "" if value is None else str(value) for label, value in fields.items()}


def _flat(name: str, mean: Mean | None) -> dict[str, Any]:
    figures = [None] * 3 if mean is None else [round(each, 4) + 0.0 for each in (mean.value, mean.low, mean.high)]
    return dict(zip((name, f"{name}_low", f"{name}_high", f"{name}_n"), [*figures, mean and mean.count], strict=True))


def _data_label(group: Group) -> str:
    return f"{group.data.name} (demo data)" if group.data.demo else group.data.name


def _listed(versions: dict[str, str]) -> str:
    return "; ".join(f"{name} {version}" for name, version in versions.items())
