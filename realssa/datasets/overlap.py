"""Which targets of one data set, or split, were also targets in another."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from realssa.datasets.base import Dataset, TargetClip

_DIGEST = np.dtype("<i8")


@dataclasses.dataclass(frozen=True, eq=False)
class Digests:
    """Sorted 64-bit digests of clips and of speakers. They hold no names, so a checkpoint can carry them."""

    clips: NDArray[np.int64]
    speakers: NDArray[np.int64]

    def __or__(self, other: Digests) -> Digests:
        return Digests(np.union1d(self.clips, other.clips), np.union1d(self.speakers, other.speakers))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Digests) and self.to_text() == other.to_text()

    def to_text(self) -> str:
        """For JSON or a checkpoint's metadata: 11 characters a digest."""
        return " ".join(base64.b64encode(each.astype(_DIGEST).data).decode() for each in (self.clips, self.speakers))

    @classmethod
    def from_text(cls, text: str) -> Digests:
        """The inverse of `to_text`. Raises `ValueError` for other text."""
        clips, speakers = (np.frombuffer(base64.b64decode(each, validate=True), _DIGEST) for each in text.split(" "))
        return cls(clips, speakers)


class SeenItems(NamedTuple):
    """For each item, whether its target's clip was seen, and whether its target's speaker was."""

    clips: NDArray[np.bool_]
    speakers: NDArray[np.bool_]


def trained_on(dataset: Dataset) -> Digests:
    """All that training on `dataset` can have as a target, from its stored mixtures or from fresh ones."""
    return _digests([*dataset.target_clips(), *itertools.chain(*dataset.near_target_clips())])


def seen_items(dataset: Dataset, digests: Digests) -> SeenItems:
    """Compare each item's target with what was trained on.

    A clip is known by its content or by its name in its corpus. A speaker is known by name, or by any such clip.

    >>> import realssa
    >>> train, test = (realssa.load("realssa-data", split) for split in ("train", "test"))
    >>> [float(seen_items(each, trained_on(train)).clips.mean()) for each in (train, test)]
    [1.0, 0.0]
    """
    return _seen(dataset.target_clips(), digests)


def overlap_between_splits(dataset: Dataset) -> list[str]:
    """A sentence for each split whose targets' clips or speakers occur in an earlier split of the whole set."""
    targets: dict[str, list[TargetClip]] = {}
    for split, target in zip(dataset.table["split"], dataset.target_clips(), strict=True):
        targets.setdefault(split, []).append(target)
    sentences = []
    for earlier, later in itertools.combinations(targets, 2):
        seen = _seen(targets[later], _digests(targets[earlier]))
        if seen.speakers.any():
            sentences.append(
                f"Of the {len(seen.clips):,} {later} items, {seen.clips.sum():,} have a target clip and "
                f"{seen.speakers.sum():,} a target speaker that also occurs in {earlier}."
            )
    return sentences


def _digests(targets: Iterable[TargetClip]) -> Digests:
    distinct = set(targets)
    clips, speakers = ({d for target in distinct for d in of(target)} for of in (_clip_digests, _speaker_digests))
    return Digests(np.array(sorted(clips), np.int64), np.array(sorted(speakers), np.int64))


def _seen(targets: list[TargetClip], digests: Digests) -> SeenItems:
    clips, speakers = set(digests.clips.tolist()), set(digests.speakers.tolist())
    seen_clips = {target for target in set(targets) if not clips.isdisjoint(_clip_digests(target))}
    speakers.update(digest for target in seen_clips for digest in _speaker_digests(target))
    return SeenItems(
        np.array([target in seen_clips for target in targets], bool),
        np.array(
            [target in seen_clips or not speakers.isdisjoint(_speaker_digests(target)) for target in targets], bool
        ),
    )


def _clip_digests(target: TargetClip) -> Iterator[int]:
    if target.name:
        yield _digest(target.corpus, target.name)
    if target.content:
        yield _digest(target.content)


def _speaker_digests(target: TargetClip) -> Iterator[int]:
    if target.speaker:
        yield _digest(target.corpus, target.speaker)


def _digest(*names: str) -> int:
    """Checkpoints carry these, so this must never change."""
    return int.from_bytes(hashlib.blake2b("\0".join(names).encode(), digest_size=8).digest(), "little", signed=True)
