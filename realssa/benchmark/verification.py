"""`realssa verify RESULT`: score a row again from its data and checkpoint, and compare.

A record is data. No command in it is run, and no code that it names is imported.
"""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from realssa.benchmark.record import public_checkpoint
from realssa.benchmark.results import ABLATIONS, RECORD_SUFFIX, Result, ablation_column, find_results, sweep_column
from realssa.datasets.card import CARD, MANIFEST
from realssa.errors import RealssaError
from realssa.metrics import METRICS, Metric

_SHARE_TOLERANCE = 0.005
_WORD_COUNTS = ("wer_errors", "wer_words")


class Agreement(NamedTuple):
    """Whether all that was checked agrees, and a line for each column."""

    agrees: bool
    lines: list[str]


def is_result(path: Path) -> bool:
    """Whether `path` is a result's CSV or record, or a folder that holds one and is no data set."""
    if path.is_dir():
        return not (path / CARD).exists() and any(path.glob(f"*{RECORD_SUFFIX}"))
    return path.name.endswith(RECORD_SUFFIX) or path.with_suffix(RECORD_SUFFIX).is_file()


def verify_result(
    path: Path,
    data: Path | None = None,
    checkpoint: str | None = None,
    model: str | None = None,
    metrics: str | None = None,
    asr: str | None = None,
    device: str = "auto",
) -> Agreement:
    """Separate and score the result's test items again. `data` is the test set, or a manifest to render it from.

    By default the set and the checkpoint are looked for beside the result, and the set also in the working folder.
    A user's `model`, `metrics` and `asr` run only if they are named here. Of a folder, both the test and the unseen
    split's results are checked.
    """
    found = []
    with tempfile.TemporaryDirectory(prefix="realssa-verify-") as folder:
        for number, result in enumerate(_results_on_one_set(path)):
            options = _options(result, checkpoint, model, metrics, asr)
            options["data"] = _test_set(result, data, Path(folder))
            found.append(_compared(result, _scored_again(result, options, Path(folder, f"results-{number}"), device)))
    return Agreement(all(each.agrees for each in found), [line for each in found for line in each.lines])


def _options(
    result: Result, checkpoint: str | None, model: str | None, metrics: str | None, asr: str | None
) -> dict[str, Any]:
    """Those of an experiment that scores the result again, without its data."""
    from realssa.benchmark.sweep import sweeps_of

    record = result.record
    if record.run.kind == "files":
        raise RealssaError(f"{result.path} holds scores of files. Score them again with `realssa score` to compare.")
    options: dict[str, Any] = {
        "metrics": metrics or [name for name in record.metrics if name in METRICS],
        "asr": asr,
        "scene": record.run.options.get("scenes", ()),
    }
    if record.run.kind == "reference":
        options["model"] = "mixture"
    else:
        kinds = [kind for kind in ABLATIONS if ablation_column(kind) in result.items]
        options |= _weights(result, checkpoint, model) | {
            "ablations": kinds or "none",
            "sweep": list(map(str, sweeps_of(record))),
        }
    return options


def _results_on_one_set(path: Path) -> list[Result]:
    records = sorted(path.glob(f"*{RECORD_SUFFIX}")) if path.is_dir() else [path]
    results = find_results(records)
    sets, splits = ({getattr(result.record.data, field) for result in results} for field in ("name", "split"))
    if len(sets) != 1 or len(splits) != len(results):
        raise RealssaError(f"{path} holds {len(records)} results. Name the CSV file of one.")
    return results


def _weights(result: Result, checkpoint: str | None, model: str | None) -> dict[str, Any]:
    from realssa import models

    run, beside = result.record.run, result.path.with_name(models.MODEL_FILE)
    checkpoint = checkpoint or (str(beside) if beside.is_file() else public_checkpoint(run.checkpoint))
    if checkpoint is None:
        raise RealssaError(f"There is no {beside.name} beside {result.path}. Give its weights as --checkpoint.")
    model = model or (run.model if run.model in models.names() else None)
    if models.checksum(models.load(model, checkpoint)) != run.checkpoint_sha256:
        raise RealssaError(f"{checkpoint} is not the checkpoint of {result.path}: its checksum differs. Give that one.")
    return {"checkpoint": checkpoint, "model": model or ()}


def _test_set(result: Result, data: Path | None, scratch: Path) -> Path:
    name = Path(result.record.data.name.partition(" (")[0]).name
    usual = (
        result.path.with_name(MANIFEST),
        Path(name),
        *(folder / name for folder in result.path.absolute().parents[:3]),
    )
    data = data or next((place for place in usual if place.exists()), None)
    if data is None:
        raise RealssaError(f"The test set {name} is not here. Give its folder or its {MANIFEST} as --data.")
    if data.suffix.lower() != ".parquet":
        return data
    from realssa.corpora import configured_corpora
    from realssa.generation import GenerationRequest, generate

    corpora = {str(role): folder for role, folder in configured_corpora({}).items()}
    generate(GenerationRequest(out=scratch / name, manifest=data, corpora=corpora))
    return scratch / name


