"""Paired curves: the same items scored again with one thing changed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from realssa.benchmark.leaderboard import Group
from realssa.benchmark.results import as_csv, sweep_column
from realssa.benchmark.rows import Row
from realssa.benchmark.statistics import Terms, mean_of
from realssa.metrics import METRICS
from realssa.report.cells import heading, warnings_of
from realssa.report.names import safe_name
from realssa.report.spreadsheets import data_label


@dataclass(frozen=True)
class Curves:
    """One metric against one swept condition. `points` is row → swept value → terms."""

    group: Group
    condition: str
    metric: str
    points: dict[Row, dict[float, Terms]]

    def figures(self) -> pd.DataFrame:
        """A line for each point. `change` is its paired difference from the row's first point."""
        lines = []
        for row, curve in self.points.items():
            first = next(iter(curve.values()))
            for value, terms in curve.items():
                mean, change = (mean_of(each, self.group.units) for each in (terms, terms.minus(first)))
                line = {"model": row.name, self.condition: value, self.metric: mean.value}
                line |= {f"{self.metric}_low": mean.low, f"{self.metric}_high": mean.high, "items": mean.count}
                line |= {"change": change.value, "change_low": change.low, "change_high": change.high}
                lines.append(line | {"seen_clips": row.seen_clips, "demo_data": self.group.data.demo})
        return pd.DataFrame(lines).round(4)

    def picture(self, kind: str) -> bytes:
        """The curves with their intervals, as "png" or "svg"."""
        from realssa.report import charts

        lines = {
            " ".join([row.name, *(f"({flag})" for flag in warnings_of(row))]): {
                value: mean_of(terms, self.group.units) for value, terms in curve.items()
            }
            for row, curve in self.points.items()
        }
        return charts.curves(lines, self.condition, heading(METRICS[self.metric]), data_label(self.group), kind)


def curves_of(group: Group) -> list[Curves]:
    """Every sweep that a row of the group holds."""
    swept: dict[tuple[str, str], dict[Row, dict[float, Terms]]] = {}
    for row in group.rows:
        sweeps = [result.record.sweeps for result in row.results]
        for condition, metric in dict.fromkeys((key, name) for each in sweeps for key in each for name in each[key]):
            values = sorted({value for each in sweeps for value in each.get(condition, {}).get(metric, ())})
            if curve := _curve(row, condition, metric, values):
                swept.setdefault((condition, metric), {})[row] = curve
    return [Curves(group, condition, metric, points) for (condition, metric), points in swept.items()]


def _curve(row: Row, condition: str, metric: str, values: Sequence[float]) -> dict[float, Terms]:
    """Each point, averaged over the seeds that have it.

    Only the items that were scored at every point count, unless the sweep itself decides where a metric is defined.
    """
    curve = {}
    for value in values:
        column = sweep_column(metric, condition, value)
        seeds = [Terms.of(result.items[column].to_numpy(float)) for result in row.results if column in result.items]
        if any(seed.weight.any() for seed in seeds):
            curve[value] = Terms(*np.mean(seeds, axis=0))
    if condition == "target_absent":
        return curve
    everywhere = np.all([terms.weight > 0 for terms in curve.values()], axis=0)
    return {value: terms.only(everywhere) for value, terms in curve.items()}


def sweep_files(groups: Sequence[Group]) -> dict[str, str | bytes]:
    """A picture and a CSV for each sweep, named by the test set too if several have that sweep."""
    found = [curves for group in groups for curves in curves_of(group)]
    files: dict[str, str | bytes] = {}
    for curves in found:
        name = f"sweep-{curves.condition}"
        if curves.metric != "si_snri":
            name += f"-{curves.metric}"
        if any(other.condition == curves.condition and other.group is not curves.group for other in found):
            name += f"-{curves.group.name}"
        files[f"{safe_name(name)}.csv"] = as_csv(curves.figures())
        files[f"{safe_name(name)}.png"] = curves.picture("png")
    return files
