"""Tables as every form shows them, and how each column of `leaderboard.csv` reads in one."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from realssa.benchmark.leaderboard import LIP_LOSSES, UNSEEN_SCORE, Group, metric_of
from realssa.benchmark.results import ABLATIONS
from realssa.benchmark.rows import Row
from realssa.benchmark.statistics import Mean
from realssa.metrics import Metric
from realssa.report import spreadsheets

TIE = "≈"
SEEN = "seen in training"
FALLING = "still falling"


@dataclass(frozen=True)
class Cell:
    """`order` is the number to sort by. `detail` is set smaller, and `flags` warn the reader."""

    text: str = ""
    order: float | None = None
    deviation: str = ""
    interval: str = ""
    detail: str = ""
    flags: tuple[str, ...] = ()
    best: bool = False


@dataclass(frozen=True)
class Column:
    """`sign` is +1 if the highest `order` is the best. `band` is a heading that neighbours share."""

    heading: str
    cells: list[Cell]
    sign: int = -1
    unit: str = ""
    band: str = ""

    @property
    def numeric(self) -> bool:
        """Whether it is sorted by number, and set flush right."""
        return any(cell.order is not None for cell in self.cells)

    @property
    def title(self) -> str:
        """The heading with its band and unit."""
        heading = f"{self.heading} ({self.unit})" if self.unit else self.heading
        return f"{self.band}: {heading}" if self.band else heading


@dataclass(frozen=True)
class Table:
    """The first `keys` columns say which row a line is. `rows` is the row of each line."""

    title: str
    columns: list[Column]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    keys: int = 1

    @property
    def lines(self) -> list[tuple[Cell, ...]]:
        """The cells, line by line."""
        return list(zip(*(column.cells for column in self.columns), strict=True))


class _Fact(NamedTuple):
    heading: str
    unit: str = ""
    show: Callable[[Any], str] = str


def _scaled(divisor: float, digits: int) -> Callable[[float], str]:
    return lambda value: f"{value / divisor:,.{digits}f}"


_FACTS = {
    "steps": _Fact("Steps", "", _scaled(1, 0)),
    "budget": _Fact("Budget", "", lambda budget: re.sub(r"^([\d.]+)m\b", r"\1 min", budget).replace("steps", " steps")),
    "trained_s": _Fact("Training", "s", _scaled(1, 0)),
    "trained_on_name": _Fact("Trained on"),
    "seen_clips": _Fact("Seen clips", "%", _scaled(0.01, 1)),
    "seen_speakers": _Fact("Seen speakers", "%", _scaled(0.01, 1)),
    "checkpoint_sha256": _Fact("Weights", "", lambda digests: " ".join(each[:12] for each in digests.split())),
    "parameters": _Fact("Parameters", "M", _scaled(1e6, 2)),
    "parameters_with_lips": _Fact("With lip encoder", "M", _scaled(1e6, 2)),
    "macs": _Fact("MACs", "G", _scaled(1e9, 2)),
    "macs_with_lips": _Fact("With lip encoder", "G", _scaled(1e9, 2)),
    "latency_with_lips_ms": _Fact("Latency", "ms", _scaled(1, 1)),
    "audio_lookahead_ms": _Fact("Audio look-ahead", "ms", _scaled(1, 0)),
    "video_lookahead_ms": _Fact("Video look-ahead", "ms", _scaled(1, 0)),
    "stream_delay_ms": _Fact("Stream delay", "ms", _scaled(1, 0)),
    "real_time_factor": _Fact("Real-time factor", "", _scaled(1, 2)),
    "chunk_median_ms": _Fact("Chunk, median", "ms", _scaled(1, 1)),
    "chunk_p99_ms": _Fact("Chunk, p99", "ms", _scaled(1, 1)),
    "profiled_hardware": _Fact("Measured on"),
}


class Columns:
    """The columns of one group, by their names in `leaderboard.csv`."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.lines = [spreadsheets.line(group, row) for row in group.rows]
        self._winner = functools.cache(group.winner)

    def has(self, name: str) -> bool:
        """Whether any row has a value."""
        return any(line.get(name) is not None or _reads_the_whole_clip(name, line) for line in self.lines)

    def column(self, name: str, intervals: bool = False, counts: bool = False) -> Column:
        """A column with a cell for each row of the group.

        A mean says how many items it covers if other rows' cover more, and with `counts` if it does not cover all.
        """
        group = self.group
        if name in (*group.metrics, *LIP_LOSSES, UNSEEN_SCORE):
            return self._scores(name, intervals, counts)
        if name == "gap_to_best":
            metric = group.metrics[group.metric]
            cells = [mean_cell(row.gap, metric, intervals and row.rank != 1) for row in group.rows]
            return Column("Gap to best", cells, metric.sign, metric.unit)
        if name == "rank":
            return Column("Rank", [self._rank(row) for row in group.rows])
        if name == "model":
            return Column("Model", [Cell(row.name, flags=warnings_of(row)) for row in group.rows])
        if name == "causal":
            return Column("Causal", [self._causal(row) for row in group.rows])
        return fact_column(name, self.lines)

    def _scores(self, name: str, intervals: bool, counts: bool) -> Column:
        group = self.group
        metric = metric_of(name, group.metrics, group.metric)
        winner = self._winner(name) if name in group.metrics else None
        usual = max((row.scores[name].mean.count for row in group.rows if name in row.scores), default=0)
        cells = []
        for row in group.rows:
            if (score := row.scores.get(name)) is None:
                cells.append(Cell())
                continue
            details = []
            if score.mean.count < (len(group.items) if counts else usual):
                details.append(f"n={score.mean.count}")
            if len(score.by_seed) < len(row.results):
                details.append(f"{len(score.by_seed)} of {len(row.results)} seeds")
            deviation = "" if math.isnan(score.deviation) else formatted(score.deviation, metric)
            cell = mean_cell(score.mean, metric, intervals)
            cells.append(replace(cell, deviation=deviation, detail=", ".join(details), best=row is winner))
        heading = metric.label
        if name in LIP_LOSSES:
            heading = (
                "Lips' worth" if name == "loss_other_lips" else f"Loss, {ABLATIONS[LIP_LOSSES[name]].lower()} lips"
            )
        elif name == UNSEEN_SCORE:
            heading += ", unseen items"
        return Column(heading, cells, metric.sign, metric.unit)

    def _rank(self, row: Row) -> Cell:
        if row.rank is None:
            return Cell("ref." if row.run.kind == "reference" else "–")
        shares_the_lead = row.tied and sum(bool(other.tied) for other in self.group.rows) > 1
        return Cell(str(row.rank), row.rank, detail=TIE if shares_the_lead else "")

    def _causal(self, row: Row) -> Cell:
        """Sorted with the causal rows first, each kind by rank."""
        if row.causal is None:
            return Cell()
        rows = len(self.group.rows)
        order = (row.rank or rows + 1) + (0 if row.causal else rows + 1)
        return Cell("yes" if row.causal else "no", order, detail=f"#{row.causal_rank}" if row.causal_rank else "")


