"""A result on disk: per-item scores in `NAME.csv`, and beside them the record `NAME.result.json`."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import io
import json
import platform
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import realssa
from realssa.benchmark.record import FORMAT_VERSION, KeptExample, Record, Run, from_format_1
from realssa.benchmark.scoring import Scores
from realssa.benchmark.statistics import ranking_metric
from realssa.errors import RealssaError
from realssa.metrics import Metric
from realssa.provenance import current_digests
from realssa.storage.atomic import atomic_path
from realssa.storage.folders import cache_folder
from realssa.storage.settings import validated
from realssa.storage.text import as_text_cell, read_text
from realssa.units import FRAME_RATE, SAMPLE_RATE

SCORES_FILE = "scores.csv"
RECORD_SUFFIX = ".result.json"
SUPERSEDED_SUFFIX = ".superseded"
"""An empty file beside a result that a later one has replaced."""
EXAMPLE_S = 8

ABLATIONS = {"frozen": "Frozen", "blank": "Blank", "swapped": "Near talker's", "other": "Other item's"}
"""The lips that a model is given in place of the target's."""

_TEXT_COLUMNS = ("id", "failure", "notes", "hypothesis", "scene", "target_speaker", "target_clip", "recording")


@dataclasses.dataclass(frozen=True)
class Result:
    """One run's scores on one test set. `items` has a row for each test item, with its true id."""

    path: Path
    record: Record
    items: pd.DataFrame

    @property
    def examples_path(self) -> Path:
        """Result folders get shared, so audio and faces that may not be redistributed stay in the cache."""
        if self.record.data.redistributable:
            return self.path.with_suffix(".examples.npz")
        key = _digest(self.record.data.fingerprint + self.record.scores_sha256)
        return cache_folder("examples") / f"{key[:32]}.npz"

    @property
    def superseded(self) -> bool:
        """Whether the same thing was asked for again, and other code or weights gave another result."""
        return self.path.with_suffix(SUPERSEDED_SUFFIX).exists()

    @property
    def changed_code(self) -> list[str]:
        """The modules that shaped this result and are different here and now."""
        codes = [self.record.run.code, *(metric.code for metric in self.record.own_metrics.values())]
        now = current_digests({module for code in codes for module in code})
        return sorted({module for code in codes for module in code if now.get(module, code[module]) != code[module]})

    def metric(self, name: str) -> Metric:
        """How to read the column `name`. A user's metric is described by the record, without its code."""
        return self.record.descriptions[name]


def ablation_column(lips: str) -> str:
    """The column of SI-SNRi with one of `ABLATIONS` in place of the target's lips."""
    return f"si_snri_{lips}_lips"


def sweep_column(metric: str, condition: str, value: float) -> str:
    """The column of one point of a sweep.

    >>> sweep_column("si_snri", "sir_db", -5.0)
    'si_snri at sir_db=-5'
    """
    return f"{metric} at {condition}={value:.12g}"


def write_result(
    path: Path, run: Run, scores: Scores, extra: Mapping[str, ArrayLike] | None = None, **fields: Any
) -> Result:
    """Write the scores to the CSV `path`, with the record and the best, median and worst items.

    `extra` holds further columns, with a value for each item, and `fields` further fields of the record.
    """
    result, signals = result_of(path, run, scores)
    record = result.record.model_copy(update=fields)
    return store(Result(path, record, result.items.assign(**extra or {})), signals)


def result_of(path: Path, run: Run, scores: Scores) -> tuple[Result, bytes]:
    """A result that is not yet written, and the signals of its best, median and worst items."""
    gain = None if isinstance(scores.level, str) else scores.level
    examples, signals = _examples(scores)
    record = Record(
        run=run,
        data=scores.data,
        metrics=scores.versions,
        descriptions=scores.metrics,
        level=scores.level if isinstance(scores.level, str) else "model",
        gain=gain,
        libraries=_libraries(),
        scores_sha256="",
        examples=examples,
    )
    return Result(path, record, scores.items), signals


