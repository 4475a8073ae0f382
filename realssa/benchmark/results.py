"""A result on disk: per-item scores in `NAME.csv`, and beside them the record `NAME.result.json`."""

import contextlib
import hashlib
import importlib.metadata
import io
import json
import platform
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pydantic

import realssa
from realssa.benchmark.scoring import Data, Scores
from realssa.benchmark.statistics import charged, ranking_metric
from realssa.errors import RealssaError
from realssa.metrics import METRICS
from realssa.storage.atomic import atomic_path
from realssa.storage.folders import cache_folder
from realssa.storage.settings import Strict, validated
from realssa.storage.text import as_text_cell, read_text
from realssa.units import FRAME_RATE, SAMPLE_RATE

FORMAT_VERSION = 1
SCORES_FILE = "scores.csv"
RECORD_SUFFIX = ".result.json"
EXAMPLE_S = 8

ABLATIONS = {"frozen": "Frozen", "blank": "Blank", "swapped": "Near talker's", "other": "Other item's"}
"""The lips that a model is given in place of the target's."""

_TEXT_COLUMNS = ("id", "failure", "notes", "hypothesis", "scene", "target_speaker", "target_clip", "recording")


class Run(Strict):
    """Where the estimates came from. A `reference` row (the mixture, an oracle) is shown but not ranked."""

    model: str
    kind: Literal["model", "reference", "files"] = "model"
    lip_encoder: str | None = None
    checkpoint_sha256: str | None = None
    budget: str | None = None
    trained_s: float | None = None
    steps: int | None = None
    trained_on: str | None = None
    seed: int | None = None
    device: str | None = None
    command: str | None = None
    settings: dict[str, Any] = pydantic.Field(default_factory=dict)
    profile: dict[str, Any] | None = None


class Sample(Strict):
    """An item kept for the report. Its signals and text are in the file `examples_path` names."""

    role: Literal["best", "median", "worst"]
    id: str
    value: float


class Record(Strict):
    format_version: int = FORMAT_VERSION
    run: Run
    data: Data
    metrics: dict[str, str]
    level: Literal["mixture", "as given"]
    libraries: dict[str, str]
    scores_sha256: str
    examples: tuple[Sample, ...] = ()


@dataclass(frozen=True)
class Result:
    path: Path
    record: Record
    items: pd.DataFrame

    @property
    def examples_path(self) -> Path:
        return _examples_path(self.path, self.record)


def ablation_column(lips: str) -> str:
    return f"si_snri_{lips}_lips"


def write_result(path: Path, run: Run, scores: Scores, ablations: Mapping[str, Scores] | None = None) -> Result:
    """Write the scores to the CSV `path`, with the record and the best, median and worst items.

    `ablations` are SI-SNRi scores of the same items with other lips, by the names in `ABLATIONS`.
    """
    items = scores.items.copy()
    for lips, ablated in (ablations or {}).items():
        if lips not in ABLATIONS or not ablated.items["id"].equals(items["id"]):
            raise ValueError(f"{lips!r} is not one of {', '.join(ABLATIONS)}, or was scored on other items")
        items[ablation_column(lips)] = charged(ablated.items, "si_snri")
    table = as_csv(items)
    samples, signals = _examples(scores)
    record = Record(
        run=run,
        data=scores.data,
        metrics=scores.versions,
        level="mixture" if scores.level else "as given",
        libraries=_libraries(),
        scores_sha256=_digest(table),
        examples=samples,
    )
    np.savez_compressed(examples := io.BytesIO(), **signals)
    files = {
        path.with_suffix(RECORD_SUFFIX): f"{record.model_dump_json(indent=2)}\n".encode(),
        path: table.encode(),
        _examples_path(path, record): examples.getvalue(),
    }
    with contextlib.ExitStack() as stack:  # all three are complete before any replaces an older one
        for file, content in files.items():
            stack.enter_context(atomic_path(file)).write_bytes(content)
    return Result(path, record, items)


