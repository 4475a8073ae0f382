"""Manifests of format 1, read as today's. Their recipes list each kind of track in a field of its own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from realssa.acoustics.decay import DRIEST_DRR_DB
from realssa.media.degradation import VideoFaults
from realssa.simulation.recipe import Recipe, Track

FACE = ["recipe.target"]
"""The columns that say which frames the target's mouth is."""
NEAR_LENGTHS = "recipe.near.list.element.samples"
_LISTS = ("near", "events", "far", "noise")


def recipe_row(row: dict[str, Any]) -> dict[str, Any]:
    """A recipe, as Arrow gives it, with today's fields."""
    tracks = [_named(row.pop("target"), "target")]
    for kind in _LISTS:
        tracks += [_named(track, kind, number) for number, track in enumerate(row.pop(kind))]
    return row | {"tracks": tracks, "format_version": 1, "video": {}}


def brief_row(row: dict[str, Any]) -> dict[str, Any]:
    """A row that has the `FACE` columns, with those that replace them today."""
    target = _named(row["recipe"]["target"], "target")
    return row | {"target_track": target, "rest_frame": None, "recipe": row["recipe"] | {"video": {}}}


def _named(track: dict[str, Any], kind: str, number: int | str = "") -> dict[str, Any]:
    return track | {"name": f"{kind}{number}", "kind": kind}


def hashed(recipe: Recipe) -> list[Any]:
    """What the hash of a recipe of format 1 is taken over."""

    def fields(track: Track) -> tuple[Any, ...]:
        place = track.position_m, track.distance_m, track.response
        return track.role, track.clip, track.start, track.samples, track.at, track.sir_db, *place

    item = recipe.id, recipe.split, recipe.scene, recipe.seed, recipe.samples, recipe.text
    lists = [list(map(fields, recipe.of_kind(kind))) for kind in ("near", "far", "events", "noise")]
    return [*item, recipe.level_lufs, recipe.reference, recipe.room, fields(recipe.target), *lists, recipe.skipped]


def track_columns(recipes: pa.Array) -> Iterator[tuple[pa.Array, pa.Array]]:
    """All tracks of these recipes in some arrays, each with the row that every track is from."""
    yield recipes.field("target"), pa.array(range(len(recipes)))
    for kind in _LISTS:
        yield recipes.field(kind).flatten(), recipes.field(kind).value_parent_indices()


def flat_columns(table: pa.Table, mics: int) -> dict[str, Any]:
    """Today's flat columns, from those of format 1 and `NEAR_LENGTHS`. Every further condition is off."""
    lengths = [[track["samples"] for track in row["near"]] for row in table["recipe"].to_pylist()]
    same = {"target_absent": False, "target_speed_m_per_s": 0.0, "n_mics": mics, "rest_frame": None}
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns |= {name: [value] * len(table) for name, value in (same | VideoFaults()._asdict()).items()}
    too_dry = pc.greater(table["drr_db"], DRIEST_DRR_DB)  # format 1 stored a figure even there
    return columns | {
        "rt60_measured_s": pc.if_else(too_dry, np.nan, table["rt60_measured_s"]),
        "overlap": np.array([max(near, default=0) for near in lengths]) / table["samples"].to_numpy(),
        "near_speed_m_per_s": [[0.0] * len(near) for near in lengths],
    }
