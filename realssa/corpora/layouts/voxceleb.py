"""VoxCeleb2: `{dev,test}/{mp4,aac}/<speaker>/<video>/<clip>`."""

import re
from collections.abc import Iterator

from realssa.corpora.corpus import Role
from realssa.corpora.layouts.base import Entry, Layout, Matches
from realssa.corpora.tree import VIDEOS, Tree, without_suffix

_SPLITS = {"dev": "train", "test": "test"}


def _entries(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    for file, match in matches:
        is_video = file.lower().endswith(VIDEOS)
        if is_video or without_suffix(f"/{file}".replace("/aac/", "/mp4/"))[1:] + ".mp4" not in tree.files:
            split = _SPLITS.get(match["part"], "")
            yield Entry(match["key"], file, file if is_video else "", speaker=match["speaker"], split=split)


VOXCELEB2 = Layout(
    "voxceleb2",
    re.compile(r"(?:/(?P<part>dev|test)(?:/\w+)?)?/(?P<key>(?P<speaker>id\d{5})/[A-Za-z0-9_-]{11}/\d{5}\.\w+)$"),
    _entries,
)
