"""A result in the making. What an earlier command measured is kept, and what is out of date is set aside."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import shlex
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from realssa.benchmark.planning import TestSet, bare_key
from realssa.benchmark.record import Record, Run, without_folders
from realssa.benchmark.results import (
    ABLATIONS,
    RECORD_SUFFIX,
    SUPERSEDED_SUFFIX,
    Result,
    ablation_column,
    read_record,
    read_result,
    result_of,
    store,
    sweep_column,
)
from realssa.benchmark.scoring import Scores, Separate, score_dataset
from realssa.benchmark.statistics import ranking_metric
from realssa.errors import RealssaError
from realssa.metrics import Selection
from realssa.terminal import console


class Draft:
    """The result at `path`, for `run` on `test`. The caller must be its only writer.

    A result that is there already is added to if the same weights and code made it, and else moved to a folder
    `earlier-N` beside it.
    """

    def __init__(self, path: Path, run: Run, test: TestSet, separate: Separate) -> None:
        self.path, self.run, self.test = path, run, test
        made_by = [run.model, run.checkpoint_sha256, run.code, test.data.fingerprint]
        self.key = hashlib.sha256(json.dumps(made_by, sort_keys=True).encode()).hexdigest()[:8]
        self._journals: list[Path] = []
        self._example_signals: bytes | None = None
        self.result = self._reusable(separate)
        if self.result is None:
            return
        if self.result.examples_path.exists():
            self._example_signals = self.result.examples_path.read_bytes()
        earlier = self.result.record.run
        self.run = run.model_copy(
            update={key: getattr(run, key) or getattr(earlier, key) for key in ("name", "grid", "profile")}
        )

    @property
    def missing_metrics(self) -> Selection:
        """Those asked for that the result lacks, or has from other code or weights of theirs."""
        return self.test.selection.without(self.result.record.metrics) if self.result else self.test.selection

    def lacks(self, column: str) -> bool:
        """Whether the result is still without this column."""
        return self.result is None or column not in self.result.items

    def journal(self, column: str = "") -> Path:
        """Where a scorer notes the items that it has finished, in case the command is interrupted."""
        digest = hashlib.sha256(column.encode()).hexdigest()[:8]
        self._journals.append(self.path.with_name(f".{self.key}-{digest}.journal"))
        return self._journals[-1]

    def add_scores(self, scores: Scores) -> None:
        """Add the metrics' columns."""
        earlier = self.result
        if earlier is None:
            self.result, self._example_signals = result_of(self.path, self.run, scores)
            return
        if scores.versions.keys() & earlier.record.metrics.keys():
            self._set_aside(shutil.copy2)
        joined = scores.added_to(earlier.items, earlier.record.metrics, earlier.record.descriptions)
        self.result = dataclasses.replace(earlier, items=joined.items)
        self._update(metrics=joined.versions, descriptions=joined.metrics)

    def add_columns(self, columns: Mapping[str, ArrayLike], **fields: Any) -> None:
        """Add further columns, and fields of the record."""
        assert self.result is not None
        self.result = dataclasses.replace(self.result, items=self.result.items.assign(**columns))
        self._update(**fields)

    def add_sweep_point(self, condition: str, value: float, scores: Mapping[str, ArrayLike]) -> None:
        """Add each metric's scores at one value of a swept condition."""
        assert self.result is not None
        sweeps = self.result.record.sweeps
        curves = {name: tuple(sorted({*sweeps.get(condition, {}).get(name, ()), value})) for name in scores}
        columns = {sweep_column(name, condition, value): values for name, values in scores.items()}
        self.add_columns(columns, sweeps=sweeps | {condition: curves})

    def save(self) -> Result:
        """Write the result as it now is, as the current one for its request."""
        assert self.result is not None
        earlier = self.result.record
        families = self.test.selection.families.items()
        self._update(references=earlier.references | {name: each.function for name, each in families if each.folder})
        if "wer" in self.test.selection.versions:
            self._update(asr=without_folders(self.test.asr))
        run = self.run
        if run.command:
            run = run.model_copy(update={"command": f"{run.command} {shlex.join(self._scoring_options(run))}"})
        self._update(run=run, data=earlier.data.model_copy(update={"name": self.test.data.name}))
        self.result = store(self.result, self._example_signals)
        while self._journals:
            self._journals.pop().unlink(missing_ok=True)
        _mark_current(self.result)
        return self.result

    def _update(self, **fields: Any) -> None:
        assert self.result is not None
        self.result = dataclasses.replace(self.result, record=self.result.record.model_copy(update=fields))

    def _scoring_options(self, run: Run) -> list[str]:
        """The options that give every column, whichever commands added them."""
        assert self.result is not None
        record = self.result.record
        kinds = [kind for kind in ABLATIONS if not self.lacks(ablation_column(kind))]
        metrics = [record.references.get(name, name) for name in record.metrics]
        options = ["--metrics", ",".join(metrics), "--ablations", ",".join(kinds) or "none"]
        options += ["--asr", record.asr] if record.asr else []
        for condition, curves in record.sweeps.items():
            options += ["--sweep", f"{condition}={','.join(f'{value:.12g}' for value in curves['si_snri'])}"]
        return options + (["--name", run.label] if run.label != run.model else [])

    def _reusable(self, separate: Separate) -> Result | None:
        if not (self.path.exists() or self.path.with_suffix(RECORD_SUFFIX).exists()):
            return None
        try:
            result = read_result(self.path)
        except (RealssaError, FileNotFoundError):
            folder = self._set_aside(shutil.move, readable=False)
            console.print(f"{self.path} is not as realssa wrote it, so it is scored again. It is kept in {folder}.")
            return None
        record, run = result.record, self.run
        made_by = (record.run.checkpoint_sha256, record.run.code, record.data.fingerprint)
        if (
            made_by == (run.checkpoint_sha256, run.code, self.test.data.fingerprint)
            and self._has_todays_si_snri(record)
            and not self._recovers(result, separate)
        ):
            return result
        console.print(f"{run.label} is scored again, and its earlier result is kept in {self._set_aside(shutil.move)}.")
        return None

    def _has_todays_si_snri(self, record: Record) -> bool:
        """The ablations and sweeps are measured in it, so they stand or fall with it."""
        return record.metrics.get("si_snri") == self.test.selection.versions.get("si_snri")

    def _recovers(self, result: Result, separate: Separate) -> bool:
        """Whether an item that had failed, or could not be read, now has a score."""
        items, metric = result.items, ranking_metric(list(self.test.selection.versions))
        lost = (items["failure"] != "") | items["notes"].str.contains("not scored")
        lost &= items[metric].isna() if metric in items else True
        if not lost.any():
            return False
        again = score_dataset(self.test.data[lost.to_numpy()], separate, self.test.selection)
        return bool(again.items[metric].notna().any())

    def _set_aside(self, transfer: Callable[[Path, Path], Any], readable: bool = True) -> Path:
        folders = (self.path.with_name(f"earlier-{number}") for number in itertools.count(1))
        folder = next(folder for folder in folders if not folder.exists())
        folder.mkdir()
        (folder / self.path.name).with_suffix(SUPERSEDED_SUFFIX).touch()
        for file in (self.path.with_suffix(suffix) for suffix in (".csv", ".examples.npz", RECORD_SUFFIX)):
            if file.exists():
                unlisted = file.name.endswith(RECORD_SUFFIX) and not readable
                transfer(file, folder / f"{file.name}{'.txt' if unlisted else ''}")
        return folder


