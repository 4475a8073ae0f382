"""Checking a data set's audio and mouths against its manifest and its corpora, and its splits for leaks."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from realssa.acoustics.images import PULSE_REACH
from realssa.acoustics.loudness import Meter
from realssa.corpora import Clip
from realssa.corpora.corpus import VOICE_ROLES
from realssa.datasets import manifest
from realssa.datasets.card import MANIFEST, Card
from realssa.datasets.examples import Home, StoredExample
from realssa.datasets.mouths import BLOCK_FRAMES, blocks_of
from realssa.datasets.shards import FULL_SCALE
from realssa.datasets.writing import STORED
from realssa.errors import RealssaError
from realssa.simulation import faces
from realssa.simulation.recipe import Recipe
from realssa.simulation.renderer import measured_span
from realssa.simulation.splits import UNSEEN, sources_split
from realssa.units import SAMPLE_RATE, SOUND_M_PER_S, Audio, first_microphone
from realssa.workers import parallel_map

_TOLERANCE_DB = 0.1
_GATE_SLACK_DB = 0.05
"""Rounding to 16 bits can move a block across a gate of BS.1770, and the loudness by a step: once in 10,000 items."""
_GREY_TOLERANCE = 2
"""The mean difference that another version of a video decoder may cause in a clip's mouths."""
_CLIPS_A_TASK = 50


class SetFindings(NamedTuple):
    """How many items were checked, and what is wrong."""

    count: int  # type: ignore[assignment]
    problems: list[str]
    unchecked: str | None
    """Why the mouths, and the stems that are not stored, could not be compared with the corpora, if so."""


class _ShardFindings(NamedTuple):
    problems: list[str]
    hashes: list[str]
    uses: set[tuple[tuple[str, str], str]]
    """What must not cross a split, and the split that uses it."""
    filmed: set[tuple[str, Clip]]


def verify(folder: Path) -> SetFindings:
    """Every item is decoded and measured. Where the corpora are at hand, stems and mouths are compared with them."""
    home = Home(folder.absolute())
    if damaged := home.card.damaged_files(folder):
        return SetFindings(0, [f"{name} is missing or has the wrong size" for name in damaged], None)
    unchecked = None
    try:
        _ = home.corpora.stores
    except RealssaError as error:
        unchecked = str(error)
    shards = [(home, rows, unchecked is None) for rows in home.rows.shards()]
    problems, hashes, homes, filmed = [], [], defaultdict(set), set()
    for found in parallel_map(_check_shard, shards, "Verifying", len(shards)):
        problems += found.problems
        hashes += found.hashes
        filmed |= found.filmed
        for what, split in found.uses:
            homes[what].add(split)
    if manifest.fingerprint(hashes) != home.card.fingerprint:
        problems.append(f"the recipes in {MANIFEST} do not have the card's fingerprint")
    for (kind, name), splits in sorted(homes.items()):
        if len(splits) > 1:
            problems.append(f"leak: the {kind} {name} is in {' and '.join(sorted(splits))}")
    clips = sorted(filmed)
    tasks = [(home, clips[n : n + _CLIPS_A_TASK], unchecked is None) for n in range(0, len(clips), _CLIPS_A_TASK)]
    problems += itertools.chain(*parallel_map(_check_mouths, tasks, "Verifying mouths", len(tasks)))
    return SetFindings(len(hashes), problems, unchecked)


def _check_shard(home: Home, rows: range, has_corpora: bool) -> _ShardFindings:
    findings = _ShardFindings([], [], set(), set())
    for number, row in zip(rows, home.rows.flat(rows).to_pylist(), strict=True):
        example, recipe = StoredExample(home, number), home.rows.recipe(number)
        findings.hashes.append(manifest.recipe_hash(recipe))
        findings.uses.update((what, sources_split(recipe.split)) for what in _held_apart(recipe, home.card))
        findings.uses.update(_held_from_unseen(recipe) if UNSEEN in home.card.splits else ())
        findings.filmed.update((t.role, t.clip) for t in recipe.of_kind("target", "near") if t.clip.video)
        found = list(_check_recipe(recipe, row, home.card))
        if manifest.as_track(home.rows.brief(number)["target_track"]) != recipe.target:
            found.append("the column target_track differs from the recipe, so the mouth is another's")
        try:
            found += _check_face(home, recipe, row)
            found += _check_audio(example, row, home.card, has_corpora)
        except RealssaError as error:
            found.append(str(error))
        findings.problems.extend(f"{row['id']}: {problem}" for problem in found)
    return findings