def store(result: Result, example_signals: bytes | None) -> Result:
    """Write a result's files. All are complete before any replaces an older one."""
    check_replaceable(result.path)
    table = as_csv(result.items)
    result = dataclasses.replace(result, record=result.record.model_copy(update={"scores_sha256": _digest(table)}))
    files = {
        result.path: table.encode(),
        result.examples_path: example_signals,
        result.path.with_suffix(RECORD_SUFFIX): f"{result.record.model_dump_json(indent=2)}\n".encode(),
    }
    with contextlib.ExitStack() as stack:  # moved into place from last to first, so no CSV of ours lacks a record
        for file, content in files.items():
            if content is not None:
                stack.enter_context(atomic_path(file)).write_bytes(content)
    return result


def check_replaceable(path: Path) -> None:
    """Refuse a file at `path` unless it is a table of scores, just as realssa wrote it."""
    if not path.exists():
        return
    try:
        read_result(path)
    except (RealssaError, OSError):
        raise RealssaError(
            f"{path} exists, and realssa did not write it or it was edited since. It is kept. Choose another --out."
        ) from None


def read_result(path: Path) -> Result:
    """The result whose per-item CSV is `path`."""
    record = read_record(path.with_suffix(RECORD_SUFFIX))
    table = read_text(path)
    if _digest(table) != record.scores_sha256:
        raise RealssaError(f"{path} has changed since it was scored. Restore it, or run the scoring again.")
    items = pd.read_csv(
        io.StringIO(table), dtype=dict.fromkeys(_TEXT_COLUMNS, str), keep_default_na=False, na_values=""
    )
    for column in items.columns.intersection(_TEXT_COLUMNS):
        items[column] = items[column].fillna("").map(_unguarded)
    if record.data.fingerprint == _digest(repr([(item, "") for item in items["id"]])):
        # Format 1 gave estimates that were scored alone a fingerprint of their ids, which any two sets may share.
        data = record.data.model_copy(update={"fingerprint": record.scores_sha256})
        record = record.model_copy(update={"data": data})
    return Result(path, record, items)


def read_record(path: Path) -> Record:
    """A record of this format or an earlier one. The file stays as it is."""
    text = read_text(path)
    try:
        fields = json.loads(text)
        version = fields["format_version"]
        fields = from_format_1(fields) if version == 1 else fields
    except (ValueError, KeyError, TypeError, AttributeError):
        raise RealssaError(f"{path} is not a result record. Restore it, or run the scoring again.") from None
    if version not in (1, FORMAT_VERSION):
        raise RealssaError(f"{path} has format version {version}, not {FORMAT_VERSION}. Update realssa.")
    return validated(Record, fields, str(path))


def find_results(places: Iterable[Path]) -> list[Result]:
    """Every result in or under the folders, once each, superseded ones too. A result's own file may be named."""
    paths: dict[Path, Path] = {}
    for place in places:
        found = result_paths(place)
        if not found:
            state = "holds no results" if place.exists() else "does not exist"
            raise RealssaError(f"{place} {state}. Name a folder that `realssa bench` or `realssa score` wrote to.")
        for path in found:
            paths.setdefault(path.resolve(), path)
    return [read_result(path) for path in paths.values()]


def result_paths(place: Path) -> list[Path]:
    """The CSV of each result in or under a folder, or of the one result whose file is named."""
    stem = place.name.removesuffix(RECORD_SUFFIX).removesuffix(".csv")
    records = sorted(place.rglob(f"*{RECORD_SUFFIX}")) if place.is_dir() else [place.parent / (stem + RECORD_SUFFIX)]
    return [
        record.with_name(f"{record.name.removesuffix(RECORD_SUFFIX)}.csv")
        for record in records
        if record.is_file() and not record.name.startswith(".")
    ]