def _mark_current(result: Result) -> None:
    """Changed code trains in a new folder. The results in the folders of other code are then superseded."""
    result.path.with_suffix(SUPERSEDED_SUFFIX).unlink(missing_ok=True)
    folder = result.path.parent
    for path in folder.parent.glob(f"{folder.name.rpartition('-')[0]}-*/*{RECORD_SUFFIX}"):
        with contextlib.suppress(RealssaError):  # the leaderboard reports a damaged record
            if path.parent != folder and _replaces(result.record, read_record(path)):
                path.with_name(path.name.removesuffix(RECORD_SUFFIX) + SUPERSEDED_SUFFIX).touch()


def _replaces(new: Record, old: Record) -> bool:
    """The same was asked for, and the code has changed. A record of format 1 does not say what its code was."""
    shared = new.run.code.keys() & old.run.code.keys()
    changed = not old.run.code or any(new.run.code[module] != old.run.code[module] for module in shared)
    same_weights = new.run.checkpoint_sha256 == old.run.checkpoint_sha256
    same_training = new.run.trained_on is not None and _training(new.run) == _training(old.run)
    same_row = (new.run.model, new.data.fingerprint) == (old.run.model, old.data.fingerprint)
    return changed and same_row and (same_weights or same_training)


def _training(run: Run) -> tuple[Any, ...]:
    options = {bare_key(key): value for key, value in run.options.items()}
    for key in ("budget", "lip_encoder", "threads", "loaders", "devices"):
        options.pop(key, None)
    return run.trained_on, run.seed, run.budget, run.lip_encoder, options
