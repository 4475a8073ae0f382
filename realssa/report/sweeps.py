"""Paired curves: the same items scored again with one thing changed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from realssa.benchmark import statistics, tables
from realssa.benchmark.results import as_csv
from realssa.benchmark.scoring import Scores
from realssa.storage.atomic import write_atomically


def plot_sweep(curves: Mapping[str, Mapping[Any, Scores]], what: str, path: Path) -> pd.DataFrame:
    """Draw each model's scores against the swept value to the picture `path`, and write the figures beside it as CSV.

    `curves` is model → value → scores. Only items scored at every point count, so that all points are paired;
    `change` is the paired difference from the model's first point.
    """
    from realssa.report import charts

    points = [(model, value, scores) for model, curve in curves.items() for value, scores in curve.items()]
    first = points[0][2]
    if not all(scores.items["id"].equals(first.items["id"]) for _, _, scores in points):
        raise ValueError("every point of a sweep must be scored on the same items")
    metric = statistics.ranking_metric(list(first.versions))
    figures = {(model, value): statistics.terms(scores.items, metric) for model, value, scores in points}
    common = pd.DataFrame([weight for _, weight in figures.values()]).all().to_numpy()
    figures = {point: (total * common, weight * common) for point, (total, weight) in figures.items()}
    changes = [
        statistics.difference(own, figures[model, next(iter(curves[model]))]) for (model, _), own in figures.items()
    ]
    means = statistics.means([*figures.values(), *changes], statistics.units(first.items)[1])

    lines, drawn = [], dict[str, dict[Any, statistics.Mean]]()
    for (model, value), mean, change in zip(figures, means, means[len(figures) :], strict=False):
        drawn.setdefault(model, {})[value] = mean
        lines.append([model, value, mean.value, mean.low, mean.high, mean.count, change.value, change.low, change.high])
    columns = ["model", what, metric, f"{metric}_low", f"{metric}_high", "items", "change", "change_low", "change_high"]
    table = pd.DataFrame(lines, columns=columns).round(4).assign(demo_data=first.data.demo)
    write_atomically(path.with_suffix(".csv"), as_csv(table))
    title = f"The same {common.sum()} items at every point" + " (demo data)" * first.data.demo
    write_atomically(path, charts.curves(drawn, what, tables.heading(metric), title, path.suffix[1:]))
    return table
