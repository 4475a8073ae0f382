"""Sharing corpora out between the splits, so that no speaker, clip or sound file crosses from one to another."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from realssa.corpora.corpus import VOICE_ROLES
from realssa.errors import RealssaError

SplitBy = Literal["speaker", "clip", "none"]
SHARES = {"train": 100_826 / 119_128, "val": 9_133 / 119_128, "test": 9_169 / 119_128}
"""The paper's shares of the mixtures."""


def split_counts(count: int) -> dict[str, int]:
    """`count` mixtures in the paper's shares. From three on, no split is empty."""
    held_out = {split: max(round(count * SHARES[split]), int(count >= 3)) for split in ("val", "test")}
    return {split: n for split, n in ({"train": count - sum(held_out.values())} | held_out).items() if n}


def partition(clips: Mapping[str, pa.Table], needs: Mapping[str, int]) -> dict[str, dict[str, pa.Table]]:
    """Split → role → clips. Each split has at least `needs[role]` of a role's groups.

    A group keeps its split across roles, where it has the same name or holds the same content. The seed plays no
    part, so sets made with different seeds hold out the same groups.
    """
    shares: dict[str, dict[str, pa.Table]] = {split: {} for split in SHARES}
    sizes = {role: pc.count_distinct(table["group"]).as_py() for role, table in clips.items()}
    for role in sorted(clips, key=lambda role: (sizes[role], -needs[role], role)):  # the scarcest chooses first
        table, need = clips[role], needs[role]
        fixed = {
            group: split
            for split, share in shares.items()
            for other, taken in share.items()
            for group in _in_common(table, taken, by_name=(role in VOICE_ROLES) == (other in VOICE_ROLES))
        }
        listed = table.group_by(["group", "split"]).aggregate([]).sort_by([("split", "descending")]).to_pydict()
        official = dict(zip(listed["group"], listed["split"], strict=True))
        held_out = zip(listed["group"], listed["split"], strict=True)
        official |= {group: split for group, split in held_out if split in ("val", "test")}
        groups = sorted(official, key=lambda group: hashlib.blake2b(group.encode(), digest_size=8).digest())
        members = _assign(groups, fixed, official, need) or _assign(groups, fixed, {}, need)
        if members is None:
            raise shortage(role, f"{need} in each of three splits, {3 * need} in all", len(groups))
        for split, chosen in members.items():
            shares[split][role] = table.filter(pc.is_in(table["group"], pa.array(chosen, table["group"].type)))
    return shares


def shortage(role: str, needed: str, found: int) -> RealssaError:
    ways_out = {
        "target": "Add speakers (one subfolder each), or use --split-by clip or --no-split",
        "speech": "Add speakers (one subfolder each), use --no-split, or lower near.count or far.count with --set",
    }
    things = (
        "speakers (clips, with --split-by clip)" if role == "target" else "speakers" if role in VOICE_ROLES else "files"
    )
    return RealssaError(
        f"The {role} corpus has too few usable {things}: the scenes need {needed}; found {found}. "
        f"{ways_out.get(role, 'Add files, or use --no-split')}."
    )


def _in_common(table: pa.Table, taken: pa.Table, by_name: bool) -> list[str]:
    shared = pc.is_in(table["digest"], taken["digest"].combine_chunks())
    if by_name:
        shared = pc.or_(shared, pc.is_in(table["group"], pc.unique(taken["group"])))
    return pc.unique(table["group"].filter(shared)).to_pylist()


def _assign(
    groups: Sequence[str], fixed: Mapping[str, str], official: Mapping[str, str], need: int
) -> dict[str, list[str]] | None:
    """Start from the official splits, and fill up test and val from the two ends of the remaining groups."""
    members: dict[str, list[str]] = {split: [] for split in SHARES}
    free: list[str] = []
    for group in groups:
        split = fixed.get(group) or official.get(group)
        (members[split] if group in fixed or split in ("val", "test") else free).append(group)  # type: ignore[index]
    missing = {split: max(0, need - len(chosen)) for split, chosen in members.items()}
    spare = len(free) - sum(missing.values())
    if spare < 0:
        return None
    for split in ("test", "val"):
        wanted = round(SHARES[split] * len(groups)) - len(members[split])
        extra = min(spare, max(0, wanted - missing[split])) if missing[split] else 0
        spare -= extra
        members[split] += free[: missing[split] + extra]
        free = free[missing[split] + extra :][::-1]
    members["train"] += free
    return members
