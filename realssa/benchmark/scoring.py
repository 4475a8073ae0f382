"""Estimates → per-item scores. One scorer serves a model that runs here and files that another system wrote."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np
import pandas as pd

from realssa.benchmark.items import TOO_LONG, Level, LinedUp, Truth, lined_up
from realssa.benchmark.journal import Journal
from realssa.benchmark.rounds import Rounds, batched_families
from realssa.benchmark.scoresheet import Scoresheet, joined
from realssa.errors import RealssaError, is_out_of_memory
from realssa.media.audio import fitted
from realssa.metrics import METRICS, Metric, Need, Selection, Trial, choose_metrics
from realssa.metrics.measuring import Findings
from realssa.metrics.selection import CONDITIONS
from realssa.metrics.trial import LONGEST_SAMPLES, common_gain, defect, fitted_gain
from realssa.metrics.wer import recogniser_folder
from realssa.storage.settings import Growing
from realssa.terminal import progress
from realssa.units import SAMPLE_RATE, Audio, Mouth, first_microphone

if TYPE_CHECKING:
    from realssa.datasets import Dataset, Example

type Separate = Callable[["Example"], Any]
"""An example → its estimate: samples, an audio file, why there is none, or None if the example does not apply."""

LEVEL_ITEMS = 16


class Data(Growing):
    """What was scored against."""

    later_fields = ("split_label", "bundled")

    name: str
    fingerprint: str
    split: str | None = None
    split_label: str = ""
    protocol: str | None = None
    demo: bool = False
    bundled: tuple[str, ...] = ()
    redistributable: bool = False

    def labelled(self, name: str | None = None) -> str:
        """The set's name, or another `name` for it, and which of its two test sets this is."""
        return ", ".join(filter(None, [name or self.name, self.split_label]))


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
    metrics: dict[str, Metric]
    data: Data
    level: Level
    replay: Callable[[int], Excerpt]

    def added_to(self, items: pd.DataFrame, versions: Mapping[str, str], metrics: Mapping[str, Metric]) -> "Scores":
        """Earlier scores of the same estimates, with these metrics added or renewed."""
        described = {**metrics, **self.metrics}
        names = [name for name in dict.fromkeys([*METRICS, *described]) if name in described]
        return replace(
            self,
            items=joined(items, self.items, names),
            versions={name: self.versions.get(name) or versions[name] for name in names},
            metrics={name: described[name] for name in names},
        )


def select_for(
    dataset: "Dataset", names: str | Iterable[str] | None = None, asr: str | None = None, device: str = "cpu"
) -> Selection:
    """`names`, else the set's protocol's metrics, else all that can be had; and what the leaderboard needs."""
    if not len(dataset):
        raise RealssaError(f"{dataset.name} has no items in the split {dataset.split}. Choose another split.")
    have: set[Need] = {"mixture"}
    if dataset.has_reference:
        have |= {"reference", "voice", "near"} if dataset.has_near else {"reference", "voice"}
    elif any(example.enrolment is not None for example in dataset):
        have.add("voice")
    if any(_transcript(dataset, index)[0] for index in range(len(dataset))):
        have.add("text")
    asked = names or dataset.metrics
    always = ["si_snri", "wrong_speaker", *(["suppression"] if _absent(dataset).any() else [])]
    selection = choose_metrics(asked, always if asked else METRICS, have, asr, device)
    if "wer" not in selection.versions:
        return selection
    return selection.with_texts([_transcript(dataset, index)[0] for index in range(len(dataset))])


