"""Estimates → per-item scores. One scorer serves a model that runs here and files that another system wrote."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np
import pandas as pd

from realssa.benchmark.items import LONGEST_SAMPLES, TOO_LONG, Item, Outcome, lined_up, score_item
from realssa.errors import RealssaError
from realssa.metrics import FAMILIES, METRICS, Need, Selection, Trial, choose_metrics
from realssa.metrics.wer import word_errors
from realssa.storage.folders import cache_folder
from realssa.storage.settings import Strict
from realssa.terminal import progress
from realssa.units import Audio, Mouth, first_microphone
from realssa.workers import parallel_map

if TYPE_CHECKING:
    from realssa.datasets import Dataset, Example

Separate = Callable[["Example"], Any]
"""An example → its estimate: samples, an audio file, or None if the example does not apply."""

_ROUND_SAMPLES = 3 * LONGEST_SAMPLES
_CONDITIONS = ("scene", "target_speaker", "target_clip", "n_near", "n_events", "rt60_s")


class Data(Strict):
    """What was scored against."""

    name: str
    fingerprint: str
    split: str | None = None
    protocol: str | None = None
    demo: bool = False
    redistributable: bool = False


@dataclass(frozen=True)
class Excerpt:
    """One item again, to look at and listen to."""

    trial: Trial | None
    mouth: Mouth | None = None
    text: str = ""


@dataclass(frozen=True)
class Scores:
    """`items` has a row for every item: `id`, the metrics, `failure`, `notes`, then the item's conditions."""

    items: pd.DataFrame
    versions: dict[str, str]
    data: Data
    level: bool
    replay: Callable[[int], Excerpt]


def select_for(
    dataset: "Dataset", names: str | Iterable[str] | None = None, asr: str | None = None, device: str = "cpu"
) -> Selection:
    """`names`, else the set's protocol's metrics, else all that can be had; and what the leaderboard needs.

    WER takes seconds an item, so unasked it is computed only for real recordings, which have little else.
    """
    if not len(dataset):
        raise RealssaError(f"{dataset.name} has no items in the split {dataset.split}. Choose another split.")
    have: set[Need] = {"mixture"}
    if dataset.has_reference:
        have |= {"reference", "voice", "near"} if dataset.has_near else {"reference", "voice"}
    elif any(example.enrolment is not None for example in dataset):
        have.add("voice")
    asked = names or dataset.metrics
    defaults = [name for name in METRICS if name != "wer" or not dataset.has_reference]
    if (asked or not dataset.has_reference) and any(example.text for example in dataset):
        have.add("text")
    return choose_metrics(asked, ("si_snri", "wrong_speaker") if asked else defaults, have, asr, device)


