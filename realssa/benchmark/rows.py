"""Results → rows: copies of a run become one, the seeds of a setting are joined, and each row gets a name."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from realssa.benchmark.record import Run, bare_key
from realssa.benchmark.results import SCORES_FILE, Result
from realssa.benchmark.statistics import Mean, Score


@dataclasses.dataclass(eq=False)
class Row:
    """One setting on one test set. `results` has a run for each seed, and `scores` is by column of the CSV."""

    results: list[Result]
    scores: dict[str, Score]
    system: str = ""
    """The name without the training set."""
    trained_on: str = ""
    name: str = ""
    rank: int | None = None
    causal_rank: int | None = None
    gap: Mean | None = None
    """The paired difference from the best row."""

    @property
    def run(self) -> Run:
        """The first seed's run, for what all seeds share."""
        return self.results[0].record.run

    @property
    def runs(self) -> list[Run]:
        """Each seed's run."""
        return [result.record.run for result in self.results]

    @property
    def preparations(self) -> list[str]:
        """The commands that make the sets and training runs which its runs' own commands name."""
        return list(dict.fromkeys(command for run in self.runs for command in run.data_commands.values()))

    @property
    def failed(self) -> int:
        """Items with no usable estimate, summed over seeds."""
        return sum(int((result.items["failure"] != "").sum()) for result in self.results)

    @property
    def causal(self) -> bool | None:
        """Only ever from the profiler's measurement, never from what a model says of itself."""
        return (self.run.profile or {}).get("causal")

    @property
    def tied(self) -> bool | None:
        """Whether the data cannot tell this row from the best."""
        return None if self.gap is None else not self.gap.differs_from_zero

    @property
    def seen_clips(self) -> float | None:
        """The share of test items whose target clip it was trained on. None if that is not recorded."""
        shares = [result.record.seen_clips for result in self.results]
        return max((share for share in shares if share is not None), default=None)

    @property
    def barred(self) -> bool:
        """Whether it was trained on test clips, other than through the released RealSSA-Sim's own splits."""
        return any(result.record.seen_clips and not result.record.own_overlap for result in self.results)

    @property
    def changed_code(self) -> list[str]:
        """The modules that shaped this row and have changed since."""
        return sorted({module for result in self.results for module in result.changed_code})


def grouped[Element](elements: Iterable[Element], key: Callable[[Element], Hashable]) -> list[list[Element]]:
    """The elements that share a key, in the order in which they come.

    >>> grouped(["a", "bb", "c"], len)
    [['a', 'c'], ['bb']]
    """
    groups = collections.defaultdict(list)
    for element in elements:
        groups[key(element)].append(element)
    return list(groups.values())


def seeds_together(results: Sequence[Result]) -> list[list[Result]]:
    """The runs of each row, by seed. The results share their test items. A seed never counts twice in a row."""
    distinct = [_merged(copies) for copies in grouped(results, _identity)]
    rows = []
    for series in grouped(distinct, _series):
        series.sort(key=lambda result: result.record.run.seed or 0)
        repeats = grouped(series, lambda result: result.record.run.seed)
        for turn in range(max(map(len, repeats))):
            rows.append([same_seed[turn] for same_seed in repeats if turn < len(same_seed)])
    return rows


def _base_name(run: Run) -> str:
    return run.name or run.model


def _series(result: Result) -> Hashable:
    run = result.record.run
    return _base_name(run), run.series or result.path


def _identity(result: Result) -> Hashable:
    """Equal for the results of one run that several boards hold."""
    run = result.record.run
    if run.kind == "reference":
        return run.model
    estimates = run.checkpoint_sha256 or result.record.scores_sha256
    return _base_name(run), run.seed, estimates, json.dumps(run.code, sort_keys=True), result.record.level


def _merged(copies: Sequence[Result]) -> Result:
    """One result with the columns of all the copies. One that knows of seen clips leads."""
    first, *others = sorted(copies, key=lambda result: -(result.record.seen_clips or 0))
    for other in others:
        items = first.items.join(other.items.drop(columns=first.items.columns, errors="ignore"))
        items["failure"] = items["failure"].where(items["failure"] != "", other.items["failure"])
        tables = ("metrics", "descriptions", "sweeps")
        joined = {name: getattr(other.record, name) | getattr(first.record, name) for name in tables}
        first = dataclasses.replace(first, items=items, record=first.record.model_copy(update=joined))
    return first