def fact_column(name: str, lines: list[dict[str, Any]]) -> Column:
    """A column that holds no score, from lines of a CSV file."""
    fact = _FACTS.get(name, _Fact(name.replace("_", " ").capitalize()))
    cells = []
    for line in lines:
        value = line.get(name)
        if value is None:
            cells.append(Cell("whole clip", 1e9) if _reads_the_whole_clip(name, line) else Cell())
        elif isinstance(value, bool):
            cells.append(Cell("yes" if value else "no"))
        else:
            flags = (FALLING,) if name == "steps" and line.get("still_improving") else ()
            cells.append(Cell(fact.show(value), None if isinstance(value, str) else value, flags=flags))
    return Column(fact.heading, cells, unit=fact.unit)


def _reads_the_whole_clip(name: str, line: dict[str, Any]) -> bool:
    """A look-ahead that was measured and has no bound is empty in the CSV."""
    return name.endswith("_lookahead_ms") and line["causal"] is not None and line[name] is None


def mean_cell(mean: Mean | None, metric: Metric, interval: bool) -> Cell:
    """A mean, with its interval if that is wanted and known."""
    if mean is None or not mean.count:
        return Cell()
    ends = f"[{formatted(mean.low, metric)}, {formatted(mean.high, metric)}]"
    return Cell(
        formatted(mean.value, metric), mean.value, interval=ends if interval and not math.isnan(mean.low) else ""
    )


def warnings_of(row: Row) -> tuple[str, ...]:
    """What stands beside a row's name wherever its scores are shown."""
    flags = [SEEN] if row.barred else []
    if changed := row.changed_code:
        more = f" and {len(changed) - 2} more" if len(changed) > 2 else ""
        flags.append(f"code has changed since: {', '.join(changed[:2])}{more}")
    return tuple(flags)


def formatted(value: float, metric: Metric) -> str:
    """A value as tables show it. A share is in per cent."""
    return f"{value * (100 if metric.unit == '%' else 1):z.{metric.digits}f}"


def heading(metric: Metric) -> str:
    """A metric's label and unit."""
    return Column(metric.label, [], unit=metric.unit).title
