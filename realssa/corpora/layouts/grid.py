"""GRID: `s<N>/<code>.mpg`, where the six characters of the code spell the sentence."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from realssa.corpora.corpus import Role
from realssa.corpora.layouts.base import Entry, Layout, Matches
from realssa.corpora.layouts.plain import clip_entry
from realssa.corpora.tree import Tree, without_suffix

_WORDS = (
    {word[0]: word for word in ("bin", "lay", "place", "set")},
    {word[0]: word for word in ("blue", "green", "red", "white")},
    {word[0]: word for word in ("at", "by", "in", "with")},
    {letter: letter for letter in "abcdefghijklmnopqrstuvxyz"},
    dict(zip("z123456789", "zero one two three four five six seven eight nine".split(), strict=True)),  # noqa: SIM905
    {word[0]: word for word in ("again", "now", "please", "soon")},
)
_CODE = "".join(f"[{''.join(words)}]" for words in _WORDS)
_SPEAKER = re.compile(r"\bs\d+")
_SWAPPED = {5: 6, 14: 15, 18: 19, 22: 23, 26: 27, 28: 29, 32: 33}
_MISNUMBERED = _SWAPPED | {other: one for one, other in _SWAPPED.items()} | {10: 13, 11: 10, 12: 11, 13: 12, 20: 21}
"""Speaker → the number on that speaker's folder of alignments in the Zenodo release."""


def _entries(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    alignments: dict[str, dict[str, str]] = defaultdict(dict)
    for file in tree.having((".align",)):
        folder, name = posixpath.split(file)
        alignments[without_suffix(name).lower()][folder] = file
    clips = defaultdict(list)
    for file, match in matches:
        if entry := clip_entry(tree, file):
            clips[match["speaker"].lower()].append((match["code"].lower(), entry))
    for speaker, own in clips.items():
        folder = _alignment_folder(speaker, [alignments[code] for code, _ in own])
        for code, entry in own:
            yield entry._replace(
                key=f"{speaker}/{posixpath.basename(entry.key)}",
                speaker=speaker,
                text=" ".join(words[letter] for words, letter in zip(_WORDS, code, strict=True)),
                transcript=entry.transcript or alignments[code].get(folder, ""),
            )


def _alignment_folder(speaker: str, places: list[dict[str, str]]) -> str:
    """Of the folders with the speaker's right or wrong number, the one that has most of the speaker's sentences."""
    names = {speaker, f"s{_MISNUMBERED.get(int(speaker[1:]))}"}
    votes = Counter(folder for folders in places for folder in folders if set(_SPEAKER.findall(folder)) <= names)
    best = max(votes, key=lambda folder: (votes[folder], speaker in folder.split("/")), default="")
    return best if votes[best] > len(places) / 2 else "/"


GRID = Layout(
    "grid",
    re.compile(rf"/(?P<speaker>s\d+)(?:_processed)?/(?:video/)?(?:mpg_\d+/)?(?P<code>{_CODE})\.\w+$", re.IGNORECASE),
    _entries,
    redistributable=True,
    ignored=re.compile("/audio_25k/"),  # trimmed, so not in step with the video
)
