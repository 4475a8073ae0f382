"""Any folder of videos or sounds: `[train|val|test/]<speaker or label>/.../<clip>`."""

import re
from collections.abc import Iterator

from realssa.corpora.corpus import Role
from realssa.corpora.layouts.base import Entry, Layout, Matches
from realssa.corpora.split_names import SPLIT_NAMES
from realssa.corpora.tree import ARRAYS, SOUNDS, VIDEOS, Tree, without_suffix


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
    tops = {file.partition("/")[0].lower() for file in files}
    has_splits = len(tops) > 1 and tops <= SPLIT_NAMES.keys()
    for file in files:
        if entry := clip_entry(tree, file):
            folders = file.split("/")[:-1]
            split = SPLIT_NAMES[folders.pop(0).lower()] if has_splits else ""
            name = folders[0] if folders else ""
            yield entry._replace(speaker=name, label=name, split=split, group=without_suffix(file))


PLAIN = Layout("folder", re.compile("$"), _entries)