def read_results(*places: str | Path) -> pd.DataFrame:
    """The per-item scores of every current result in the folders or files, as one data frame.

    A row is one test item of one run. The columns `row`, `model`, `seed`, `trained_on` and `test_set` say which run;
    the rest are those of `scores.csv`, with ids and text as they are in the data set. A failed item has NaN scores,
    and its reason in `failure`. Superseded results are left out, unless their own file is named.

    >>> import subprocess, sys
    >>> import realssa
    >>> command = "bench --model mixture --data realssa-data --metrics si_snri --out results"
    >>> _ = subprocess.run([sys.executable, "-m", "realssa", *command.split()], check=True, capture_output=True)
    >>> scores = realssa.read_results("results")
    >>> sorted(set(scores.row))
    ['clean-target', 'ideal-ratio-mask', 'mixture']
    >>> conditions = realssa.load("realssa-data", "test").table[["id", "drr_db"]]
    >>> len(scores.merge(conditions, on="id")) == len(scores)
    True
    """
    paths = [Path(place).expanduser() for place in places]
    if not paths:
        raise RealssaError("read_results needs a folder or file, such as read_results('realssa-runs').")
    frames = []
    for result in find_results(paths):
        if result.superseded and result.path not in paths:
            continue
        run = result.record.run
        about = {"row": run.label, "model": run.model, "seed": run.seed, "trained_on": run.trained_on_name}
        about["test_set"] = result.record.data.labelled()
        frames.append(pd.DataFrame(about, index=result.items.index).astype({"seed": "Int64"}).join(result.items))
    if not frames:
        raise RealssaError(f"Every result in {paths[0]} is superseded. Name a result's own CSV to read it.")
    return pd.concat(frames, ignore_index=True)


def as_csv(table: pd.DataFrame) -> str:
    """CSV in which no user's text can run as a formula."""
    safe = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        safe[column] = [_guarded(cell) if isinstance(cell, str) else cell for cell in table[column]]
    return safe.to_csv(index=False, lineterminator="\n")


def _needs_guard(text: str) -> bool:
    """Text that only looks guarded gets a quote too, so that taking one off always gives the true text."""
    bare = text.lstrip("'")
    return as_text_cell(bare) != bare


def _guarded(text: str) -> str:
    line = " ".join(text.splitlines())
    return f"'{line}" if _needs_guard(line) else line


def _unguarded(cell: str) -> str:
    return cell.removeprefix("'") if _needs_guard(cell) else cell


def _examples(scores: Scores) -> tuple[tuple[KeptExample, ...], bytes]:
    """The best, median and worst items, and their signals as an `.npz` file."""
    metric = ranking_metric(list(scores.versions))
    values = scores.items[metric].dropna()
    order = (-scores.metrics[metric].sign * values).sort_values(kind="stable").index
    chosen = {order[len(order) // 2]: "median", order[-1]: "worst", order[0]: "best"} if len(order) else {}
    examples, signals = [], dict[str, Any]()
    for index in sorted(chosen, key=order.get_loc):
        role, excerpt = chosen[index], scores.replay(index)
        if excerpt.trial is None:
            continue
        about = {"role": role, "id": scores.items["id"][index], "value": values[index]}
        examples.append(KeptExample.model_validate(about))
        signals[f"{role}_text"] = np.array(excerpt.text)
        for name in ("mixture", "estimate", "reference"):
            if (signal := getattr(excerpt.trial, name)) is not None:
                signals[f"{role}_{name}"] = signal[: EXAMPLE_S * SAMPLE_RATE]
        if excerpt.mouth is not None:
            signals[f"{role}_mouth"] = excerpt.mouth[: EXAMPLE_S * FRAME_RATE]
    np.savez_compressed(file := io.BytesIO(), **signals)
    return tuple(examples), file.getvalue()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _libraries() -> dict[str, str]:
    versions = {"realssa": realssa.__version__, "python": platform.python_version()}
    for name in ("numpy", "scipy", "torch", "lightning", "onnxruntime", "onnxruntime-gpu", "transformers"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