def expected_seconds(dataset: "Dataset", selection: Selection) -> float:
    """Roughly how long the metrics take for one system, with the present workers and no saved scores."""
    audio_s, on_cpu = dataset.table["samples"].sum() / SAMPLE_RATE, selection.device == "cpu"
    costs_s = {name: family.cost * audio_s for name, family in selection.families.items()}
    if "wer" in costs_s:
        from realssa.metrics.whisper_cpu import has_bfloat16

        weights_gb = sum(file.stat().st_size for file in recogniser_folder(selection.asr).glob("*.safetensors")) / 1e9
        encoding_s = len(dataset) * (1.3 if has_bfloat16() or not on_cpu else 4)  # always of 30 s
        costs_s["wer"] = weights_gb * (costs_s["wer"] + encoding_s)
    batched_s = sum(costs_s.pop(name) for name in batched_families(selection))
    cores_worth = min(joblib.cpu_count(), 8) if on_cpu else 100
    return batched_s / cores_worth + sum(costs_s.values()) / joblib.effective_n_jobs(None)


class Scorer:
    """Scores a data set's estimates as they are handed over, in any order.

    With a `journal` file, an interrupted run goes on where it stopped. Its name must tell systems and data apart.
    """

    def __init__(
        self, dataset: "Dataset", selection: Selection, level: Level = "mixture", journal: Path | None = None
    ) -> None:
        self._dataset, self.selection, self._level = dataset, selection, level
        with_text = "wer" in selection.versions or not dataset.has_reference
        transcripts = [_transcript(dataset, index) if with_text else ("", None) for index in range(len(dataset))]
        self._sheet = Scoresheet(_about(dataset), selection, *zip(*transcripts, strict=True))
        self._rounds = Rounds(selection, self._record)
        self._journal = Journal(journal, [dict(selection.versions), level]) if journal else None
        self._pending = dict.fromkeys(range(len(dataset)))
        for index in np.flatnonzero(dataset.table["samples"].to_numpy() > LONGEST_SAMPLES).tolist():
            self._take(index, LinedUp(Findings(notes=[TOO_LONG])))
        if self._journal:
            for index, findings in self._journal.finished.items():
                self._take(index, LinedUp(findings))
            for index, estimate in self._journal.waiting().items():
                self._take(index, self._lined_up(dataset[index], estimate, "as given"))

    @property
    def pending(self) -> list[int]:
        """The items that still need an estimate."""
        return list(self._pending)

    def add(self, index: int, example: "Example", estimate: Any) -> Audio | None:
        """Score `estimate`, which is as `Separate` gives it. Returns the samples as they are scored, if they are."""
        item = self._lined_up(example, estimate, self._level)
        if item.trial and self._journal and self._rounds.waits:
            self._journal.keep(index, item.trial.estimate)
        self._take(index, item)
        return item.trial.estimate if item.trial else None

    def skip(self, index: int, reason: str) -> None:
        """The data are at fault: the item gets a note, and counts against no system."""
        self._take(index, LinedUp(Findings(notes=[f"not scored: {reason}"])))

    def finish(self, separate: Separate) -> Scores:
        """Wait for the metrics. `separate` is called only if an item is replayed."""
        if self._pending:
            raise ValueError(f"{len(self._pending)} items were neither added nor skipped")
        self._rounds.finish()
        if self._journal:
            self._journal.discard_estimates()

        def replay(index: int) -> Excerpt:
            example, mouth = self._dataset[index], None
            with contextlib.suppress(RealssaError):  # files can be scored where no face can be found
                mouth = example.mouth
            trial = self._lined_up(example, estimate_of(separate, example), self._level).trial
            return Excerpt(trial, mouth, example.text)

        data = Data(**{name: getattr(self._dataset, name) for name in Data.model_fields})
        return Scores(self._sheet.table(), self._sheet.versions, self.selection.metrics, data, self._level, replay)

    def _lined_up(self, example: "Example", estimate: Any, level: Level) -> LinedUp:
        if estimate is None:
            return LinedUp(Findings(notes=["not scored: does not apply"]))
        try:
            truth = _truth(example, self._dataset, self.selection)
        except RealssaError as error:
            return LinedUp(Findings(notes=[f"not scored: {error}"]))
        return lined_up(_one_channel(estimate), truth, level, self.selection)

    def _take(self, index: int, item: LinedUp) -> None:
        self._pending.pop(index, None)
        if item.trial:
            self._rounds.add(index, item.trial, item.findings, self._sheet.transcribes(index))
        else:  # not journalled, so that the next run tries again
            self._sheet.enter(index, item.findings)

    def _record(self, index: int, findings: Findings) -> None:
        if self._journal:
            self._journal.finish(index, findings)
        self._sheet.enter(index, findings)


