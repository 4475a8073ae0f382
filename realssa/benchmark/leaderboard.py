"""Results → a leaderboard: groups of comparable rows, each ranked, with intervals, ties and breakdowns."""

import collections
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from realssa.benchmark import statistics
from realssa.benchmark.conditions import CONDITIONS
from realssa.benchmark.results import ABLATIONS, Result, ablation_column, find_results
from realssa.benchmark.rows import Row, name_rows, seeds_together
from realssa.benchmark.scoring import Data
from realssa.benchmark.statistics import Mean, Score, Terms, Units
from realssa.metrics import METRICS, Metric
from realssa.simulation import splits

UNSEEN_SCORE = "unseen_score"
"""The ranking metric over the items whose target clip a model was not trained on."""

LIP_LOSSES = {f"loss_{lips}_lips": lips for lips in ABLATIONS}
"""The column of SI-SNRi lost → its ablation."""


class Bin(NamedTuple):
    """One metric over the items in one range of a condition. `means` has an entry for each row of the group."""

    metric: str
    label: str
    means: list[Mean]


@dataclass
class Group:
    """Rows with the same data, items and metric versions, best first by `metric`."""

    data: Data
    metric: str
    versions: dict[str, str]
    metrics: dict[str, Metric]
    rows: list[Row]
    items: pd.DataFrame
    """The test items' ids and conditions."""
    unit_noun: str
    units: Units
    name: str = ""
    """The test set's name, which no other group has."""

    @property
    def ranked(self) -> list[Row]:
        """Without reference rows, and rows that were trained on test clips."""
        return [row for row in self.rows if row.rank]

    def gaps(self, name: str, rows: Sequence[Row]) -> dict[Row, Mean]:
        """The paired difference in one metric from the best of the `rows` that have it, best first."""
        scored = [row for row in rows if name in row.scores]
        scored.sort(key=lambda row: -self.metrics[name].sign * row.scores[name].mean.value)
        return {
            row: statistics.gap(row.scores[name], scored[0].scores[name], self.units, len(scored)) for row in scored
        }

    def winner(self, name: str) -> Row | None:
        """The ranked row that the paired test puts ahead of every other in one metric, if there is one."""
        gaps = self.gaps(name, self.ranked)
        if len(gaps) < 2:
            return None
        best, *others = gaps
        sign = self.metrics[name].sign
        return best if all(gaps[row].differs_from_zero and sign * gaps[row].value < 0 for row in others) else None

    @functools.cached_property
    def breakdowns(self) -> dict[str, list[Bin]]:
        """For each condition that varies, the ranking metric in its ranges. Absence also gets suppression."""
        found = {}
        nothing = Mean(math.nan, math.nan, math.nan, 0)
        for column, condition in CONDITIONS.items():
            names = [self.metric, "suppression"] if column == "target_absent" else [self.metric]
            members = condition.bins(self.items[column]) if column in self.items else {}
            bins = []
            for name in (name for name in dict.fromkeys(names) if name in self.metrics):
                rate = self.metrics[name].unit == "%"
                for label, inside in members.items():
                    means = [
                        statistics.mean_of(row.scores[name].terms.only(inside), self.units, rate)
                        if name in row.scores
                        else nothing
                        for row in self.rows
                    ]
                    if any(mean.count for mean in means):
                        bins.append(Bin(name, label, means))
            if len(bins) > 1 and len(members) > 1:
                found[column] = bins
        return found


@dataclass(frozen=True)
class Leaderboard:
    """The rankings, and the results that later ones have replaced, which are in none of them."""

    groups: list[Group]
    superseded: list[Result]


def build_leaderboard(places: Iterable[Path]) -> Leaderboard:
    """Rank the results found in the folders. Results that cannot be compared go into separate groups."""
    results = find_results(places)
    current = [result for result in results if not result.superseded]
    groups = [_group(members) for members in _comparable(current)]
    groups.sort(key=lambda group: group.data.split == splits.UNSEEN)
    set_names = _set_names(current)
    name_rows([group.rows for group in groups], set_names)
    for group in groups:
        _rank(group)
    _name_groups(groups, set_names)
    return Leaderboard(groups, [result for result in results if result.superseded])


