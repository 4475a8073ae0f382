"""WHAM! noise: the 16 kHz set in `{tr,cv,tt}/`, and the 48 kHz set in `audio/`."""

import functools
import re
from collections.abc import Iterator

from realssa.corpora.corpus import Role
from realssa.corpora.layouts.base import Entry, Layout, Matches, read_lookup
from realssa.corpora.split_names import SPLIT_NAMES
from realssa.corpora.tree import Tree

_HIGH_RES_TABLE = "high_res_metadata.csv"


def _cut(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    recordings: dict[str, dict[str, list[str]]] = {}
    for file, match in matches:
        part = match["part"]
        if part not in recordings:
            table = tree.nearest(file, f"metadata/noise_meta_{part}.csv")
            recordings[part] = read_lookup(table, "utterance_id", "File ID")
        recording = recordings[part].get(match["name"])
        group = f"{part}/{recording[0]}" if recording else ""
        yield Entry(match["key"], file, split=SPLIT_NAMES[part], group=group)


def _high_res(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    @functools.cache
    def rows(folder: str) -> dict[str, list[str]]:
        return read_lookup(tree.nearest(f"{folder}/clip", _HIGH_RES_TABLE), "Filename", "WHAM! Split", "Location ID")

    for file, match in matches:
        split, place = rows(file.rpartition("/")[0] or ".").get(match["name"], ("", ""))
        group = place and f"location {place}"
        yield Entry(match["key"], file, split=SPLIT_NAMES.get(split.lower(), ""), group=group)


WHAM = Layout(
    "wham",
    re.compile(r"/(?P<key>(?P<part>tr|cv|tt)/(?P<name>\w{8}_[-\d.e]+_\w{8}_[-\d.e]+\.(?i:wav)))$"),
    _cut,
    ignored=re.compile(r"sp(08|12)\.wav$"),  # LibriMix's speed-changed copies
)
WHAM_HIGH_RES = Layout("wham48k", re.compile(r"/(?P<key>audio/(?P<name>[^/]+))$"), _high_res, landmark=_HIGH_RES_TABLE)
