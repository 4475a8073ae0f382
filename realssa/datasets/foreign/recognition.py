"""Telling which kind of data set a path holds, from its file names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from realssa.corpora.split_names import SPLIT_NAMES
from realssa.datasets import is_ours
from realssa.datasets.exports.record import is_export
from realssa.datasets.foreign import clearervoice, realssa_real, realssa_sim, two_mix, videos
from realssa.datasets.foreign.base import ForeignSet, Listing
from realssa.datasets.foreign.files import child
from realssa.errors import RealssaError
from realssa.storage.listing import visible_entries

_LIST = re.compile(r"mixture_data_list.*\.csv", re.IGNORECASE)
_DEPTH = 5  # from a download's folder to lrs2_rebuild/audio/wav16k/min/tt
_WIDEST = 50  # a folder with more subfolders than this is a corpus, and not on the way to a set's root
_OTHER_VERSIONS = {"wav8k": "wav16k", "max": "min"}

type Level = dict[Path, list[os.DirEntry[str]]]


def open_foreign(path: Path, split: str | None) -> ForeignSet:
    """The set at the absolute `path`, or under it, in whichever of the known formats it is."""
    return ForeignSet(_in_folder(path) if path.is_dir() else _in_file(path), split)


def _in_file(path: Path) -> Listing:
    if realssa_sim.SHARD.fullmatch(path.name):
        return realssa_sim.listing([path], f"{realssa_sim.NAME} ({path.name})")
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return clearervoice.listing(path)
    raise RealssaError(
        f"{path} is a file. Give a data set's folder, unpacked if it came as an archive, or a ClearerVoice list as CSV."
    )


def _in_folder(root: Path) -> Listing:
    """The first layout on the way down decides. Failing all, it is a folder of videos."""
    for level in _levels(root):
        if listing := _lists(level) or _real(level) or _shards(level) or _split_folders(root, level):
            return listing
    if listing := videos.listing(root.name, root):
        return listing
    raise RealssaError(
        f"{root} is not a data set. Give a folder that `realssa generate` wrote (it has a card.json), RealSSA-Sim, "
        "RealSSA-Real, a 2Mix set, a ClearerVoice list or a folder of videos."
    )


def _levels(root: Path) -> Iterator[Level]:
    if is_ours(root.parent):
        raise RealssaError(f"{root} is only a part of the data set {root.parent}. Give that folder.")
    folders = [root]
    for _ in range(_DEPTH + 1):
        level = {
            folder: visible_entries(folder)
            for folder in folders
            if folder == root or os.access(folder, os.R_OK | os.X_OK)
        }
        for folder in level:
            if is_ours(folder):
                raise RealssaError(f"{root} is not a data set, but {folder} is one. Give that folder.")
            if is_export(folder):
                raise RealssaError(f"{folder} is an export, for other tools. Give the data set that it was made from.")
        yield level
        folders = []
        for folder, listed in level.items():
            names = [entry.name for entry in listed if entry.is_dir()]
            if len(names) <= _WIDEST:
                folders += [folder / name for name in names if _OTHER_VERSIONS.get(name) not in names]


def _lists(level: Level) -> Listing | None:
    lists = [Path(entry.path) for listed in level.values() for entry in listed if _LIST.fullmatch(entry.name)]
    return clearervoice.listing(_only(lists)) if lists else None


def _real(level: Level) -> Listing | None:
    roots = [folder for folder in level if (folder / realssa_real.SEGMENTS).is_dir()]
    if not roots:
        return None
    if not (_only(roots) / realssa_real.METADATA).is_file():
        raise RealssaError(f"{roots[0] / realssa_real.METADATA} is missing. Download the data set again.")
    return realssa_real.listing(roots[0])


def _shards(level: Level) -> Listing | None:
    shards = [Path(e.path) for listed in level.values() for e in listed if realssa_sim.SHARD.fullmatch(e.name)]
    if not shards:
        return None
    _only([shard.parent.parent if shard.parent.name.lower() in SPLIT_NAMES else shard.parent for shard in shards])
    return realssa_sim.listing(shards)


def _split_folders(root: Path, level: Level) -> Listing | None:
    folders = [folder for folder in level if folder.name.lower() in SPLIT_NAMES and child(folder, "mix")]
    if not folders:
        return None
    _only([folder.parent for folder in folders])
    by_split = {SPLIT_NAMES[folder.name.lower()]: folder for folder in folders}
    for split, folder in by_split.items():
        _only([folder, *(each for each in folders if SPLIT_NAMES[each.name.lower()] == split)])
    name = folders[0].parent.name if root == folders[0] else root.name
    if child(folders[0], "target"):
        return realssa_sim.unpacked_listing(name, by_split)
    return two_mix.listing(name, by_split)


def _only(found: list[Path]) -> Path:
    first, *others = dict.fromkeys(found)
    if others:
        raise RealssaError(f"Both {first} and {others[0]} are data sets. Give one of them.")
    return first
