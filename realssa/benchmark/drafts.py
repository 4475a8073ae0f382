"""A result in the making. What an earlier command measured is kept, and what is out of date is set aside."""

import contextlib
import dataclasses
import itertools
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
from numpy.typing import ArrayLike

from realssa.benchmark.planning import TestSet
from realssa.benchmark.record import OwnMetric, Record, Run, bare_key, digest_of, without_folders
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
from realssa.benchmark.sweep import sweeps_of
from realssa.errors import RealssaError
from realssa.metrics import Selection
from realssa.metrics.selection import function_of
from realssa.provenance import code_digests
from realssa.terminal import console


def results_at_rest(out: Path) -> filelock.BaseFileLock:
    """Held while a result under `out` is replaced or moved, and while the leaderboard reads them all."""
    return filelock.FileLock(out / ".results.lock")


@contextlib.contextmanager
def drafting(path: Path, run: Run, test: TestSet, separate: Separate) -> Iterator["Draft"]:
    """Work on a result as its only writer. A shard or command that wants the same one waits, and finds it done."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_name(f".{path.stem}.lock")):
        yield Draft(path, run, test, separate)


class Draft:
    """The result at `path`, which lies in a folder of `--out`, for `run` on `test`.

    A result that is there already is added to if the same weights and code made it, and else moved to a folder
    `earlier-N` beside it.
    """

    def __init__(self, path: Path, run: Run, test: TestSet, separate: Separate) -> None:
        self.path, self.run, self.test = path, run, test
        self.key = digest_of(run.model, run.checkpoint_sha256, run.code, test.data.fingerprint, *test.distinction)[:8]
        self._journals: list[Path] = []
        self._example_signals: bytes | None = None
        self._so_far = earlier = self._reusable(separate)
        if earlier:
            if earlier.examples_path.exists():
                self._example_signals = earlier.examples_path.read_bytes()
            kept = {key: getattr(run, key) or getattr(earlier.record.run, key) for key in ("name", "grid", "profile")}
            self.run = run.model_copy(update=kept)

    @property
    def missing_metrics(self) -> Selection:
        """Those asked for that the result lacks, or has from other code or weights of theirs."""
        return self.test.selection.without(self._so_far.record.metrics if self._so_far else {})

    def lacks(self, column: str) -> bool:
        """Whether the result is still without this column."""
        return self._so_far is None or column not in self._so_far.items

    def journal(self, column: str = "") -> Path:
        """Where a scorer notes the items that it has finished, in case the command is interrupted."""
        self._journals.append(self.path.with_name(f".{self.key}-{digest_of(column)}.journal"))
        return self._journals[-1]

    def add_scores(self, scores: Scores) -> None:
        """Add the metrics' columns. This comes before any other addition."""
        if earlier := self._so_far:
            if scores.versions.keys() & earlier.record.metrics.keys():
                self._set_aside(shutil.copy2)
            joined = scores.added_to(earlier.items, earlier.record.metrics, earlier.record.descriptions)
            self._so_far = dataclasses.replace(earlier, items=joined.items)
            self.add_columns({}, metrics=joined.versions, descriptions=joined.metrics)
        else:
            self._so_far, self._example_signals = result_of(self.path, self.run, scores)
        selection = self.test.selection
        own = {
            name: OwnMetric(reference=reference, code=code_digests(function_of(selection.known[name])))
            for name, reference in selection.references.items()
        }
        self.add_columns({}, own_metrics=self._result.record.own_metrics | own)
        if "wer" in scores.versions:
            self.add_columns({}, asr=without_folders(self.test.asr))

    def add_columns(self, columns: Mapping[str, ArrayLike], **fields: Any) -> None:
        """Add further columns, and fields of the record."""
        record, items = self._result.record, self._result.items
        self._so_far = Result(self.path, record.model_copy(update=fields), items.assign(**columns))

    def add_sweep_point(self, condition: str, value: float, scores: Mapping[str, ArrayLike]) -> None:
        """Add each metric's scores at one value of a swept condition."""
        sweeps = self._result.record.sweeps
        curves = {name: tuple(sorted({*sweeps.get(condition, {}).get(name, ()), value})) for name in scores}
        columns = {sweep_column(name, condition, value): values for name, values in scores.items()}
        self.add_columns(columns, sweeps=sweeps | {condition: curves})

    def save(self) -> None:
        """Write the result as it now is, as the current one for its request."""
        command = self.run.command and f"{self.run.command} {shlex.join(self._scoring_options())}"
        data = self._result.record.data.model_copy(update={"name": self.test.data.name})
        self.add_columns({}, run=self.run.model_copy(update={"command": command}), data=data)
        with results_at_rest(self.path.parent.parent):
            _mark_current(store(self._result, self._example_signals))
        while self._journals:
            self._journals.pop().unlink(missing_ok=True)

    @property
    def _result(self) -> Result:
        assert self._so_far is not None, "the scores come first"
        return self._so_far

    def _scoring_options(self) -> list[str]:
        """The options that give every column, whichever commands added them."""
        record, run = self._result.record, self.run
        kinds = [kind for kind in ABLATIONS if not self.lacks(ablation_column(kind))]
        metrics = [
            record.own_metrics[name].reference if name in record.own_metrics else name for name in record.metrics
        ]
        options = ["--metrics", ",".join(metrics), "--ablations", ",".join(kinds) or "none"]
        options += ["--asr", record.asr] if record.asr else []
        options += [word for sweep in sweeps_of(record) for word in ("--sweep", str(sweep))]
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
        with results_at_rest(self.path.parent.parent):
            folder = next(folder for folder in folders if not folder.exists())
            folder.mkdir()
            (folder / self.path.name).with_suffix(SUPERSEDED_SUFFIX).touch()
            for suffix in (".csv", ".examples.npz", RECORD_SUFFIX):
                if (file := self.path.with_suffix(suffix)).exists():
                    unlisted = suffix == RECORD_SUFFIX and not readable  # or every leaderboard would refuse it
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
    same_row = len({(each.run.model, each.data.fingerprint, each.data.split) for each in (new, old)}) == 1
    return changed and same_row and (same_weights or same_training)


def _training(run: Run) -> tuple[Any, ...]:
    options = {bare_key(key): value for key, value in run.options.items()}
    for key in ("budget", "lip_encoder", "threads", "loaders", "devices"):
        options.pop(key, None)
    return run.trained_on, run.seed, run.budget, run.lip_encoder, options
