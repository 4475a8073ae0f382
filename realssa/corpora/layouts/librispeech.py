"""LibriSpeech: `<subset>/<speaker>/<chapter>/<speaker>-<chapter>-<n>.flac`."""

import functools
import posixpath
import re
from collections.abc import Iterator

from realssa.corpora.corpus import Role
from realssa.corpora.layouts.base import Entry, Layout, Matches
from realssa.corpora.split_names import SPLIT_NAMES
from realssa.corpora.transcripts import plain
from realssa.corpora.tree import Tree
from realssa.storage.text import read_text


def _entries(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    @functools.lru_cache(maxsize=1)
    def texts(chapter_file: str) -> dict[str, str]:
        lines = read_text(tree.root / chapter_file).splitlines() if chapter_file in tree.files else []
        return {name: text for name, _, text in (plain(line).partition(" ") for line in lines)}

    for file, match in matches:
        chapter_file = posixpath.join(posixpath.dirname(file), f"{match['speaker']}-{match['chapter']}.trans.txt")
        text, split = texts(chapter_file).get(match["name"], ""), SPLIT_NAMES.get(match["subset"], "")
        yield Entry(match["key"], file, speaker=match["speaker"], split=split, text=text)


LIBRISPEECH = Layout(
    "librispeech",
    re.compile(
        r"(?:/(?P<subset>train|dev|test)-[^/]+)?"
        r"/(?P<key>(?P<speaker>\d+)/(?P<chapter>\d+)/(?P<name>(?P=speaker)-(?P=chapter)-\d+)\.\w+)$"
    ),
    _entries,
    redistributable=True,
)
