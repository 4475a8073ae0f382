"""Which tables a leaderboard has, and what each says. The terminal, Markdown, LaTeX and the page share them."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from realssa.benchmark.conditions import CONDITIONS
from realssa.benchmark.leaderboard import LIP_LOSSES, UNSEEN_SCORE, Group
from realssa.benchmark.rows import Row
from realssa.errors import RealssaError
from realssa.metrics import METRICS
from realssa.report import notes, spreadsheets
from realssa.report.cells import (
    SEEN,
    Cell,
    Column,
    Columns,
    Table,
    fact_column,
    formatted,
    heading,
    mean_cell,
    warnings_of,
)
from realssa.terminal import counted

_HEADLINE = ("sdri", "pesq", "stoi", "dnsmos_ovrl", "nisqa", "wer", "similarity", "wrong_speaker", "suppression")
_PROVENANCE = (
    "trained_on_name",
    "seen_clips",
    "seen_speakers",
    "lip_encoder",
    "seed",
    "trained_s",
    "hardware",
    "speedups",
    "checkpoint",
    "checkpoint_sha256",
)


def chosen_columns(groups: Sequence[Group], typed: str | Iterable[str] | None) -> list[str] | None:
    """The names in `--columns`. Each must be a column of `leaderboard.csv` in which some row has a value."""
    if typed is None:
        return None
    names = typed.replace(",", " ").split() if isinstance(typed, str) else list(typed)
    lines = [spreadsheets.line(group, row) for group in groups for row in group.rows]
    filled = {"group", *(name for line in lines for name, value in line.items() if value is not None)}
    for name in names or [""]:
        if name not in filled:
            scored = dict.fromkeys(each for group in groups for each in group.metrics)
            nearest = difflib.get_close_matches(name.lower().replace("-", "_"), filled, n=1, cutoff=0.8)
            hint = f"Did you mean {nearest[0]}?" if nearest else f"The metrics here are {', '.join(scored)}."
            raise RealssaError(
                f"--columns: no row has a value for {name!r}. {hint} Any filled column of leaderboard.csv will do."
            )
    return list(dict.fromkeys(names))


def title(group: Group) -> str:
    """The heading of a group's tables."""
    name = spreadsheets.data_label(group)
    return f"{name}, {group.data.split} split" if group.data.split and not group.data.split_label else name


def ranking(columns: Columns, chosen: Sequence[str] | None = None, every_score: bool = False) -> Table:
    """The main table: the `chosen` columns, else the most used metrics or `every_score`, with the training budget.

    What a reader needs to trust a row is there whatever was chosen: failures, and the score on unseen items.
    """
    group = columns.group
    if chosen:
        names = [*chosen, UNSEEN_SCORE] if group.metric in chosen else list(chosen)
    else:
        headline = [name for name in group.metrics if name in _HEADLINE or name not in METRICS]
        scores = [*group.metrics, *LIP_LOSSES] if every_score else [*headline, "loss_other_lips"]
        seeds = ["seeds"] if any(len(row.results) > 1 for row in group.rows) else []
        budget = [] if all((row.run.budget or "steps").endswith("steps") for row in group.rows) else ["budget"]
        names = [group.metric, UNSEEN_SCORE, "steps", *budget, *seeds, *scores, "causal"]
    if any(row.failed for row in group.rows):
        names.append("failed")
    names = list(dict.fromkeys(["rank", "model", *filter(columns.has, names)]))
    shown = [columns.column(name, intervals=name == group.metric) for name in names]
    return Table(
        "Ranking", shown + _demo_column(group, len(group.rows)), group.rows, notes.of_ranking(group, names), keys=2
    )


def details(columns: Columns) -> list[Table]:
    """Every metric with its interval, the lip ablations, cost, provenance and seeds, as far as any row has them."""
    group = columns.group
    profiles = [row.run.profile for row in group.rows if row.run.profile]
    seconds = " or ".join(sorted({f"{profile['seconds']:g}" for profile in profiles if "seconds" in profile}))
    machines = {_machine(profile) for profile in profiles}
    costs = [*spreadsheets.COSTS, "profiled_hardware"] if len(machines) > 1 else spreadsheets.COSTS
    contents = {
        "All scores": (
            [group.metric, "gap_to_best", UNSEEN_SCORE, *group.metrics],
            [
                "The gap to the best is paired by item. n= counts the items of a mean that does not cover all.",
                f"Metric versions: {spreadsheets.versions(group.versions)}.",
            ],
        ),
        "Lips": (list(LIP_LOSSES), ["SI-SNRi lost when the target's lips are replaced. Near 0, a model ignores them."]),
        "Cost": (
            costs,
            [
                f"For {seconds} s of input, on {' or '.join(sorted(machines))}. Look-ahead is measured, not declared.",
                "The real-time factor is the time that streaming takes over the length of the sound. Below 1, a model "
                "keeps up with live input.",
            ],
        ),
        "Provenance": (_PROVENANCE, []),
    }
    tables = []
    for caption, (names, remarks) in contents.items():
        filled = filter(columns.has, dict.fromkeys(names))
        shown = [columns.column(name, intervals=True, counts=True) for name in filled]
        tables.append(_table(caption, columns, shown, remarks))
    return [table for table in (*tables, _seeds(group)) if table.rows]


