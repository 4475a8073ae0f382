"""A leaderboard as data frames, for the CSV files. `docs/columns.md` defines every column."""

import json
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from realssa.benchmark import statistics
from realssa.benchmark.conditions import CONDITIONS
from realssa.benchmark.leaderboard import LIP_LOSSES, UNSEEN_SCORE, Group, Leaderboard
from realssa.benchmark.results import Result
from realssa.benchmark.rows import Row, result_name
from realssa.benchmark.statistics import Mean, Score
from realssa.terminal import counted

COSTS = (
    "parameters",
    "parameters_with_lips",
    "macs",
    "macs_with_lips",
    "latency_with_lips_ms",
    "audio_lookahead_ms",
    "video_lookahead_ms",
    "stream_delay_ms",
    "real_time_factor",
    "chunk_median_ms",
    "chunk_p99_ms",
)
"""The fields of a profile that a leaderboard shows."""

_ALWAYS_SHORT = ("model", "data", "group", "rank", "tied_with_best", "seen_clips", "failed")
_USUALLY_SHORT = ("seeds", "budget", "steps", "still_improving", "causal", "parameters", "macs")


def line(group: Group, row: Row) -> dict[str, Any]:
    """Everything that is known of one row, by column. Seeds' own values are listed, or for numbers averaged."""
    run, runs, profile = row.run, row.runs, row.run.profile or {}
    records = [result.record for result in row.results]
    scores: dict[str, Any] = {}
    for name in group.metrics:
        scores |= _score(name, row.scores.get(name))
    scores |= _mean("gap_to_best", row.gap)
    for name in (*LIP_LOSSES, UNSEEN_SCORE):
        scores |= _score(name, row.scores.get(name))
    steps = _average(each.steps for each in runs)
    return {
        "model": row.name,
        "rank": row.rank,
        "tied_with_best": row.tied,
        "kind": run.kind,
        "data": data_label(group),
        "demo_data": group.data.demo,
        "items": len(group.items),
        "failed": row.failed,
        "ranked_by": group.metric,
        **scores,
        "seen_clips": row.seen_clips,
        "seen_speakers": _largest(record.seen_speakers for record in records),
        "causal": row.causal,
        "causal_rank": row.causal_rank,
        **{name: profile.get(name) for name in COSTS},
        "profiled_seconds": profile.get("seconds"),
        "profiled_hardware": profile.get("hardware"),
        "profiled_threads": profile.get("threads"),
        "profiled_speedups": profile.get("speedups") or None,
        "fingerprint": group.data.fingerprint,
        "split": group.data.split,
        "protocol": group.data.protocol,
        "base_model": run.model,
        "lip_encoder": run.lip_encoder,
        "checkpoint": run.checkpoint,
        "checkpoint_sha256": _each(each.checkpoint_sha256 for each in runs),
        "budget": run.budget,
        "trained_s": _average(each.trained_s for each in runs),
        "steps": None if steps is None else round(steps),
        "still_improving": _largest(each.still_improving for each in runs),
        "trained_on": run.trained_on,
        "trained_on_name": row.trained_on or None,
        "seeds": len(runs) if run.seed is not None else None,
        "seed": _each(each.seed for each in runs),
        "device": _each(each.device for each in runs),
        "hardware": _each((each.hardware for each in runs), "; "),
        "speedups": _each(speedup for each in runs for speedup in each.speedups),
        "changed_code": _each(row.changed_code),
        "data_commands": _each(row.preparations, " && "),
        "command": _each((each.command for each in runs), " && "),
        "options": json.dumps(run.options | run.grid),
        "settings": json.dumps(run.settings),
        "level": records[0].level,
        "resampled": counted(int(group.units.max()) + 1, group.unit_noun),
        "metric_versions": versions(records[0].metrics),
        "libraries": versions(records[0].libraries),
    }


def whole(groups: Sequence[Group]) -> pd.DataFrame:
    """`leaderboard.csv`: a line for each row, with everything that is known of it."""
    lines = [
        {"model": row.name, "group": number} | line(group, row)
        for number, group in enumerate(groups, 1)
        for row in group.rows
    ]
    return _frame(lines)


def short(groups: Sequence[Group], everything: pd.DataFrame, chosen: Sequence[str] | None) -> pd.DataFrame:
    """`leaderboard-short.csv`: the `chosen` columns of `everything`, or those that most people read. None is empty."""
    scored = dict.fromkeys(name for group in groups for name in (*group.metrics, *LIP_LOSSES, UNSEEN_SCORE))
    ranked_by = {group.metric for group in groups}
    names = list(_ALWAYS_SHORT)
    for name in chosen or (*scored, *_USUALLY_SHORT):
        names += [name, f"{name}_sd"]
        if name in ranked_by:
            names += [f"{name}_low", f"{name}_high"]
    return everything.filter(list(dict.fromkeys(names))).dropna(axis="columns", how="all")


