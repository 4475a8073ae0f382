"""The lips that a model is shown: the target's, or wrong ones, to measure how much it depends on the right ones."""

import re
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from realssa.benchmark.results import ABLATIONS
from realssa.datasets import Dataset, Example
from realssa.errors import RealssaError
from realssa.media.degradation import VideoFaults, degrade
from realssa.media.mouths import BLANK
from realssa.units import Mouth


class Shown(NamedTuple):
    """The frames `mouth[order]`. `key` is equal for equal `mouth`s that are likely to come again."""

    mouth: Mouth
    order: NDArray[np.intp]
    key: str | None = None

    @property
    def frames(self) -> Mouth:
        """frames × 96 × 96."""
        return self.mouth[self.order]


Lips = Callable[[Example], Shown | None]
"""What to show with an item's mixture, or None where this kind does not apply to the item."""


def own(example: Example) -> Shown:
    """The target's lips."""
    return Shown(example.mouth, np.arange(len(example.mouth)), example.mouth_key)


def frozen(example: Example) -> Shown:
    """The first frame throughout: the face, without its movement."""
    return Shown(example.mouth[:1], np.zeros(len(example.mouth), np.intp))


def blank(example: Example) -> Shown:
    """Grey frames."""
    return Shown(BLANK, np.zeros(len(example.mouth), np.intp))


def swapped(example: Example) -> Shown | None:
    """The lips of the first near talker who has video."""
    mouth = next((mouth for mouth in example.near_mouths if mouth is not None), None)
    return None if mouth is None else Shown(mouth, np.arange(len(example.mouth)).clip(max=len(mouth) - 1))


def of_another_item(data: Dataset) -> Lips | None:
    """The lips of the next item that has another speaker or, with one speaker, another clip. None if there is none."""
    targets = data.target_clips()
    labels = pd.factorize(pd.Series([target.speaker for target in targets]))[0]
    if not labels.any():
        labels = pd.factorize(pd.Series([target.content or target.name for target in targets]))[0]
    if not labels.any():
        return None
    place = {name: index for index, name in enumerate(data.table["id"])}
    changes = np.flatnonzero(np.diff(np.tile(labels, 2))) + 1

    def lips(example: Example) -> Shown:
        other = data[int(changes[np.searchsorted(changes, place[example.id], "right")]) % len(data)]
        return Shown(other.mouth, np.arange(len(example.mouth)) % len(other.mouth), other.mouth_key)

    return lips


def degraded(example: Example, faults: VideoFaults) -> Shown:
    """The target's lips as bad video. Where the faults fall depends on the item alone."""
    return Shown(degrade(example.mouth, faults, zlib.crc32(example.id.encode())), np.arange(len(example.mouth)))


def parse_ablations(typed: str | None) -> list[str]:
    """The kinds that `--ablations` names; by default all.

    >>> parse_ablations("other, Blank"), parse_ablations("none")
    (['blank', 'other'], [])
    """
    asked = set(re.findall(r"[^,;\s]+", "all" if typed is None else typed.lower()))
    if not asked or not (asked <= ABLATIONS.keys() or asked in ({"all"}, {"none"})):
        raise RealssaError(f"--ablations {typed!r}: list some of {', '.join(ABLATIONS)}, or give all or none.")
    return [kind for kind in ABLATIONS if asked & {kind, "all"}]


def ablations(data: Dataset, kinds: list[str]) -> dict[str, Lips]:
    """Those of `kinds` that can be measured on `data`. They are in SI-SNRi, so real recordings have none."""
    if not (kinds and data.has_reference):
        return {}
    possible = {"frozen": frozen, "blank": blank, "swapped": swapped, "other": of_another_item(data)}
    return {kind: lips for kind in kinds if (lips := possible[kind])}