def _held_apart(recipe: Recipe, card: Card) -> Iterator[tuple[str, str]]:
    """What may be in one split only. Split by clip or list, the target corpus's speakers are shared by design."""
    shared = card.corpora["target"].digest if card.split_by in ("clip", "list") else None
    for role, clip in recipe.clips():
        yield "file", f"with digest {clip.digest}"
        if role in VOICE_ROLES:
            yield "clip", f"{clip.key} of {clip.speaker}"
            if card.corpora[role].digest != shared:
                yield "speaker", clip.speaker.casefold()


def _held_from_unseen(recipe: Recipe) -> Iterator[tuple[tuple[str, str], str]]:
    """The unseen split shares its sounds with the test split, but its target corpus's speakers with none."""
    for role, clip in recipe.clips():
        if role == "target":
            yield ("target speaker", clip.speaker.casefold()), UNSEEN if recipe.split == UNSEEN else "another split"


def _check_recipe(recipe: Recipe, row: dict[str, Any], card: Card) -> Iterator[str]:
    for name, (_, get) in manifest.DECIDED.items():
        if row[name] != get(recipe):
            yield f"the column {name} differs from the recipe"
    talkers = [
        track.clip.key if card.split_by == "clip" and track.role == "target" else track.speaker.casefold()
        for track in recipe.of_kind("target", "near", "far")
    ]
    if len(set(talkers)) < len(talkers):
        yield "somebody talks twice"


def _check_face(home: Home, recipe: Recipe, row: dict[str, Any]) -> Iterator[str]:
    if not set(blocks_of(recipe.target)) <= set(home.mouths.blocks_held(recipe.target.clip)):
        yield "some of the target's mouth frames are not stored"
    if faces.must_rest(recipe) and row["rest_frame"] is None:
        yield "the face does not rest while the target is silent"


def _check_mouths(home: Home, clips: list[tuple[str, Clip]], has_corpora: bool) -> list[str]:
    problems = []
    for role, clip in clips:
        try:
            if problem := _mouth_problem(home, role, clip, has_corpora):
                problems.append(f"the stored mouth of {clip.key} {problem}")
        except RealssaError as error:
            problems.append(f"the mouth of {clip.key}: {error}")
    return problems


def _mouth_problem(home: Home, role: str, clip: Clip, has_corpora: bool) -> str | None:
    source = None
    for block in home.mouths.blocks_held(clip):
        stored = home.mouths.block(clip, block)
        is_black = stored.max(axis=(1, 2)) == 0
        if not home.mouths.is_labelled(clip, block):
            return "is another clip's"
        if is_black.all() or (is_black.any() and not has_corpora):
            return f"has {is_black.sum()} black frames. Render the set `--from` its manifest into another folder"
        if has_corpora:
            source = home.corpora.stores[role].mouth(clip) if source is None else source
            right = source[block * BLOCK_FRAMES :][:BLOCK_FRAMES]
            if right.shape != stored.shape or _differs(stored, right):
                return "is not the corpus's. Render the set `--from` its manifest into another folder"
    return None


def _differs(stored: np.ndarray, right: np.ndarray) -> bool:
    """In the mean, or by ten times as much in one frame."""
    if np.array_equal(stored, right):
        return False
    errors = np.abs(stored.astype(np.int16) - right).mean(axis=(1, 2))
    return errors.mean() > _GREY_TOLERANCE or errors.max() > 10 * _GREY_TOLERANCE


