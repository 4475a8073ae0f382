"""The table of per-item scores, and the counting of word errors, for which a recording's parts must be joined."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from realssa.metrics import Selection
from realssa.metrics.measuring import Findings
from realssa.metrics.wer import NOT_ENGLISH, not_english

type Part = tuple[str, int] | None
"""The recording that an item is a segment of, and its place in it."""

_BESIDE = ("wer_errors", "wer_words", "hypothesis", "silent_s")
_REASONS = ("failure", "notes")


class Scoresheet:
    """Collects the findings on each item. `about` has their ids and conditions, and `texts` their transcripts."""

    def __init__(self, about: pd.DataFrame, selection: Selection, texts: Sequence[str], parts: Sequence[Part]) -> None:
        self._about, self._selection, self._parts = about, selection, parts
        self.versions = dict(selection.with_texts(texts).versions)
        self._findings = [Findings() for _ in texts]
        wholes: dict[str | int, list[tuple[int, int]]] = {}
        for index, part in enumerate(parts):
            wholes.setdefault(part[0] if part else index, []).append((part[1] if part else 0, index))
        self._wholes = [[index for _, index in sorted(members)] for members in wholes.values()]
        self._texts: dict[int, str] = {}
        for whole in self._wholes:
            self._texts |= dict.fromkeys(whole, next((texts[index] for index in whole if texts[index]), ""))
        self._foreign = not_english(texts) if "wer" in selection.versions else set()

    def transcribes(self, index: int) -> bool:
        """Whether the item has a transcript that WER can be counted against."""
        return bool(self._texts[index]) and self._texts[index] not in self._foreign

    def enter(self, index: int, findings: Findings) -> None:
        """Set the item's row."""
        self._findings[index] = findings

    def table(self) -> pd.DataFrame:
        """`id`, the metrics and what goes with them, `failure`, `notes`, then the conditions."""
        found, numbers = self._findings, list(self.versions)
        if "wer" in self.versions:
            self._count_word_errors()
            numbers += ["wer_errors", "wer_words"]
        if "suppression" in self.versions:
            numbers.append("silent_s")
        silent = np.array([each.values.get("target_absent", False) for each in found])
        declared = np.asarray(self._about.get("target_absent", False), bool)
        for index in np.flatnonzero(silent & ~declared):
            found[index].notes.append("the reference is silent, so the target counts as absent")
        items = pd.DataFrame([each.values for each in found], columns=numbers, dtype=float).round(6)
        items.insert(0, "id", self._about["id"].astype(str))
        if "wer" in self.versions:
            items["hypothesis"] = [each.values.get("hypothesis", "") for each in found]
        items["failure"] = ["; ".join(each.failures) for each in found]
        items["notes"] = ["; ".join(each.notes) for each in found]
        if any(self._parts):
            items["recording"] = [part[0] if part else own for part, own in zip(self._parts, items["id"], strict=True)]
        items = items.join(self._about.drop(columns="id"))
        if "target_absent" in items or any(silent):
            items["target_absent"] = (declared | silent).astype(int)
        return items

    def _count_word_errors(self) -> None:
        """The parts of a recording share one transcript: they are joined in order, and the first holds the counts."""
        for whole in self._wholes:
            parts, text = [self._findings[index] for index in whole], self._texts[whole[0]]
            if text in self._foreign:
                parts[0].notes.append(NOT_ENGLISH)
            elif all(part.values.get("target_absent") is False for part in parts):  # else the notes say what is wrong
                heard = " ".join(part.values.get("hypothesis", "") for part in parts)
                parts[0].count_words(text, heard, self._selection.asr)


def joined(old: pd.DataFrame, new: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Two tables of the same items as one, with the columns `metrics` first. `new`'s columns replace `old`'s."""
    if old["id"].tolist() != new["id"].tolist():
        raise ValueError("the tables are of different items")
    items = old.assign(**{column: new[column].to_numpy() for column in new})
    for column in _REASONS:
        both = (f"{before}; {now}".split("; ") for before, now in zip(old[column], new[column], strict=True))
        items[column] = ["; ".join(dict.fromkeys(filter(None, reasons))) for reasons in both]
    leading = [column for column in ("id", *metrics, *_BESIDE, *_REASONS) if column in items]
    return items[[*leading, *(column for column in items if column not in leading)]]
