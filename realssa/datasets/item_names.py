"""Which file belongs to which item, when another system has named them in its own way."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from realssa.errors import RealssaError
from realssa.storage.listing import files_under
from realssa.terminal import console

AUDIO_SUFFIX = re.compile(
    r"\.(wave?|flac|og[ga]|opus|mp[34]|m4a|aac|aiff?|au|caf|sph|w64|wma|mkv|webm)$", re.IGNORECASE
)
_REFERENCE_WORDS = frozenset({"clean", "ref", "reference", "target", "gt", "mix", "mixture", "noisy"})

type Words = tuple[str, ...]


class Names:
    """Items' ids, found by any spelling that fits only one of them.

    Letter case and the kind of separator do not matter, nor an id's folders, nor a last word such as `_clean`.
    """

    def __init__(self, ids: Iterable[str]) -> None:
        self.ids = dict.fromkeys(ids)
        self._spellings: dict[Words, str | None] = {}
        for forms in (_short_forms, lambda each: [_words(each)]):  # an id's full spelling outranks others' short ones
            found: dict[Words, str | None] = {}
            for each in self.ids:
                for form in forms(each):
                    found[form] = each if found.get(form, each) == each else None
            self._spellings.update(found)

    def find(self, name: str) -> str | None:
        """The id that `name` spells, perhaps as the end of a path and with an audio suffix."""
        if name in self.ids:
            return name
        parts = re.split(r"[/\\]", AUDIO_SUFFIX.sub("", name.strip()))
        tails = ("/".join(parts[first:]) for first in range(len(parts)))
        found = (tail if tail in self.ids else self._spellings.get(_words(tail)) for tail in tails)
        return next(filter(None, found), None)

    def within(self, name: str) -> dict[tuple[Words, Words], str]:
        """The ids that `name` holds, by the words that come before and after each."""
        if name in self.ids:
            return {((), ()): name}
        words = _words(name)
        spans = ((first, last) for first in range(len(words)) for last in range(first + 1, len(words) + 1))
        return {(words[:a], words[b:]): each for a, b in spans if (each := self._spellings.get(words[a:b]))}


def audio_files(folder: Path, option: str) -> list[tuple[str, Path]]:
    """Every audio file in or under `folder`, sorted, with its relative path less the suffix."""
    if not folder.is_dir():
        raise RealssaError(f"{option} {folder} is not a folder.")
    files = [Path(name) for name in files_under(folder) if AUDIO_SUFFIX.search(name)]
    if not files:
        raise RealssaError(f"{option} {folder} holds no audio files (.wav, .flac, .mp3, ...).")
    return sorted((path.with_suffix("").as_posix(), folder.absolute() / path) for path in files)


def one_each(pairs: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    """The pairs as a mapping. Two files for one name are refused."""
    files: dict[str, Path] = {}
    for name, path in pairs:
        if files.setdefault(name, path) != path:
            raise RealssaError(f"Both {files[name]} and {path} are the item {name}. Move one of them away.")
    return files


def files_for(names: Names, folder: Path, option: str) -> dict[str, Path]:
    """Each item's file. Words may be added to the ids (`ID_enhanced.wav`), if they are the same throughout."""
    files = audio_files(folder, option)
    patterns: dict[tuple[Words, Words], list[tuple[str, Path]]] = collections.defaultdict(list)
    flat = not any("/" in each for each in names.ids)  # then a file's own name is enough, in whatever subfolder
    for name, path in files:
        for pattern, each in ((flat and names.within(path.stem)) or names.within(name)).items():
            patterns[pattern].append((each, path))
    if not patterns:
        raise RealssaError(
            f"No file in {option} {folder} is named after an item: found {files[0][1].name}, "
            f"expected a name like {next(iter(names.ids))}.wav."
        )
    pairs = max(patterns.values(), key=len)
    likely = {pattern: others for pattern, others in patterns.items() if 2 * len(others) >= len(pairs)}
    if ((), ()) in likely:
        pairs = likely[(), ()]
    elif rivals := {pair for others in likely.values() for pair in others} - set(pairs):
        raise RealssaError(
            f"{option} {folder} holds files of more than one kind, such as {pairs[0][1]} and {min(rivals)[1]}. "
            "Give each kind a folder of its own."
        )
    used = {path for _, path in pairs}
    if unused := [path for _, path in files if path not in used]:
        console.print(f"{option}: {len(unused)} of {len(files)} files belong to no item, such as {unused[0]}.")
    return one_each(pairs)


def _words(name: str) -> Words:
    return tuple(re.findall(r"[^\s_./\\]+", unicodedata.normalize("NFC", name).casefold().replace("-", "_")))


def _short_forms(name: str) -> Sequence[Words]:
    forms = [_words(name), _words(name.rpartition("/")[2])]
    return forms + [form[:-1] for form in forms if len(form) > 1 and form[-1] in _REFERENCE_WORDS]