def _machine(profile: dict[str, Any]) -> str:
    hardware = profile.get("hardware", "unnamed hardware")
    on_cpu = profile.get("device") == "cpu" and profile.get("threads")
    used = [counted(profile["threads"], "thread")] if on_cpu else []
    used += profile.get("speedups", "").split()
    return f"{hardware} ({', '.join(used)})" if used else hardware


def _seeds(group: Group) -> Table:
    """The runs behind the rows that have several."""
    runs = [(row, result) for row in group.rows if len(row.results) > 1 for result in row.results]
    lines: list[dict[str, Any]] = [spreadsheets.run_line(result, group) | {"model": row.name} for row, result in runs]
    shown = [fact_column(name, lines) for name in ("model", "seed", "steps")]
    for name, metric in group.metrics.items():
        cells = [
            Cell() if line.get(name) is None else Cell(formatted(line[name], metric), line[name]) for line in lines
        ]
        shown.append(Column(metric.label, cells, metric.sign, metric.unit))
    shown += [fact_column(name, lines) for name in ("failed", "result")]
    return Table("Each seed", shown + _demo_column(group, len(runs)), [row for row, _ in runs])


def breakdowns(columns: Columns) -> list[Table]:
    """A table for each condition that varies, with a column for each of its ranges."""
    group, tables = columns.group, []
    for condition, bins in group.breakdowns.items():
        metrics = {each.metric: group.metrics[each.metric] for each in bins}
        shown = []
        for name, label, means in bins:
            metric, items = metrics[name], counted(max(mean.count for mean in means), "item")
            cells = [mean_cell(mean, metric, True) for mean in means]
            shown.append(Column(label, cells, metric.sign, items, metric.label if len(metrics) > 1 else ""))
        what = " and ".join(heading(metric) for metric in metrics.values())
        tables.append(_table(f"{what} by {CONDITIONS[condition].title}", columns, shown))
    return tables


def train_by_test(board: Sequence[Columns], chosen: Sequence[str] | None = None) -> Table | None:
    """A line for each model and training set, and columns for each test set. None if that adds nothing."""
    lines = spreadsheets.across_sets([columns.group for columns in board])
    firsts = [next(iter(rows.values())) for rows in lines.values()]
    tested_twice = any(len(rows) > 1 for rows in lines.values() if next(iter(rows.values())).run.kind != "reference")
    training_sets = {trained_on for _, trained_on in lines if trained_on}
    if not tested_twice and len(training_sets) < 2:
        return None
    names = [Cell(row.system, flags=tuple(flag for flag in warnings_of(row) if flag != SEEN)) for row in firsts]
    shown = [Column("Model", names), Column("Trained on", [Cell(trained_on) for _, trained_on in lines])]
    for columns in board:
        shown += _of_test_set(columns, [rows.get(columns.group.name) for rows in lines.values()], chosen)
    remarks = ["Each test set has its own columns. Compare within a column only."]
    if any(cell.deviation for column in shown for cell in column.cells):
        remarks.append("± is the standard deviation over seeds.")
    if any(SEEN in cell.flags for column in shown for cell in column.cells):
        remarks.append(f"“{SEEN}” marks a model that was trained on some of that set's test clips.")
    return Table("Training set by test set", shown, firsts, remarks, keys=2)


def _of_test_set(columns: Columns, rows: Sequence[Row | None], chosen: Sequence[str] | None) -> Iterator[Column]:
    """One test set's part of the train-by-test table: the chosen scores that it has, else its ranking metric."""
    group = columns.group
    names = [name for name in chosen or () if name in (*group.metrics, *LIP_LOSSES) and columns.has(name)]
    names = names or [group.metric]
    if group.metric in names and notes.has_own_overlap(group):
        names.append(UNSEEN_SCORE)
    for name in names:
        column = columns.column(name)
        by_row = {
            row: replace(cell, flags=(SEEN,)) if row.barred else cell
            for row, cell in zip(group.rows, column.cells, strict=True)
        }
        cells = [by_row[row] if row else Cell() for row in rows]
        yield replace(column, cells=cells, band=spreadsheets.data_label(group))


def _table(name: str, columns: Columns, shown: Sequence[Column], remarks: Sequence[str] = ()) -> Table:
    """The rows' names and the `shown` columns, without the lines in which those are empty."""
    group = columns.group
    filled = [at for at in range(len(group.rows)) if any(column.cells[at].text for column in shown)]
    kept = [replace(column, cells=[column.cells[at] for at in filled]) for column in (columns.column("model"), *shown)]
    return Table(name, kept + _demo_column(group, len(filled)), [group.rows[at] for at in filled], list(remarks))


def _demo_column(group: Group, lines: int) -> list[Column]:
    """Every line says that its data are the demo's, so that a line copied alone still does."""
    return [Column("Data", [Cell("demo")] * lines)] if group.data.demo else []