def _scored_again(result: Result, options: dict[str, Any], out: Path, device: str) -> Result:
    from realssa.benchmark.experiment import Experiment
    from realssa.benchmark.runner import Benchmark

    experiment, split = Experiment().with_options(options), result.record.data.split or "test"
    benchmark = Benchmark(experiment, out, device, profiles=False, split=split)
    ((test,),) = benchmark.tests.values()
    if test.data.fingerprint != result.record.data.fingerprint or list(test.data.table["id"]) != list(
        result.items["id"]
    ):
        raise RealssaError(
            f"{test.folder} is not the test set of {result.path}: its fingerprint or items differ. Give that as --data."
        )
    if failure := benchmark.carry_out(benchmark.tasks[0]):
        raise RealssaError(failure)
    run = result.record.run
    found = find_results([benchmark.out])
    again = next((each for each in found if run.kind == "model" or each.record.run.model == run.model), None)
    if again is None:
        raise RealssaError(f"{result.path} is of the reference row {run.model!r}, which realssa does not have.")
    return again


def _compared(claimed: Result, found: Result) -> Agreement:
    record, lines, agrees = claimed.record, [], True
    columns = {name: record.descriptions[name] for name in record.metrics}
    columns |= {ablation_column(kind): METRICS["si_snri"] for kind in ABLATIONS}
    for condition, curves in record.sweeps.items():
        for name, values in curves.items():
            columns |= {sweep_column(name, condition, value): METRICS["si_snri"] for value in values}
    columns |= dict.fromkeys((*_WORD_COUNTS, "seen_clip", "seen_speaker"), METRICS["wer"])
    for column in (column for column in columns if column in claimed.items):
        if reason := _why_unchecked(column, claimed, found):
            lines.append(f"{column}: not checked, as {reason}.")
            continue
        metric = found.record.descriptions.get(column, columns[column])  # a record does not set its own tolerance
        per = found.items["wer_words"].mean() if column in _WORD_COUNTS else 1
        same, words = _column_agrees(claimed.items[column], found.items[column], metric, per)
        lines.append(f"{column}: {'agrees' if same else 'DIFFERS'}; {words}.")
        agrees &= same
    failed = [result.items["failure"] != "" for result in (claimed, found)]
    if not failed[0].equals(failed[1]):
        lines.append(f"failure: DIFFERS; {failed[0].sum()} items had failed, and {failed[1].sum()} fail now.")
        agrees = False
    shares = [(each.seen_clips, each.seen_speakers) for each in (record, found.record)]
    if found.record.seen_clips and shares[0] != shares[1]:
        lines.append(f"seen_clips: DIFFERS; the model was trained on {found.record.seen_clips:.0%} of the items.")
        agrees = False
    if changed := claimed.changed_code:
        lines.append(f"This code has changed since the result was made: {', '.join(changed)}.")
    verdict = "agrees with" if agrees else "does not agree with"
    return Agreement(agrees, [*lines, f"{claimed.path} {verdict} the scores measured now."])


def _why_unchecked(column: str, claimed: Result, found: Result) -> str:
    if column not in found.items:
        if column.startswith("seen_"):
            return "the checkpoint does not say what it was trained on"
        return "it was not measured; a user's metric runs only if --metrics names it"
    if column.startswith("wer") and claimed.record.asr != found.record.asr:
        return "it is from another recogniser, which runs only if --asr names it"
    return ""


def _column_agrees(claimed: pd.Series, found: pd.Series, metric: Metric, per: float) -> tuple[bool, str]:
    """The items' mean absolute difference is under the last digit that a table shows, or half a point for a share.

    A count of words is taken as a share of `per` words.
    """
    before, now = (pd.to_numeric(each, errors="coerce").to_numpy(float) for each in (claimed, found))
    both = ~np.isnan(before) & ~np.isnan(now)
    if unmatched := int((np.isnan(before) != np.isnan(now)).sum()):
        return False, f"{unmatched} items have a value in only one of the two"
    if not both.any():
        return True, "it applies to no item"
    gap = np.abs(before - now)[both].mean()
    tolerance = _SHARE_TOLERANCE * per if metric.unit == "%" else 10.0**-metric.digits
    return gap <= tolerance, f"the mean was {before[both].mean():.4f} and is {now[both].mean():.4f}"