def _check_audio(example: StoredExample, row: dict[str, Any], card: Card, has_corpora: bool) -> Iterator[str]:
    recipe, whole = example.recipe, has_corpora or card.stems == "all"
    stems = {name: getattr(example, name) for name in STORED["all" if whole else card.stems]}
    if not stems:
        return
    shape = (recipe.samples,) if recipe.microphones == 1 else (recipe.microphones, recipe.samples)
    for name, stem in stems.items():
        if stem.shape != (wanted := (len(recipe.near), *shape) if name == "near" else shape):
            yield f"{name} has the shape {stem.shape}, not {wanted}"
            return
        if stem.size and np.abs(stem).max() > 10 ** (-1 / 20):
            yield f"{name} peaks above -1 dBFS"
    if whole:
        parts = [*stems["near"], *(stem for name, stem in stems.items() if name not in ("mixture", "near"))]
        if np.abs(sum(parts) - stems["mixture"]).max() * FULL_SCALE > len(parts) / 2 + 2:
            yield "the stems do not sum to the mixture"
    yield from _check_timing(stems, recipe)
    if whole or recipe.reference == "reverberant":
        yield from _check_levels(stems, row, recipe)
    if has_corpora and any(track.speed_m_per_s for track in recipe.tracks):
        yield from _check_walks(stems, example)


def _voices(stems: dict[str, Audio]) -> list[Audio]:
    """The target and the near talkers, at the first microphone."""
    return [first_microphone(stem) for stem in (stems["target"], *stems["near"])]


def _check_timing(stems: dict[str, Audio], recipe: Recipe) -> Iterator[str]:
    """A voice is silent before its track, and in a simulated room also once the room has decayed after it."""
    ringing = recipe.samples
    if room := recipe.room:
        ringing = round((room.rt60_s + 2 * float(np.linalg.norm(room.size_m)) / SOUND_M_PER_S) * SAMPLE_RATE)
    for track, voice in zip(recipe.of_kind("target", "near"), _voices(stems), strict=True):
        if track.absent and voice.any():
            yield "the target is absent, but its stem is not silent"
        elif voice[: max(0, track.at - PULSE_REACH)].any() or voice[track.at + track.samples + ringing :].any():
            yield f"{track.name} is heard outside its span"


def _check_levels(stems: dict[str, Audio], row: dict[str, Any], recipe: Recipe) -> Iterator[str]:
    def lufs(stem: Audio, span: slice) -> np.ndarray:
        meter = Meter(first_microphone(stem)[span])
        return np.array([meter.lufs(gates_db=shift) for shift in (-_GATE_SLACK_DB, 0, _GATE_SLACK_DB)])

    target = np.full(3, recipe.level_lufs + row["gain_db"])
    if not recipe.target.absent:
        target = lufs(stems["target"] + stems.get("reverberation", 0), measured_span(recipe, recipe.target))
    levelled = [("a near talker", *each) for each in zip(recipe.near, stems["near"], row["near_sir_db"], strict=False)]
    if recipe.noise and "noise" in stems:
        levelled.append(("the noise", recipe.noise[0], stems["noise"], row["noise_sir_db"]))
    for name, track, stem, sir_db in levelled:
        with np.errstate(invalid="ignore"):  # both may be silent
            least, measured, most = target - lufs(stem, measured_span(recipe, track))[::-1]
        if not least - _TOLERANCE_DB <= sir_db <= most + _TOLERANCE_DB:
            yield f"the SIR of {name} is {measured:.2f} dB, but the manifest says {sir_db:.2f} dB"


def _check_walks(stems: dict[str, Audio], example: StoredExample) -> Iterator[str]:
    """A path that is a centimetre off already changes a voice by more than this allows."""
    talkers, rendered = example.recipe.of_kind("target", "near"), _voices(example.rendered[0]._asdict())
    for track, stored, right in zip(talkers, _voices(stems), rendered, strict=True):
        if np.linalg.norm(stored - right) > 0.05 * np.linalg.norm(right):
            yield f"{track.name} is not heard from the place or the path that its recipe gives"
