"""The card: what a data set is. It is written last, so a folder without one is not a whole data set."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from realssa.acoustics.decay import DRIEST_DRR_DB
from realssa.errors import RealssaError
from realssa.simulation.clip_lists import ListedSplit
from realssa.simulation.scene import Scene
from realssa.simulation.splits import UNSEEN, SplitBy
from realssa.storage.settings import Growing, Strict, validated

FORMAT_VERSION = 2
CARD, MANIFEST, UNFINISHED = "card.json", "manifest.parquet", ".unfinished"
LOCATIONS = "corpora.local.json"
"""Where the corpora lay on the machine that generated the set. The only file with local paths, and no part of it."""

StoredStems = Literal["train", "all", "none"]
EngineName = Literal["native", "gpurir"]
LeftOut = dict[str, dict[str, str]]
"""Role → source → why it cannot be used."""


class CorpusRecord(Strict):
    """A corpus, without its place."""

    layout: str
    demo: bool
    redistributable: bool
    clips: int
    digest: str


class Origin(Growing):
    """All that decides the recipes. The manifest carries a copy, so it can be rendered again by itself."""

    later_fields = ("listed", "bundled")

    scenes: dict[str, Scene]
    corpora: dict[str, CorpusRecord]
    seed: int
    hours: float | None
    count: int | None
    split_by: SplitBy | Literal["list"]
    mics: int
    protocol: str | None = None
    metrics: tuple[str, ...] = ()
    edited: str | None = None
    """The fingerprint, if the recipes are no longer those that the above give."""
    recipe_format: Literal[1, 2] = 1
    """How the recipes were drawn and are rendered. A set that is written again from a manifest keeps it."""
    listed: dict[str, ListedSplit] = Field(default_factory=dict)
    """The protocol's splits, if the set is split by list."""
    bundled: tuple[str, ...] = ()
    """The sounds that the protocol takes from the demo corpus by design, such as the noise."""

    @property
    def demo(self) -> bool:
        """Whether the demo corpus stands in for any corpus."""
        return any(corpus.demo for role, corpus in self.corpora.items() if role not in self.bundled)

    def notes(self) -> list[str]:
        """What a reader of results must know."""
        notes = []
        if self.demo:
            roles = ", ".join(role for role, corpus in self.corpora.items() if corpus.demo)
            notes.append(
                f"The synthetic demo corpus stands in for: {roles}. Scores on it say little about real speech."
            )
        elif self.bundled:
            notes.append(bundled_note(self.bundled))
        if self.split_by == "list":
            apart = f", unless it is one of the {UNSEEN} split" if UNSEEN in self.listed else ""
            notes.append(f"Split by lists of clips: a target speaker may occur in several splits{apart}.")
        if self.split_by == "clip":
            notes.append("Split by clip: the same target speakers occur in every split.")
            if any(scene.near.source == "target" for scene in self.scenes.values()):
                notes.append("A near talker may be the target's own speaker, in another clip.")
        return notes


def bundled_note(roles: Sequence[str]) -> str:
    """What to say of a set with real talkers, whose protocol takes these roles from the demo corpus."""
    return (
        f"The voices and faces are recordings. Synthetic sounds that come with realssa serve as {' and '.join(roles)}."
    )


class Job(Origin):
    """All that decides the bytes. A folder takes only one."""

    format_version: int = FORMAT_VERSION
    stems: StoredStems
    engine: EngineName


class SplitSize(Strict):
    """In mixtures and in time."""

    count: int
    hours: float


class Card(Job):
    """A finished job, and what came of it."""

    fingerprint: str
    splits: dict[str, SplitSize]
    realised: dict[str, dict[str, tuple[float, float]]]
    """Scene → quantity → the least and greatest value in the set."""
    remarks: list[str]
    left_out: LeftOut
    files: dict[str, int]
    """Each file's size in bytes."""

    def rows_of(self, split: str | None) -> range:
        """The rows of the manifest that a split has, or all of them."""
        first = 0
        for name, size in self.splits.items():
            if name == split:
                return range(first, first + size.count)
            first += size.count
        return range(first)

    def damaged_files(self, folder: Path) -> list[str]:
        """Those that are missing or have the wrong size."""
        paths = {name: folder / name for name in self.files}
        return [name for name, path in paths.items() if not path.is_file() or path.stat().st_size != self.files[name]]


def parse_record[Record: Strict](kind: type[Record], text: str | bytes, origin: Path) -> Record:
    """One of our JSON records, unless it is damaged or of a later format."""
    try:
        table: dict[str, Any] = dict(json.loads(text))
        newer = table.get("format_version", 0) > FORMAT_VERSION
    except (ValueError, TypeError):
        raise RealssaError(f"{origin} is damaged. Restore it, or generate the set again in a new folder.") from None
    if newer:
        raise RealssaError(f"{origin} has format version {table['format_version']}. Upgrade realssa to read it.")
    return validated(kind, table, str(origin))


def read_card(folder: Path) -> Card:
    """The card of a finished set."""
    if (folder / CARD).is_file():
        card = parse_record(Card, (folder / CARD).read_bytes(), folder / CARD)
        for ranges in card.realised.values() if card.format_version == 1 else ():
            if ranges.get("drr_db", (0, 0))[1] > DRIEST_DRR_DB:  # format 1 stored a figure even there
                ranges.pop("rt60_measured_s", None)
        return card
    if (folder / UNFINISHED).exists():
        raise RealssaError(f"{folder} is unfinished. Run the same `realssa generate` command again to complete it.")
    raise RealssaError(f"{folder} is not a realssa data set: it has no {CARD}. Give the folder that `generate` wrote.")
