"""Rendering recipes into one shard of audio."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from realssa.acoustics.gpurir import gpurir_images
from realssa.acoustics.images import image_sources
from realssa.acoustics.responses import Engine
from realssa.corpora import Store
from realssa.datasets import manifest
from realssa.datasets.card import EngineName, StoredStems
from realssa.datasets.shards import ShardWriter, audio_suffix, encode_audio
from realssa.simulation.recipe import Recipe
from realssa.simulation.renderer import Stems, render
from realssa.units import Audio

ENGINES: dict[EngineName, Engine] = {"native": image_sources, "gpurir": gpurir_images}
STORED: dict[StoredStems, tuple[str, ...]] = {"train": ("mixture", "target", "near"), "all": Stems._fields, "none": ()}


def is_silent(recipe: Recipe, stem: str) -> bool:
    """Whether the recipe has no source for this stem, which is then neither stored nor rendered."""
    if stem == "reverberation":
        return recipe.reference == "reverberant"
    return stem in ("near", "far", "noise", "events") and not recipe.of_kind(stem)


def write_audio_shard(
    path: Path,
    shard: str,
    recipes: Sequence[Recipe],
    stores: Mapping[str, Store],
    stored: StoredStems,
    engine: EngineName,
) -> pa.Table:
    """Write the shard to `path`, and give its rows of the manifest."""
    measured, members = [], []
    with ShardWriter(path, "w") as tar:
        for recipe in recipes:
            stems, measurements = render(recipe, stores, ENGINES[engine])
            about = {"scene": recipe.scene, "speaker": recipe.target.speaker, "text": recipe.spoken}
            tar.put(recipe.id, "json", json.dumps(about).encode())
            members.append([tar.put(recipe.id, name, encode_audio(s)) for name, s in _files(recipe, stems, stored)])
            measured.append(measurements)
    return manifest.rows(recipes, measured, shard, members)


def _files(recipe: Recipe, stems: Stems, stored: StoredStems) -> Iterator[tuple[str, Audio]]:
    suffix = audio_suffix(recipe.microphones)
    for name in STORED[stored]:
        if name == "near":
            yield from ((f"near{talker}.{suffix}", signal) for talker, signal in enumerate(stems.near))
        elif not is_silent(recipe, name):
            yield f"{name}.{suffix}", getattr(stems, name)
