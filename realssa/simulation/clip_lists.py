"""Splits whose target clips a protocol lists, in place of a partition by speaker."""

import fnmatch
import itertools
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated

import pyarrow as pa
from pydantic import Field

from realssa.corpora.tree import without_suffix
from realssa.errors import RealssaError
from realssa.simulation.splits import UNSEEN
from realssa.storage.settings import Strict
from realssa.terminal import counted

_NAMED = 5


class ListedSplit(Strict):
    """A table `[splits.NAME]` of a protocol. Its targets, and near talkers from their corpus, are of these clips."""

    mixtures: Annotated[int, Field(ge=1)]
    clips: Annotated[tuple[str, ...], Field(min_length=1)]
    """Keys without their file suffix, or shell patterns of them. `train` gives up those that another split lists."""
    clip_count: Annotated[int, Field(ge=1)] | None = None
    """How many clips that makes. It shows up a corpus that holds only some of a pattern's clips."""


class ClipLists:
    """What a protocol's `splits` choose among the `keys` of a target corpus."""

    def __init__(self, splits: Mapping[str, ListedSplit], keys: Iterable[str]) -> None:
        self._splits, names = splits, set(map(without_suffix, keys))
        entries = {entry for listed in splits.values() for entry in listed.clips}
        self._found = {entry: [entry] if entry in names else _matching(entry, names) for entry in entries}
        self._names = {
            split: {name for entry in listed.clips for name in self._found[entry]} for split, listed in splits.items()
        }
        if "train" in splits:
            self._names["train"].difference_update(*(self._names[split] for split in splits if split != "train"))
        self._all = set[str]().union(*self._names.values())

    def __contains__(self, key: str) -> bool:
        return without_suffix(key) in self._all

    def __len__(self) -> int:
        return len(self._all)

    def mismatch(self) -> str | None:
        """How the corpus differs from the one that the lists are of, if it does."""
        if missing := sorted(entry for entry, names in self._found.items() if not names):
            more = f" and {len(missing) - _NAMED:,} more" if len(missing) > _NAMED else ""
            return f"lacks {', '.join(missing[:_NAMED])}{more}"
        for split, listed in self._splits.items():
            if listed.clip_count not in (None, found := len(self._names[split])):
                return f"has {counted(found, 'clip')} for the {split} split, whose clip_count is {listed.clip_count:,}"
        return None

    def share_out(self, clips: pa.Table) -> dict[str, pa.Table]:
        """Split → its rows of the corpus's index. Refuses lists that would leak."""
        names = [without_suffix(key) for key in clips["key"].to_pylist()]
        shares = {split: clips.filter([name in own for name in names]) for split, own in self._names.items()}
        for one, other in itertools.combinations(shares, 2):
            lists = f"The protocol's splits.{one} and splits.{other}"
            if both := self._names[one] & self._names[other]:
                raise RealssaError(f"{lists} both list {min(both)}. Take it out of one.")
            if UNSEEN in (one, other) and (both := _people(shares[one]) & _people(shares[other])):
                raise RealssaError(f"{lists} both have the speaker {min(both)}. Give {UNSEEN} speakers of its own.")
        return shares


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    is_pattern = any(sign in pattern for sign in "*?[")
    return [name for name in names if fnmatch.fnmatchcase(name, pattern)] if is_pattern else []


def _people(clips: pa.Table) -> set[str]:
    return set(clips["group"].to_pylist())