def _comparable(results: Sequence[Result]) -> list[list[Result]]:
    """Those with the same items and ranking metric, and the same version of each metric that they share."""
    groups: list[tuple[object, dict[str, str], list[Result]]] = []
    for result in results:
        record = result.record
        ranked_by = statistics.ranking_metric(list(record.metrics))
        key = (record.data.fingerprint, record.data.split, ranked_by, result.items["id"].tolist())
        for other, versions, members in groups:
            if other == key and all(versions.get(name, own) == own for name, own in record.metrics.items()):
                versions.update(record.metrics)
                members.append(result)
                break
        else:
            groups.append((key, dict(record.metrics), [result]))
    return [members for _, _, members in groups]


def _group(results: Sequence[Result]) -> Group:
    versions = {name: version for result in results for name, version in result.record.metrics.items()}
    ranked_by = statistics.ranking_metric(list(versions))
    versions = {name: versions[name] for name in (ranked_by, *METRICS, *versions) if name in versions}
    metrics = {name: _described(name, results) for name in versions}
    items = max((result.items for result in results), key=lambda table: len(table.columns.intersection(CONDITIONS)))
    noun, units = statistics.units_of(items)
    rows = []
    for seeds in seeds_together(results):
        figures = collections.defaultdict(list)
        for result in seeds:
            for name, terms in _figures(result, metrics, ranked_by).items():
                if terms.weight.any():
                    figures[name].append(terms)
        rates = {name for name in figures if metric_of(name, metrics, ranked_by).unit == "%"}
        rows.append(Row(seeds, {name: Score.of(terms, units, name in rates) for name, terms in figures.items()}))
    return Group(results[0].record.data, ranked_by, versions, metrics, rows, items, noun, units)


def metric_of(column: str, metrics: Mapping[str, Metric], ranked_by: str) -> Metric:
    """The metric in whose units a column of `Row.scores` is."""
    if column in LIP_LOSSES:
        return METRICS["si_snri"]
    return metrics[ranked_by if column == UNSEEN_SCORE else column]


def _described(name: str, results: Sequence[Result]) -> Metric:
    """A metric that states no worst value gets the worst that any row scored, so that all failures cost the same."""
    scored = [result for result in results if name in result.record.metrics]
    metric = scored[0].metric(name)
    if metric.worst is not None:
        return metric
    values = pd.concat([result.items[name] for result in scored])
    return metric.model_copy(update={"worst": values.min() if metric.higher_is_better else values.max()})


def _figures(result: Result, metrics: Mapping[str, Metric], ranked_by: str) -> dict[str, Terms]:
    items = result.items
    figures = {name: statistics.terms(items, name, metrics[name]) for name in result.record.metrics}
    for column, lips in LIP_LOSSES.items():
        if "si_snri" in figures and ablation_column(lips) in items:
            figures[column] = figures["si_snri"].minus(Terms.of(items[ablation_column(lips)].to_numpy(float)))
    if result.record.seen_clips and "seen_clip" in items:
        figures[UNSEEN_SCORE] = figures[ranked_by].only((items["seen_clip"] == 0).to_numpy())
    return figures


def _rank(group: Group) -> None:
    """Put the best first, and those that were trained on test clips last."""

    def order(row: Row) -> tuple[bool, float, int, str]:
        score = row.scores.get(group.metric)
        shortfall = -group.metrics[group.metric].sign * score.mean.value if score else math.inf
        return row.barred, shortfall, row.failed, row.name

    group.rows.sort(key=order)
    if group.metric == "suppression":  # silence would win
        return
    entrants = [row for row in group.rows if row.run.kind != "reference" and not row.barred]
    for rank, (row, gap) in enumerate(group.gaps(group.metric, entrants).items(), 1):
        row.rank, row.gap = rank, gap
    for rank, row in enumerate((row for row in group.ranked if row.causal), 1):
        row.causal_rank = rank


def _set_names(results: Sequence[Result]) -> dict[str, str]:
    """Fingerprint → name, for the training and test sets. Sets that share a name also get some of the fingerprint."""
    names = {result.record.data.fingerprint: result.record.data.name for result in results}
    runs = [result.record.run for result in results]
    for run in sorted(runs, key=lambda run: run.trained_on_name is None):
        if run.trained_on:
            names.setdefault(run.trained_on, run.trained_on_name or f"set {run.trained_on[:6]}")
    uses = collections.Counter(names.values())
    return {key: name if uses[name] == 1 else f"{name} ({key[:6]})" for key, name in names.items()}


def _name_groups(groups: Sequence[Group], set_names: Mapping[str, str]) -> None:
    names = [group.data.labelled(set_names[group.data.fingerprint]) for group in groups]
    for number, (group, name) in enumerate(zip(groups, names, strict=True), 1):
        group.name = name if names.count(name) == 1 else f"{name} (group {number})"