def runs(board: Leaderboard) -> pd.DataFrame:
    """`leaderboard-runs.csv`: a line for each seed of each row, and for each superseded result."""
    lines = [
        {"model": row.name, "group": number, "data": data_label(group)} | run_line(result, group)
        for number, group in enumerate(board.groups, 1)
        for row in group.rows
        for result in row.results
    ]
    for result in board.superseded:
        about = {"model": result.record.run.label, "group": None, "data": result.record.data.labelled()}
        lines.append(about | run_line(result))
    return _frame(lines)


def run_line(result: Result, group: Group | None = None) -> dict[str, Any]:
    """One run's own figures. In a `group`, its failures are charged as in that ranking."""
    run = result.record.run
    metrics = {name: group.metrics[name] if group else result.metric(name) for name in result.record.metrics}
    return {
        "result": result_name(result),
        "superseded": result.superseded,
        "seed": run.seed,
        "steps": run.steps,
        "still_improving": run.still_improving,
        "failed": int((result.items["failure"] != "").sum()),
        **{name: _rounded(statistics.terms(result.items, name, metric).mean) for name, metric in metrics.items()},
        "checkpoint_sha256": run.checkpoint_sha256,
        "command": run.command,
    }


def breakdowns(groups: Sequence[Group]) -> pd.DataFrame:
    """`breakdowns.csv`: a line for each row in each range of each condition."""
    lines = [
        [row.name, number, data_label(group), each.metric, _titled(column), each.label, *_mean("mean", mean).values()]
        for number, group in enumerate(groups, 1)
        for column, bins in group.breakdowns.items()
        for each in bins
        for row, mean in zip(group.rows, each.means, strict=True)
    ]
    return pd.DataFrame(lines, columns=["model", "group", "data", "metric", "by", "bin", *_mean("mean", None)])


def across_sets(groups: Sequence[Group]) -> dict[tuple[str, str], dict[str, Row]]:
    """(Model, training set) → test set → row. A model's lines are together."""
    found: dict[tuple[str, str], dict[str, Row]] = {}
    for group in groups:
        for row in group.rows:
            found.setdefault((row.system, row.trained_on), {})[group.name] = row
    references = {key for key, rows in found.items() if any(row.run.kind == "reference" for row in rows.values())}
    return {key: found[key] for key in sorted(found, key=lambda key: (key not in references, key))}


def train_by_test(groups: Sequence[Group]) -> pd.DataFrame:
    """`train-by-test.csv`: a line for each model and training set, and columns for each test set."""
    lines = []
    for (system, trained_on), rows in across_sets(groups).items():
        cells: dict[str, Any] = {"model": system, "trained_on_name": trained_on}
        for group in groups:
            known = line(group, rows[group.name]) if group.name in rows else {}
            for name in (
                *(f"{each}{suffix}" for each in group.metrics for suffix in ("", "_sd")),
                "rank",
                "seen_clips",
            ):
                cells[f"{name} on {data_label(group)}"] = known.get(name)
        lines.append(cells)
    return _frame(lines).dropna(axis="columns", how="all")


def data_label(group: Group) -> str:
    """The test set's name, which says so if its sources are the demo's."""
    return f"{group.name} (demo data)" if group.data.demo else group.name


def versions(by_name: Mapping[str, str]) -> str:
    """Names and versions on one line."""
    return "; ".join(f"{name} {version}" for name, version in by_name.items())


def _titled(column: str) -> str:
    title = CONDITIONS[column].title
    return title[0].upper() + title[1:]


def _frame(lines: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Whole numbers stay whole beside empty cells."""
    return pd.DataFrame(lines, dtype=object).convert_dtypes()


def _score(name: str, score: Score | None) -> dict[str, Any]:
    return _mean(name, score.mean if score else None) | {f"{name}_sd": _rounded(score.deviation) if score else None}


def _mean(name: str, mean: Mean | None) -> dict[str, Any]:
    names = (name, f"{name}_low", f"{name}_high", f"{name}_n")
    if mean is None:
        return dict.fromkeys(names)
    return dict(zip(names, (_rounded(mean.value), _rounded(mean.low), _rounded(mean.high), mean.count), strict=True))


def _rounded(value: float) -> float | None:
    """To four places, or for a small value to four digits, since a user's metric may have any scale."""
    if pd.isna(value):
        return None
    return float(f"{value:z.4f}" if abs(value) >= 0.1 else f"{round(value, 12):z.4g}")


def _each(values: Iterable[Any], separator: str = " ") -> str | None:
    return separator.join(dict.fromkeys(str(value) for value in values if value is not None)) or None


def _largest(values: Iterable[Any]) -> Any:
    return max((value for value in values if value is not None), default=None)


def _average(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 1) if known else None
