"""Results → a leaderboard: groups of comparable rows, each ranked, with intervals, ties and breakdowns."""

import collections
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from realssa.benchmark import statistics
from realssa.benchmark.results import ABLATIONS, Result, ablation_column, find_results
from realssa.benchmark.scoring import Data
from realssa.benchmark.statistics import Mean
from realssa.metrics import METRICS
from realssa.terminal import counted

BREAKDOWNS: dict[str, tuple[str, dict[str, float] | None]] = {
    "scene": ("Scene", None),
    "n_near": ("Near talkers", None),
    "rt60_s": ("RT60", {"under 0.3 s": 0.3, "0.3 to 0.6 s": 0.6, "0.6 to 1 s": 1, "1 s or more": np.inf}),
    "sir_db": (
        "SIR of the loudest near talker",
        {"under 0 dB": 0, "0 to 5 dB": 5, "5 to 10 dB": 10, "10 dB or more": np.inf},
    ),
    "n_events": ("Events", {"none": 1, "one or more": np.inf}),
}
"""A column of conditions → its title, and the upper edge of each bin (None: one bin per value)."""


@dataclass
class Row:
    """One result among those that it can be compared with. `gap` is its paired difference from the best row."""

    name: str
    result: Result
    means: dict[str, Mean]
    lips: dict[str, Mean]  # the loss in SI-SNRi under each ablation
    rank: int | None = None
    causal_rank: int | None = None
    gap: Mean | None = None
    breakdowns: dict[str, dict[str, Mean]] = field(default_factory=dict)

    @property
    def failed(self) -> int:
        return int((self.result.items["failure"] != "").sum())

    @property
    def causal(self) -> bool | None:
        """Only ever from the profiler's measurement, never from what a model says of itself."""
        return (self.result.record.run.profile or {}).get("causal")

    @property
    def tied(self) -> bool | None:
        """Whether the data cannot tell this row from the best."""
        return None if self.gap is None else not (self.gap.low > 0 or self.gap.high < 0)


@dataclass(frozen=True)
class Group:
    """Rows with the same data, items and metric versions, best first."""

    data: Data
    metric: str
    metrics: dict[str, str]
    rows: list[Row]
    items: int
    units: str  # what the bootstrap resampled, as in "12 speakers"


def build_leaderboard(places: Iterable[Path]) -> list[Group]:
    """Rank the results found in the folders. Results that cannot be compared go into separate groups."""
    groups: list[tuple[tuple[object, ...], dict[str, str], list[Result]]] = []
    for result in find_results(places):
        record = result.record
        ids = hashlib.sha256("\n".join(result.items["id"]).encode()).digest()
        key = (record.data.fingerprint, record.data.split, ids, statistics.ranking_metric(list(record.metrics)))
        for other, versions, members in groups:
            if other == key and all(versions.get(name, own) == own for name, own in record.metrics.items()):
                versions.update(record.metrics)
                members.append(result)
                break
        else:
            groups.append((key, dict(record.metrics), [result]))
    return [_ranked(members, versions) for _, versions, members in groups]


def _ranked(results: Sequence[Result], versions: dict[str, str]) -> Group:
    metric, about = statistics.ranking_metric(list(versions)), results[0].items
    unit_name, unit = statistics.units(about)
    rows = _rows(results, unit)
    sign = METRICS[metric].sign
    rows.sort(key=lambda row: (np.nan_to_num(-sign * row.means[metric].value, nan=np.inf), row.failed, row.name))
    figures = [statistics.terms(row.result.items, metric) for row in rows]

    ranked = [
        at for at, row in enumerate(rows) if row.result.record.run.kind != "reference" and row.means[metric].count
    ]
    if ranked:
        gaps = statistics.means([statistics.difference(figures[at], figures[ranked[0]]) for at in ranked], unit)
        for rank, (at, gap) in enumerate(zip(ranked, gaps, strict=True), 1):
            rows[at].rank, rows[at].gap = rank, gap
        for rank, at in enumerate((at for at in ranked if rows[at].causal), 1):
            rows[at].causal_rank = rank

    for column, (title, edges) in BREAKDOWNS.items():
        for label, inside in _bins(about, column, edges):
            within = statistics.means([(total[inside], weight[inside]) for total, weight in figures], unit[inside])
            for row, mean in zip(rows, within, strict=True):
                row.breakdowns.setdefault(title, {})[label] = mean

    ordered = {name: versions[name] for name in (metric, *METRICS) if name in versions}
    return Group(results[0].record.data, metric, ordered, rows, len(about), counted(unit.max() + 1, unit_name))


def _rows(results: Sequence[Result], unit: np.ndarray) -> list[Row]:
    """All means come from one call, since drawing the resamples is most of the work."""
    scores = [{name: statistics.terms(each.items, name) for name in each.record.metrics} for each in results]
    losses = [_lip_losses(each) for each in results]
    means = iter(statistics.means([terms for table in (*scores, *losses) for terms in table.values()], unit))
    found = [{name: next(means) for name in table} for table in (*scores, *losses)]
    return [Row(*fields) for fields in zip(_names(results), results, found, found[len(results) :], strict=False)]


def _lip_losses(result: Result) -> dict[str, statistics.Terms]:
    items = result.items
    return {
        lips: statistics.difference(
            statistics.terms(items, "si_snri"), statistics.plain_terms(items[ablation_column(lips)].to_numpy(float))
        )
        for lips in ABLATIONS
        if ablation_column(lips) in items and "si_snri" in result.record.metrics
    }


def _names(results: Sequence[Result]) -> list[str]:
    """Each model's name. Namesakes are told apart by the parts of their paths that differ."""
    paths = collections.defaultdict(list)
    for result in results:
        paths[result.record.run.model].append(result.path.resolve().with_suffix("").parts)
    names = []
    for result in results:
        model, own = result.record.run.model, result.path.resolve().with_suffix("").parts
        place = "/".join(part for part in own if not all(part in other for other in paths[model]))
        names.append(f"{model} ({place})" if place else model)
    return names


def _bins(about: pd.DataFrame, column: str, edges: dict[str, float] | None) -> list[tuple[str, np.ndarray]]:
    """Each bin's label and members, or nothing if the condition does not vary."""
    if column not in about:
        return []
    values = about[column]
    if edges:
        values = pd.cut(values.astype(float), [-np.inf, *edges.values()], right=False, labels=list(edges))
    labels = values.dropna().drop_duplicates().sort_values()
    bins = [(f"{each:g}" if isinstance(each, float) else str(each), (values == each).to_numpy()) for each in labels]
    return bins if len(bins) > 1 else []
