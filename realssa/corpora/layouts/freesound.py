"""FSD50K and ESC-50, two collections of labelled Freesound clips."""

import re
from collections.abc import Iterator

from realssa.corpora.corpus import Role
from realssa.corpora.layouts.base import Entry, Layout, Matches, read_lookup
from realssa.corpora.layouts.labels import label_fault
from realssa.corpora.split_names import SPLIT_NAMES
from realssa.corpora.tree import Tree

_FOLD_SPLITS = {"1": "train", "2": "train", "3": "train", "4": "val", "5": "test"}


def _fsd50k(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    truth: dict[str, dict[str, list[str]]] = {}
    for file, match in matches:
        part = match["part"]
        if part not in truth:
            table = tree.nearest(file, f"FSD50K.ground_truth/{part}.csv")
            columns = ("fname", "labels", "split") if part == "dev" else ("fname", "labels")
            truth[part] = read_lookup(table, *columns)
        if row := truth[part].get(match["name"]):
            split = SPLIT_NAMES.get(row[1].lower(), "") if part == "dev" else "test"
            label = row[0].partition(",")[0].replace("_", " ")
            yield Entry(match["key"], file, split=split, label=label, reason=label_fault(row[0], role))
        else:
            yield Entry(match["key"], reason=f"has no label in FSD50K.ground_truth/{part}.csv")


def _esc50(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    categories = None
    for file, match in matches:
        if categories is None:
            categories = read_lookup(tree.nearest(file, "meta/esc50.csv"), "filename", "category")
        label = match["label"] or categories.get(match["name"], [""])[0]
        yield Entry(match["name"], file, split=_FOLD_SPLITS[match["fold"]], group=match["source"], label=label)


FSD50K = Layout("fsd50k", re.compile(r"/(?P<key>FSD50K\.(?P<part>dev|eval)_audio/(?P<name>\d+)\.\w+)$"), _fsd50k)
ESC50 = Layout(
    "esc50",
    re.compile(r"/(?:audio|\d+ - (?P<label>[^/]+))/(?P<name>(?P<fold>[1-5])-(?P<source>\d+)-[A-Z](?:-\d+)?\.\w+)$"),
    _esc50,
)
