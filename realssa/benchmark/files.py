"""Scoring the files that any system wrote: against a data set, against folders, or without a reference."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from realssa.benchmark.items import Item, lined_up
from realssa.benchmark.scoring import Data, Excerpt, Scores, score_dataset, score_items, tabulate
from realssa.datasets.item_names import Names, audio_files, files_for, one_each
from realssa.datasets.transcript_tables import read_transcripts
from realssa.metrics import METRICS, Need, Selection, choose_metrics
from realssa.terminal import console

if TYPE_CHECKING:
    from realssa.datasets import Dataset

NO_FILE = "there is no estimate file"


def score_files(dataset: "Dataset", estimates: Path, metrics: Selection) -> Scores:
    """Score the file named after each item of the data set, at the file's own level."""
    files = files_for(Names(dataset.table["id"].astype(str)), estimates, "--estimates")
    return score_dataset(dataset, lambda example: files.get(example.id, NO_FILE), metrics, level=False)


def score_folders(
    estimates: Path,
    references: Path | None = None,
    mixtures: Path | None = None,
    transcripts: Path | None = None,
    metrics: str | None = None,
    asr: str | None = None,
    device: str = "cpu",
) -> Scores:
    """The references say which items there are; without them the mixtures do, and else the estimates."""
    given = {"--references": references, "--mixtures": mixtures, "--estimates": estimates}
    folders = {option: folder for option, folder in given.items() if folder}
    leading, *others = folders
    files = {leading: one_each(audio_files(folders[leading], leading))}
    names = Names(files[leading])
    files |= {option: files_for(names, folders[option], option) for option in others}
    texts = read_transcripts(transcripts, names) if transcripts else {}
    if transcripts and len(texts) < len(names.ids):
        console.print(f"{transcripts} has text for only {len(texts)} of the {len(names.ids)} items.")

    offered: dict[Need, Path | None] = {"reference": references, "voice": references}
    offered |= {"mixture": mixtures, "text": transcripts}
    have = [need for need, path in offered.items() if path]
    selection = choose_metrics(metrics or "", () if metrics else METRICS, have, asr, device)

    truths = files.get("--references", {}), files.get("--mixtures", {})
    items = [
        Item(files["--estimates"].get(each, NO_FILE), truths[0].get(each), truths[1].get(each)) for each in names.ids
    ]
    outcomes = score_items(items, selection)
    for item, outcome in zip(items, outcomes, strict=True):
        if mixtures and item.mixture is None:
            outcome.notes.append("no improvements: there is no mixture file")

    spoken = [texts.get(each, "") for each in names.ids]
    table, versions = tabulate(pd.DataFrame({"id": list(names.ids)}), outcomes, selection, spoken, [None] * len(items))
    content = repr([(each, outcome.truth_digest) for each, outcome in zip(names.ids, outcomes, strict=True)])
    data = Data(name=folders[leading].resolve().name, fingerprint=hashlib.sha256(content.encode()).hexdigest())
    return Scores(table, versions, data, False, lambda index: Excerpt(lined_up(items[index])[0]))
