"""Any folder of videos or sounds: `[train|val|test/]<speaker or label>/.../<clip>`."""

import re
import unicodedata
from collections.abc import Iterator

from realssa.corpora.corpus import Role
from realssa.corpora.layouts.base import Entry, Layout, Matches
from realssa.corpora.split_names import SplitFolders
from realssa.corpora.tree import ARRAYS, SOUNDS, VIDEOS, Tree


def clip_entry(tree: Tree, file: str) -> Entry | None:
    """The clip that `file` heads, with the files of the same stem; None if it is only part of another's clip."""
    sound, video, array = (tree.beside(file, suffixes) for suffixes in (SOUNDS, VIDEOS, ARRAYS))
    transcript = tree.beside(file, (".align", ".txt"))
    if file.lower().endswith(VIDEOS):
        return Entry(file, sound or file, array or file, transcript)
    if file.lower().endswith(SOUNDS):
        return None if video or array else Entry(file, file, "", transcript)
    return (
        None if video else Entry(file, sound, file, transcript, reason="" if sound else "has no sound file beside it")
    )


def _entries(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    files = [file for file, _ in matches]
    splits, spellings = SplitFolders(files), dict[str, str]()
    for file in files:
        if entry := clip_entry(tree, file):
            _, folders = splits.locate(file)
            name = unicodedata.normalize("NFC", folders[0].strip()) if folders else ""
            name = spellings.setdefault(name.casefold(), name)  # Ann and ann are one person
            reason = "lies outside the folders of the splits" if splits.is_stray(file) else entry.reason
            yield entry._replace(speaker=name, label=name, reason=reason)


PLAIN = Layout("folder", re.compile("$"), _entries)