def read_result(path: Path) -> Result:
    """The result whose per-item CSV is `path`."""
    record_path = path.with_suffix(RECORD_SUFFIX)
    try:
        fields = json.loads(read_text(record_path))
        version = fields["format_version"]
    except (json.JSONDecodeError, KeyError, TypeError):
        raise RealssaError(f"{record_path} is not a result record. Score again, or move it away.") from None
    if version != FORMAT_VERSION:
        raise RealssaError(f"{record_path} has format version {version}, not {FORMAT_VERSION}. Update realssa.")
    record = validated(Record, fields, str(record_path))
    if unknown := set(record.metrics) - set(METRICS):
        raise RealssaError(f"{record_path} holds the metric {min(unknown)}, which is unknown here. Update realssa.")
    table = read_text(path)
    if _digest(table) != record.scores_sha256:
        raise RealssaError(f"{path} has changed since it was scored. Restore it, or run the scoring again.")
    items = pd.read_csv(
        io.StringIO(table), dtype=dict.fromkeys(_TEXT_COLUMNS, str), keep_default_na=False, na_values=""
    )
    return Result(path, record, items.fillna(dict.fromkeys(_TEXT_COLUMNS, "")))


def find_results(places: Iterable[Path]) -> list[Result]:
    """Every result in or under the folders, once each. A result's own file may be named too."""
    paths: dict[Path, Path] = {}
    for place in places:
        stem = place.name.removesuffix(RECORD_SUFFIX).removesuffix(".csv")
        records = (
            sorted(place.rglob(f"*{RECORD_SUFFIX}")) if place.is_dir() else [place.parent / (stem + RECORD_SUFFIX)]
        )
        records = [each for each in records if each.is_file() and not each.name.startswith(".")]
        if not records:
            state = "holds no results" if place.exists() else "does not exist"
            raise RealssaError(f"{place} {state}. Name a folder that `realssa bench` or `realssa score` wrote to.")
        for record in records:
            paths.setdefault(record.resolve(), record.with_name(f"{record.name.removesuffix(RECORD_SUFFIX)}.csv"))
    return [read_result(path) for path in paths.values()]


def as_csv(table: pd.DataFrame) -> str:
    """CSV in which no user's text can run as a formula."""
    safe = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        safe[column] = [_one_line(cell) for cell in table[column]]
    return safe.to_csv(index=False, lineterminator="\n")


def _one_line(cell: object) -> object:
    return as_text_cell(" ".join(cell.splitlines())) if isinstance(cell, str) else cell


def _examples(scores: Scores) -> tuple[tuple[Sample, ...], dict[str, Any]]:
    metric = ranking_metric(list(scores.versions))
    values = scores.items[metric].dropna()
    order = (-METRICS[metric].sign * values).sort_values(kind="stable").index
    chosen = {order[len(order) // 2]: "median", order[-1]: "worst", order[0]: "best"} if len(order) else {}
    samples, signals = [], dict[str, Any]()
    for index in sorted(chosen, key=order.get_loc):
        role, excerpt = chosen[index], scores.replay(index)
        if excerpt.trial is None:
            continue
        samples.append(Sample.model_validate({"role": role, "id": scores.items["id"][index], "value": values[index]}))
        signals[f"{role}_text"] = np.array(excerpt.text)
        for name in ("mixture", "estimate", "reference"):
            if (signal := getattr(excerpt.trial, name)) is not None:
                signals[f"{role}_{name}"] = signal[: EXAMPLE_S * SAMPLE_RATE]
        if excerpt.mouth is not None:
            signals[f"{role}_mouth"] = excerpt.mouth[: EXAMPLE_S * FRAME_RATE]
    return tuple(samples), signals


def _examples_path(path: Path, record: Record) -> Path:
    """Result folders get shared, so audio and faces that may not be redistributed stay in the cache."""
    if record.data.redistributable:
        return path.with_suffix(".examples.npz")
    return cache_folder("examples") / f"{_digest(record.data.fingerprint + record.scores_sha256)[:32]}.npz"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _libraries() -> dict[str, str]:
    versions = {"realssa": realssa.__version__, "python": platform.python_version()}
    for name in ("numpy", "scipy", "torch", "lightning", "onnxruntime", "onnxruntime-gpu", "transformers"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
