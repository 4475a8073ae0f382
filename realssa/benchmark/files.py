"""Scoring the files that any system wrote: against a data set, against folders, or without a reference."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from realssa.benchmark.items import LinedUp, Truth, lined_up
from realssa.benchmark.rounds import Rounds, digest
from realssa.benchmark.scoresheet import Scoresheet
from realssa.benchmark.scoring import Data, Excerpt, Scores, score_dataset
from realssa.datasets.item_names import Names, audio_files, files_for, one_each
from realssa.datasets.transcript_tables import read_transcripts
from realssa.metrics import METRICS, Need, Selection, choose_metrics
from realssa.terminal import console, progress

if TYPE_CHECKING:
    from realssa.datasets import Dataset

NO_FILE = "there is no estimate file"


def score_files(dataset: "Dataset", estimates: Path, selection: Selection) -> Scores:
    """Score the file named after each item of the data set, at the file's own level."""
    files = files_for(Names(dataset.table["id"].astype(str)), estimates, "--estimates")
    return score_dataset(dataset, lambda example: files.get(example.id, NO_FILE), selection, level=False)


def score_folders(
    estimates: Path,
    references: Path | None = None,
    mixtures: Path | None = None,
    transcripts: Path | None = None,
    metrics: str | None = None,
    asr: str | None = None,
    device: str = "cpu",
) -> Scores:
    """The references say which items there are; without them the mixtures do, and else the estimates.

    Their samples are the data's fingerprint. So estimates alone, which do not show what they were made from,
    are ranked with no other system's.
    """
    given = {"--references": references, "--mixtures": mixtures, "--estimates": estimates}
    folders = {option: folder for option, folder in given.items() if folder}
    leading, *others = folders
    files = {leading: one_each(audio_files(folders[leading], leading))}
    names = Names(files[leading])
    ids = list(names.ids)
    files |= {option: files_for(names, folders[option], option) for option in others}
    texts = read_transcripts(transcripts, names) if transcripts else {}
    if transcripts and len(texts) < len(ids):
        console.print(f"{transcripts} has text for only {len(texts)} of the {len(ids)} items.")

    offered: dict[Need, Path | None] = {"reference": references, "voice": references}
    offered |= {"mixture": mixtures, "text": transcripts}
    have = [need for need, path in offered.items() if path]
    selection = choose_metrics(metrics or "", () if metrics else METRICS, have, asr, device)

    def read(index: int) -> LinedUp:
        reference, mixture, estimate = (files.get(option, {}).get(ids[index]) for option in given)
        item = lined_up(estimate or NO_FILE, Truth(reference, mixture), "as given", selection)
        if mixtures and not mixture:
            item.findings.notes.append("no improvements: there is no mixture file")
        return item

    sheet = Scoresheet(pd.DataFrame({"id": ids}), selection, [texts.get(each, "") for each in ids], [None] * len(ids))
    rounds, content = Rounds(selection, sheet.enter), []
    for index in progress(range(len(ids)), "Scoring"):
        item = read(index)
        signals = item.heard if others else [item.trial.estimate if item.trial else None]
        content.append((ids[index], digest(*signals)))
        if item.trial:
            rounds.add(index, item.trial, item.findings, sheet.transcribes(index))
        else:
            sheet.enter(index, item.findings)
    rounds.finish()
    if not others:
        console.print("Estimates alone do not show their data. To rank systems together, give their --mixtures.")
    data = Data(name=folders[leading].resolve().name, fingerprint=hashlib.sha256(repr(content).encode()).hexdigest())
    return Scores(
        sheet.table(), sheet.versions, selection.metrics, data, "as given", lambda at: Excerpt(read(at).trial)
    )
