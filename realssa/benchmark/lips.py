"""Wrong or damaged lips, to measure how much a model depends on the right ones."""

import re
import zlib
from collections.abc import Callable

import numpy as np

from realssa.datasets import Dataset, Example
from realssa.errors import RealssaError
from realssa.media.mouths import BLANK
from realssa.training.crops import cut_frames
from realssa.units import FRAME_RATE, Mouth

Lips = Callable[[Example], Mouth | None]
"""The frames to show with an item's mixture, or None where this kind does not apply to it."""


def own(example: Example) -> Mouth:
    return example.mouth


def frozen(example: Example) -> Mouth:
    """The first frame throughout: the face, without its movement."""
    return np.repeat(example.mouth[:1], len(example.mouth), axis=0)


def blank(example: Example) -> Mouth:
    return np.full_like(example.mouth, BLANK)


def swapped(example: Example) -> Mouth | None:
    """The lips of the first near talker who has video."""
    mouth = next((mouth for mouth in example.near_mouths if mouth is not None), None)
    return None if mouth is None else cut_frames(mouth, 0, len(example.mouth))


def of_another_item(data: Dataset) -> Lips:
    """The lips of the next item that has another speaker or, in a set with only one, another clip."""
    table = data.table
    place = {name: index for index, name in enumerate(table["id"])}
    told_apart_by = [
        key for key in ("target_speaker", "target_clip", "id") if key in table and table[key].nunique() > 1
    ]
    if not told_apart_by:
        return lambda example: None
    labels = table[told_apart_by[0]].factorize()[0]
    twice = np.tile(labels, 2)
    changes = np.flatnonzero(np.diff(twice)) + 1

    def lips(example: Example) -> Mouth | None:
        other = data[int(changes[np.searchsorted(changes, place[example.id], "right")]) % len(data)]
        return other.mouth.take(np.arange(len(example.mouth)), axis=0, mode="wrap")

    return lips


def ablations(data: Dataset, typed: str = "all") -> dict[str, Lips]:
    """Those that `--ablations` names. They are measured in SI-SNRi, so real recordings have none."""
    kinds: dict[str, Lips] = {"frozen": frozen, "blank": blank, "swapped": swapped, "other": of_another_item(data)}
    asked = set(re.findall(r"[^,;\s]+", typed.lower()))
    if not asked or not (asked <= kinds.keys() or asked in ({"all"}, {"none"})):
        raise RealssaError(f"--ablations {typed!r}: list some of {', '.join(kinds)}, or give all or none.")
    return {kind: shown for kind, shown in kinds.items() if data.has_reference and asked & {kind, "all"}}


def occluded(example: Example, share: float) -> Mouth:
    """One span of `share` of the frames is blank. It depends on the item alone, and holds every smaller share's."""
    mouth = example.mouth.copy()
    centre = np.random.default_rng(zlib.crc32(example.id.encode())).uniform(0, len(mouth))
    nearest_first = np.argsort(np.abs(np.arange(len(mouth)) - centre))
    mouth[nearest_first[: round(share * len(mouth))]] = BLANK
    return mouth


def delayed(example: Example, offset_ms: float) -> Mouth:
    """The video comes `offset_ms` after its sound (before it, if negative), with the end frames held."""
    return cut_frames(example.mouth, -round(offset_ms * FRAME_RATE / 1000), len(example.mouth))