def score_dataset(dataset: "Dataset", separate: Separate, selection: Selection, level: bool = True) -> Scores:
    """Score `separate(example)` for every example. With `level`, estimates are levelled as a model's are."""
    scorer = Scorer(dataset, selection, model_level(dataset, separate) if level else "as given")
    for index in progress(scorer.pending, "Scoring"):
        try:
            example = dataset[index]
        except RealssaError as error:
            scorer.skip(index, str(error))
        else:
            scorer.add(index, example, estimate_of(separate, example))
    return scorer.finish(separate)


def model_level(dataset: "Dataset", separate: Separate, always: bool = False) -> Level:
    """A gain for each item; or where targets may be absent, and that would undo silence, one gain for the model.

    It is fitted on `LEVEL_ITEMS` items whose target talks, spread over the set. `always` fits it on any set.
    """
    if not (always or _absent(dataset).any()):
        return "mixture"
    present = np.flatnonzero(~_absent(dataset) & (dataset.table["samples"].to_numpy() <= LONGEST_SAMPLES))
    gains = []
    for index in present[:: max(1, len(present) // LEVEL_ITEMS)][:LEVEL_ITEMS].tolist():
        with contextlib.suppress(RealssaError):  # the item gets its note when it is scored
            example = dataset[index]
            estimate, mixture = _one_channel(estimate_of(separate, example)), first_microphone(example.mixture)
            if isinstance(estimate, np.ndarray) and not defect(estimate := fitted(estimate, len(mixture))):
                gains.append(fitted_gain(estimate, mixture))
    return common_gain(gains)


def estimate_of(separate: Separate, example: "Example") -> Any:
    """`separate(example)`, or as text why it failed. A fault of the machine is not the model's, and is raised."""
    try:
        return separate(example)
    except Exception as error:  # a model may raise anything, and one item must not end the run
        if isinstance(error, OSError) or is_out_of_memory(error):
            raise
        return f"the model raised {type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _one_channel(estimate: Any) -> Audio | Path | str:
    if isinstance(estimate, Path | str):
        return estimate
    samples = np.array(estimate, dtype=np.float32).squeeze()
    return samples if samples.ndim == 1 else f"the estimate has the shape {samples.shape}, not one channel"


def _absent(dataset: "Dataset") -> np.ndarray:
    table = dataset.table
    return table["target_absent"].to_numpy(bool) if "target_absent" in table else np.zeros(len(table), bool)


def _transcript(dataset: "Dataset", index: int) -> tuple[str, tuple[str, int] | None]:
    try:
        example = dataset[index]
        return example.text, example.recording
    except RealssaError:  # the item gets its note when it is scored
        return "", None


def _about(dataset: "Dataset") -> pd.DataFrame:
    """The items' ids and conditions. Of several near talkers, the loudest and the fastest count."""
    table = dataset.table.reset_index(drop=True).copy()

    def one_each(column: str, choose: Callable[..., float]) -> Sequence[float]:
        return [choose(each, default=np.nan) if np.ndim(each) else each for each in table[column]]

    if "near_sir_db" in table:
        table["sir_db"] = one_each("near_sir_db", min)
    if "near_speed_m_per_s" in table:
        table["near_speed_m_per_s"] = one_each("near_speed_m_per_s", max)
    return table[["id", *(column for column in CONDITIONS if column in table)]]


def _truth(example: "Example", dataset: "Dataset", selection: Selection) -> Truth:
    """What the metrics compare with, at the first microphone."""
    mixture = first_microphone(example.mixture)
    if not dataset.has_reference:
        return Truth(None, mixture, enrolment=example.enrolment)
    near = first_microphone(example.near, 2) if "wrong_speaker" in selection.versions else None
    return Truth(first_microphone(example.target), mixture, near)