def name_rows(rankings: Sequence[Sequence[Row]], set_names: Mapping[str, str]) -> None:
    """Name each row by its label and by what differs from its namesakes, alike in all the rankings."""
    place = {row: at for at, ranking in enumerate(rankings) for row in ranking}
    for row in place:
        row.system = row.run.label
        row.trained_on = set_names.get(row.run.trained_on or "", "")
    for namesakes in grouped(place, lambda row: _base_name(row.run)):
        _add_differences(namesakes, _requested(namesakes))
    for describe in (_settings, _scenes, _code, _seeds, _weights, _file, _digest):
        for namesakes in grouped(place, lambda row: (row.system, row.trained_on)):
            share_a_ranking = len({place[row] for row in namesakes}) < len(namesakes)
            if share_a_ranking or len({_weights(row)["weights"] for row in namesakes}) > 1:
                _add_differences(namesakes, [describe(row) for row in namesakes])
    for ranking in rankings:
        several_sets = len({row.trained_on for row in ranking} - {""}) > 1
        for row in ranking:
            row.name = f"{row.system}, trained on {row.trained_on}" if several_sets and row.trained_on else row.system
        for namesakes in grouped(ranking, lambda row: row.name):  # the training set of only one of them is known
            if len(namesakes) > 1:
                for row in namesakes:
                    row.name += f", trained on {row.trained_on or 'an unknown set'}"


def result_name(result: Result) -> str:
    """What to look for to find a result: the folder that `bench` made, or the file that `score` wrote."""
    folder, file = result.path.resolve().parent.name, result.path.name
    if file == SCORES_FILE:
        return folder
    return file if result.record.run.kind == "files" else f"{folder}/{file}"


def _add_differences(rows: Sequence[Row], facts: Sequence[Mapping[str, Any]]) -> None:
    for key in facts[0]:
        if not all(key in each for each in facts):
            continue
        values = [each[key] for each in facts]
        if any(value != values[0] for value in values):
            for row, value in zip(rows, values, strict=True):
                if value is not None and key not in _plain_keys(row.run.grid):
                    row.system += f", {key}={value if isinstance(value, str) else json.dumps(value)}"


def _requested(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Each option that any of the rows was given, with the value in force for those that were not."""
    asked = [_plain_keys(row.run.options | row.run.grid) for row in rows]
    keys = dict.fromkeys([*(key for options in asked for key in options if key != "scenes"), "budget", "lip_encoder"])
    facts = []
    for row, options in zip(rows, asked, strict=True):
        in_force = _settings(row) | options | {"budget": row.run.budget, "lip_encoder": row.run.lip_encoder}
        facts.append({key: in_force.get(key) for key in keys})
    return facts


def _plain_keys(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options under one spelling of each key."""
    return {bare_key(key).replace("-", "_"): value for key, value in options.items()}


def _settings(row: Row) -> dict[str, Any]:
    return {**row.run.settings.get("model", {}), **row.run.settings.get("training", {})}


def _scenes(row: Row) -> dict[str, Any]:
    """Most often the sets' names say this already."""
    return {"scenes": " ".join(row.run.options.get("scenes", ())) or None}


def _code(row: Row) -> dict[str, Any]:
    digests = json.dumps(row.run.code, sort_keys=True).encode()
    return {"code": hashlib.sha256(digests).hexdigest()[:6] if row.run.code else None}


def _seeds(row: Row) -> dict[str, Any]:
    return {"seed": " ".join(str(run.seed) for run in row.runs if run.seed is not None) or None}


def _weights(row: Row) -> dict[str, Any]:
    return {"weights": row.run.checkpoint or " ".join((run.checkpoint_sha256 or "")[:8] for run in row.runs) or None}


def _file(row: Row) -> dict[str, Any]:
    return {"result": result_name(row.results[0])}


def _digest(row: Row) -> dict[str, Any]:
    return {"scores": row.results[0].record.scores_sha256[:8]}
