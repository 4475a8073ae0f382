"""Checking a data set's stored audio against its manifest, and its splits for leaks."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from realssa.acoustics.loudness import Meter
from realssa.corpora.corpus import VOICE_ROLES
from realssa.datasets import manifest
from realssa.datasets.card import MANIFEST, Card
from realssa.datasets.examples import Home, StoredExample
from realssa.datasets.shards import FULL_SCALE
from realssa.datasets.writing import STORED
from realssa.errors import RealssaError
from realssa.simulation.recipe import Recipe
from realssa.units import SAMPLES_PER_FRAME, Audio, first_microphone
from realssa.workers import parallel_map

_TOLERANCE_DB = 0.1
_GATE_SLACK_DB = 0.05
"""Rounding to 16 bits can move a block across a gate of BS.1770, and the loudness by a step: once in 10,000 items."""


class Findings(NamedTuple):
    count: int  # type: ignore[assignment]
    problems: list[str]
    unchecked: str | None
    """Why stems that are not stored could not be checked, if so."""


def verify(folder: Path) -> Findings:
    """Every item is decoded and measured. Where the corpora are at hand, stems that are not stored are rendered."""
    home = Home(folder.absolute())
    if damaged := home.card.damaged_files(folder):
        return Findings(0, [f"{name} is missing or has the wrong size" for name in damaged], None)
    unchecked = None
    if home.card.stems != "all":
        try:
            _ = home.corpora.stores
        except RealssaError as error:
            unchecked = str(error)
    shards = [(home, rows, unchecked is None) for rows in home.rows.shards()]
    problems, hashes, homes = [], [], defaultdict(set)
    for found, group_hashes, uses in parallel_map(_check_shard, shards, "Verifying", len(shards)):
        problems += found
        hashes += group_hashes
        for what, split in uses:
            homes[what].add(split)
    if manifest.fingerprint(hashes) != home.card.fingerprint:
        problems.append(f"the recipes in {MANIFEST} do not have the card's fingerprint")
    for (kind, name), splits in sorted(homes.items()):
        if len(splits) > 1:
            problems.append(f"leak: the {kind} {name} is in {' and '.join(sorted(splits))}")
    return Findings(len(hashes), problems, unchecked)


def _check_shard(home: Home, rows: range, whole: bool) -> tuple[list[str], list[str], set[tuple[Any, str]]]:
    problems, hashes, uses = [], [], set[tuple[Any, str]]()
    (flat,) = home.rows.parts(rows, manifest.FLAT)
    for number, row in zip(rows, flat.to_pylist(), strict=True):
        recipe = (example := StoredExample(home, number)).recipe
        hashes.append(manifest.recipe_hash(recipe))
        uses.update((what, recipe.split) for what in _held_apart(recipe, home.card))
        try:
            found = [*_check_recipe(recipe, row, home.card), *_check_audio(example, row, home.card, whole)]
        except RealssaError as error:
            found = [str(error)]
        problems += [f"{row['id']}: {problem}" for problem in found]
    return problems, hashes, uses


def _held_apart(recipe: Recipe, card: Card) -> Iterator[tuple[str, str]]:
    """What may be in one split only. Split by clip, the target corpus's speakers are shared by design."""
    shared = card.corpora["target"].digest if card.split_by == "clip" else None
    for role, clip in recipe.clips():
        yield "file", f"with digest {clip.digest}"
        if role in VOICE_ROLES:
            yield "clip", f"{clip.key} of {clip.speaker}"
            if card.corpora[role].digest != shared:
                yield "speaker", clip.speaker


def _check_recipe(recipe: Recipe, row: dict[str, Any], card: Card) -> Iterator[str]:
    for name, (_, get) in manifest.DECIDED.items():
        if row[name] != (list(value) if isinstance(value := get(recipe), tuple) else value):
            yield f"the column {name} differs from the recipe"
    by_clip = card.split_by == "clip"
    talkers = [
        s.clip.key if by_clip and s.role == "target" else s.speaker for s in (recipe.target, *recipe.near, *recipe.far)
    ]
    if len(set(talkers)) < len(talkers):
        yield "somebody talks twice"


def _check_audio(example: StoredExample, row: dict[str, Any], card: Card, whole: bool) -> Iterator[str]:
    recipe = example.recipe
    if len(example.mouth) * SAMPLES_PER_FRAME != recipe.samples:
        yield "the mouth frames and the audio differ in length"
    _ = example.near_mouths  # reading checks them
    stems = {name: getattr(example, name) for name in STORED["all" if whole else card.stems]}
    for name, stem in stems.items():
        if stem.shape[-1] != recipe.samples:
            yield f"{name} has {stem.shape[-1]} samples, not {recipe.samples}"
            return
        if stem.size and np.abs(stem).max() > 10 ** (-1 / 20):
            yield f"{name} peaks above -1 dBFS"
    if whole:
        parts = [*stems["near"], *(stem for name, stem in stems.items() if name not in ("mixture", "near"))]
        if np.abs(sum(parts) - stems["mixture"]).max() * FULL_SCALE > len(parts) / 2 + 2:
            yield "the stems do not sum to the mixture"
    if stems and (whole or recipe.reference == "reverberant"):
        yield from _check_levels(stems, row, recipe)


def _check_levels(stems: dict[str, Audio], row: dict[str, Any], recipe: Recipe) -> Iterator[str]:
    def lufs(stem: Audio) -> np.ndarray:
        meter = Meter(first_microphone(stem))
        return np.array([meter.lufs(gates_db=shift) for shift in (-_GATE_SLACK_DB, 0, _GATE_SLACK_DB)])

    target = lufs(stems["target"] + stems.get("reverberation", 0))
    levelled = [("a near talker", stem, sir) for stem, sir in zip(stems["near"], row["near_sir_db"], strict=False)]
    if recipe.noise and "noise" in stems:
        levelled.append(("the noise", stems["noise"], row["noise_sir_db"]))
    for name, stem, sir_db in levelled:
        with np.errstate(invalid="ignore"):  # both may be silent
            least, measured, most = target - lufs(stem)[::-1]
        if not least - _TOLERANCE_DB <= sir_db <= most + _TOLERANCE_DB:
            yield f"the SIR of {name} is {measured:.2f} dB, but the manifest says {sir_db:.2f} dB"