def score_dataset(dataset: "Dataset", separate: Separate, metrics: Selection, level: bool = True) -> Scores:
    """Score `separate(example)` for every example. It runs in this thread, in order; the metrics run in the workers.

    With `level`, each estimate is first put at the level that it has in the mixture.
    """
    table = dataset.table.reset_index(drop=True)
    about = table[["id", *(column for column in _CONDITIONS if column in table)]].copy()
    if "near_sir_db" in table:
        about["sir_db"] = [min(each, default=np.nan) if np.ndim(each) else each for each in table["near_sir_db"]]
    texts, lengths = [""] * len(table), table["samples"].to_numpy()
    recordings: list[tuple[str, int] | None] = [None] * len(table)

    def item(index: int) -> Item:
        try:
            example = dataset[index]
            if "wer" in metrics.versions or not dataset.has_reference:
                texts[index], recordings[index] = example.text, example.recording
            if lengths[index] > LONGEST_SAMPLES:
                return Item("", skipped=TOO_LONG)
            truth = _truth(example, dataset, metrics)
        except RealssaError as error:
            return Item("", skipped=f"not scored: {error}")
        estimate = _estimate(separate, example)
        if estimate is None:
            return Item("", skipped="not scored: does not apply")
        return replace(truth, estimate=estimate, level=level)

    def replay(index: int) -> Excerpt:
        example, mouth = dataset[index], None
        with contextlib.suppress(RealssaError):  # files can be scored where no face can be found
            mouth = example.mouth
        return Excerpt(lined_up(item(index))[0], mouth, example.text)

    if all(FAMILIES[family].cheap for family in metrics.families):
        outcomes = [score_item(item(index), metrics, None) for index in progress(range(len(table)), "Scoring")]
    else:  # in rounds, so that the model and the workers do not compete for the cores, nor estimates fill the memory
        jobs = joblib.effective_n_jobs(None)
        outcomes, size = [], max(jobs, min(max(128, 16 * jobs), int(_ROUND_SAMPLES // lengths.mean())))
        for first in range(0, len(table), size):
            indices = range(first, min(first + size, len(table)))
            span = f"{indices.start + 1}-{indices.stop} of {len(table)}"
            outcomes += score_items([item(index) for index in progress(indices, f"Reading {span}")], metrics, span)

    data = Data(**{name: getattr(dataset, name) for name in Data.model_fields})
    items, versions = tabulate(about, outcomes, metrics, texts, recordings)
    return Scores(items, versions, data, level, replay)


def score_items(items: Sequence[Item], metrics: Selection, what: str = "") -> list[Outcome]:
    saved = cache_folder("scores")
    return list(parallel_map(score_item, ((item, metrics, saved) for item in items), f"Scoring {what}", len(items)))


def tabulate(
    about: pd.DataFrame,
    outcomes: Sequence[Outcome],
    metrics: Selection,
    texts: Sequence[str],
    recordings: Sequence[tuple[str, int] | None],
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The table of `Scores.items`, and the metrics' versions. WER's version also covers the transcripts."""
    versions = dict(metrics.versions)
    columns = list(versions)
    if "wer" in versions:
        _count_word_errors(outcomes, texts, recordings, metrics.asr)
        versions["wer"] += f", text {hashlib.sha256(repr(list(texts)).encode()).hexdigest()[:8]}"
        columns += ["wer_errors", "wer_words"]
    items = pd.DataFrame([outcome.values for outcome in outcomes], columns=columns, dtype=float).round(6)
    items.insert(0, "id", about["id"].astype(str))
    if "wer" in versions:
        items["hypothesis"] = [outcome.values.get("hypothesis", "") for outcome in outcomes]
    items["failure"] = ["; ".join(outcome.failures) for outcome in outcomes]
    items["notes"] = ["; ".join(outcome.notes) for outcome in outcomes]
    if any(recordings):
        items["recording"] = [part[0] if part else name for part, name in zip(recordings, items["id"], strict=True)]
    return items.join(about.drop(columns="id")), versions


def _count_word_errors(
    outcomes: Sequence[Outcome], texts: Sequence[str], recordings: Sequence[tuple[str, int] | None], asr: str
) -> None:
    """The parts of a recording share one transcript: they are joined in order, and the first holds the counts."""
    wholes: dict[str | int, list[tuple[int, int]]] = {}
    for index, part in enumerate(recordings):
        wholes.setdefault(part[0] if part else index, []).append((part[1] if part else 0, index))
    for members in wholes.values():
        parts = [outcomes[index] for _, index in sorted(members)]
        if not all("hypothesis" in part.values or part.failures for part in parts):
            continue  # the data are at fault, and the notes say how
        text = next((texts[index] for _, index in members if texts[index]), "")
        errors, words = word_errors(text, " ".join(part.values.get("hypothesis", "") for part in parts), asr)
        if words:
            parts[0].values.update(wer=errors / words, wer_errors=errors, wer_words=words)
        else:
            parts[0].notes.append("no wer: no words in the transcript")


def _truth(example: "Example", dataset: "Dataset", metrics: Selection) -> Item:
    """What the metrics compare with, at the first microphone."""
    mixture = first_microphone(example.mixture)
    if not dataset.has_reference:
        return Item("", None, mixture, enrolment=example.enrolment)
    near = first_microphone(example.near, 2) if "wrong_speaker" in metrics.versions else None
    return Item("", first_microphone(example.target), mixture, near)


def _estimate(separate: Separate, example: "Example") -> Audio | Path | str | None:
    try:
        output = separate(example)
        if output is None or isinstance(output, Path | str):
            return output
        samples = np.array(output, dtype=np.float32).squeeze()
    except OSError:
        raise
    except Exception as error:  # a model may raise anything, and one item must not end the run
        return f"the model raised {type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return samples if samples.ndim == 1 else f"the estimate has the shape {samples.shape}, not one channel"
