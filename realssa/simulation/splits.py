"""Sharing corpora out between the splits, so that no speaker, clip or sound file crosses from one to another.

The partition depends on the corpora alone, so any two sets from the same corpora can serve as each other's test.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, get_args

import pyarrow as pa
import pyarrow.compute as pc

from realssa.corpora.corpus import VOICE_ROLES
from realssa.errors import RealssaError
from realssa.terminal import counted

SplitBy = Literal["speaker", "clip", "none"]
Split = Literal["train", "val", "test", "unseen"]
SPLITS: tuple[Split, ...] = get_args(Split)
UNSEEN = "unseen"
"""A second test set, of speakers that no other split has. Only a protocol's lists of clips make one."""
SHARES = {"train": 100_826 / 119_128, "val": 9_133 / 119_128, "test": 9_169 / 119_128}
"""The paper's shares of the mixtures."""

_MOST_TALKERS = 20
"""In one mixture of the built-in scenes."""
_MOST_FACES = 6
"""In one mixture of the built-in scenes, when the near talkers come from the target corpus."""
_FEWEST_TEST_CLIPS, _FEWEST_TEST_SPEAKERS = 10, 3
_RANKS = {"": 0, "train": 0, "val": 1, "test": 2}


def split_counts(count: int, shares: Mapping[str, float] = SHARES) -> dict[str, int]:
    """`count` mixtures in these shares, by default the paper's. A small split gets one if there is one for each."""
    counts = {split: max(round(count * share), int(count >= len(shares))) for split, share in shares.items()}
    counts[max(shares, key=shares.__getitem__)] += count - sum(counts.values())
    return {split: n for split, n in counts.items() if n > 0}


def sources_split(split: str) -> str:
    """The split whose share of the corpora `split` draws on, for all but the targets' corpus."""
    return "test" if split == UNSEEN else split


def share_out(clips: Mapping[str, pa.Table], split_by: SplitBy) -> dict[str, dict[str, pa.Table]]:
    """Split → role → clips, from each role's whole index.

    The targets go first, then the other voices, then the sounds from the smallest corpus up. A group keeps the split
    that it got in an earlier role, where it has the same name or holds the same content. If it cannot do so without a
    leak, the later role does without it.
    """
    if split_by == "none":
        return {"test": dict(clips)}
    return _completed({split: {} for split in SHARES}, clips, split_by)


def share_out_around(targets: Mapping[str, pa.Table], clips: Mapping[str, pa.Table]) -> dict[str, dict[str, pa.Table]]:
    """As `share_out`, where each split's `targets` are given."""
    shares: dict[str, dict[str, pa.Table]] = {split: {} for split in SHARES}
    for split, table in targets.items():
        share = shares[sources_split(split)]
        share["target"] = pa.concat_tables([*share.values(), table])
    shares = _completed(shares, {role: table for role, table in clips.items() if role != "target"}, "speaker")
    return {split: shares[sources_split(split)] | {"target": table} for split, table in targets.items()}


def _completed(
    shares: dict[str, dict[str, pa.Table]], clips: Mapping[str, pa.Table], split_by: SplitBy
) -> dict[str, dict[str, pa.Table]]:
    """`shares`, with the roles of `clips` added."""
    sounds = sorted(set(clips) - set(VOICE_ROLES), key=lambda role: (len(clips[role]), role))
    for role in [*(role for role in VOICE_ROLES if role in clips), *sounds]:
        table = clips[role]
        by_clip = split_by == "clip" and role in VOICE_ROLES and table["digest"].equals(clips["target"]["digest"])
        if by_clip:
            table = table.set_column(table.column_names.index("group"), "group", table["key"])
        official, earlier = _official_splits(table), _earlier_splits(role, table, shares)
        members = _assign(official, earlier, _least(role, len(official), by_clip), keeps_official=role == "target")
        if not members["train"] and len(official) >= len(SHARES) and not earlier:
            raise RealssaError(
                f"The {role} corpus has only official test and validation data, which is never trained on. "
                "Add its training part, or use --no-split to make a test set. If each speaker has both training "
                "and test clips, use --split-by clip."
            )
        if not all(members.values()):
            raise shortage(role, "at least 1 in each of three splits", sum(map(len, members.values())))
        for split, groups in members.items():
            shares[split][role] = table.filter(pc.is_in(table["group"], pa.array(groups, table["group"].type)))
    return shares


def narrow_test_note(mixtures: int, clips: int, speakers: int) -> str | None:
    """What a reader must know of a test split with so few distinct target clips or speakers, if anything."""
    enough_clips = clips >= max(2, min(mixtures / 2, _FEWEST_TEST_CLIPS))
    if not mixtures or (enough_clips and speakers >= min(mixtures / 2, _FEWEST_TEST_SPEAKERS)):
        return None
    swapping = " With one clip, swapped lips are the same lips." if clips == 1 else ""
    return (
        f"The test split has only {counted(clips, 'target clip')} of {counted(speakers, 'speaker')} in "
        f"{counted(mixtures, 'mixture')}, so its scores say little about other speech.{swapping} "
        "Add target speakers or mixtures."
    )


def shortage(role: str, needed: str, found: int) -> RealssaError:
    """The refusal of a corpus that is too small. `needed` says how many groups, and where."""
    ways_out = {
        "target": "Add speakers (one subfolder each), or use --split-by clip or --no-split",
        "speech": "Add speakers (one subfolder each), use --no-split, or lower near.count or far.count with --set",
    }
    things = {"target": "speakers (clips, with --split-by clip)", "speech": "speakers"}.get(role, "files")
    return RealssaError(
        f"The {role} corpus has too few usable {things}: the scenes need {needed}; found {found}. "
        f"{ways_out.get(role, 'Add files, or use --no-split')}."
    )


def _in_common(table: pa.Table, taken: pa.Table, by_name: bool) -> list[str]:
    shared = pc.is_in(table["digest"], taken["digest"].combine_chunks())
    if by_name:
        shared = pc.or_(shared, pc.is_in(table["group"], pc.unique(taken["group"])))
    return pc.unique(table["group"].filter(shared)).to_pylist()


def _least(role: str, groups: int, by_clip: bool) -> int:
    """The groups that each split gets first: what the largest built-in scene needs, or else a third of them."""
    third = max(1, groups // len(SHARES))
    if role not in VOICE_ROLES:
        return 1
    if role == "target" and (by_clip or third < _MOST_TALKERS):  # a larger one may also supply all the talkers
        return min(third, _MOST_FACES)
    return min(third, _MOST_TALKERS)


def _official_splits(table: pa.Table) -> dict[str, str]:
    """Each group's own split, or "". One that has clips in several takes the most held-out of them."""
    pairs = table.group_by(["group", "split"]).aggregate([]).to_pydict()
    return dict(sorted(zip(pairs["group"], pairs["split"], strict=True), key=lambda pair: _RANKS[pair[1]]))


def _earlier_splits(role: str, table: pa.Table, shares: Mapping[str, Mapping[str, pa.Table]]) -> dict[str, set[str]]:
    """The splits in which each group already occurs, in other roles."""
    splits = defaultdict(set)
    for split, share in shares.items():
        for other, taken in share.items():
            for group in _in_common(table, taken, by_name=(role in VOICE_ROLES) == (other in VOICE_ROLES)):
                splits[group].add(split)
    return splits


def _assign(
    official: Mapping[str, str], earlier: Mapping[str, set[str]], least: int, keeps_official: bool
) -> dict[str, list[str]]:
    """Each split's groups. Those that are free lie on a line: test takes from one end, and val from the other.

    With `keeps_official`, the corpus's own test and validation splits change only so that no split is empty.
    """
    members: dict[str, list[str]] = {split: [] for split in SHARES}
    free: list[str] = []
    for group in sorted(official, key=_place):
        held_out = official[group] in ("val", "test")
        if group not in earlier:
            (members[official[group]] if held_out else free).append(group)
        elif len(earlier[group]) == 1 and not (held_out and "train" in earlier[group]):
            members[min(earlier[group])].append(group)
    named = set(official.values())
    missing = {split: max(0, least - len(groups)) for split, groups in members.items()}
    if keeps_official:
        missing |= {split: 0 for split in ("val", "test") if split in named}
    for split, other in (("test", "val"), ("val", "test")):
        ends = (_place(group) if split == "test" else 1 - _place(group) for group in free)
        share = 0 if split in named else sum(distance < SHARES[split] for distance in ends)
        spare = len(free) - missing["train"]
        count = max(0, min(missing[split], spare), min(share, spare - missing[other]))
        members[split] += free[:count]
        missing[split] = max(0, missing[split] - count)
        free = free[count:][::-1]
    members["train"] += free
    for split, other in (("test", "val"), ("val", "test")):  # held-out data that one split can spare serves the other
        if members[split] and keeps_official:
            continue
        movable = [group for group in members[other] if group not in earlier]
        moved = movable[: max(0, min(missing[split], len(members[other]) - least))]
        members[split] += moved
        members[other] = [group for group in members[other] if group not in moved]
    return members


def _place(group: str) -> float:
    """From 0 to 1, by the name alone, so that a corpus can grow without its groups changing sides."""
    return int.from_bytes(hashlib.blake2b(group.encode(), digest_size=8).digest()) / 2**64
