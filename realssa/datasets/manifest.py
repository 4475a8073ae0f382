"""The manifest: one row a mixture, with its recipe and flat columns for pandas."""

import hashlib
import json
import operator
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, get_type_hints

import pyarrow as pa
import pyarrow.parquet as pq

from realssa.corpora import Clip
from realssa.datasets import format1
from realssa.datasets.card import FORMAT_VERSION, LeftOut, Origin
from realssa.datasets.shards import MEMBER, ShardMember
from realssa.media.degradation import VideoFaults
from realssa.simulation.recipe import Recipe, Room, Track
from realssa.simulation.renderer import Measurements
from realssa.storage.settings import Strict

_TEXT, _REAL, _WHOLE, _FLAG = pa.string(), pa.float64(), pa.int64(), pa.bool_()
_TEXTS, _REALS = pa.list_(_TEXT), pa.list_(_REAL)


def _struct(record: Any, **types: pa.DataType) -> pa.DataType:
    """The Arrow type of a named tuple. `types` has those of the fields that are not plain text, numbers or flags."""
    plain = {str: _TEXT, int: _WHOLE, float: _REAL, bool: _FLAG}
    return pa.struct(
        {name: types[name] if name in types else plain[hint] for name, hint in get_type_hints(record).items()}
    )


_CLIP, _VIDEO = _struct(Clip), _struct(VideoFaults)
_TRACK = _struct(Track, kind=_TEXT, clip=_CLIP, position_m=_REALS, distance_m=_REAL, response=_CLIP, end_m=_REALS)
_ROOM = _struct(Room, size_m=_REALS, absorption=_REAL, mics_m=pa.list_(_REALS))
_RECIPE = _struct(Recipe, reference=_TEXT, room=_ROOM, tracks=pa.list_(_TRACK), skipped=_TEXTS, video=_VIDEO)
_MEASURED = _struct(Measurements, near_sir_db=_REALS, event_sir_db=_REALS, moved=_TEXTS, rest_frame=_WHOLE)


def _overlap(recipe: Recipe) -> float | None:
    """The largest share of the target's span that one near talker covers."""
    target = recipe.target
    shared = (min(t.at + t.samples, target.at + target.samples) - max(t.at, target.at) for t in recipe.near)
    return None if target.absent else max(shared, default=0) / target.samples


DECIDED: dict[str, tuple[pa.DataType, Callable[[Recipe], Any]]] = {
    "id": (_TEXT, lambda r: r.id),
    "split": (_TEXT, lambda r: r.split),
    "scene": (_TEXT, lambda r: r.scene),
    "samples": (_WHOLE, lambda r: r.samples),
    "text": (_TEXT, lambda r: r.spoken),
    "room_m": (_REALS, lambda r: r.room_m and list(r.room_m)),
    "rt60_s": (_REAL, lambda r: r.rt60_s),
    "n_near": (_WHOLE, lambda r: len(r.near)),
    "n_far": (_WHOLE, lambda r: len(r.far)),
    "n_events": (_WHOLE, lambda r: len(r.events)),
    "n_mics": (_WHOLE, lambda r: r.microphones),
    "target_speaker": (_TEXT, lambda r: r.target.speaker),
    "target_clip": (_TEXT, lambda r: r.target.clip.key),
    "near_speakers": (_TEXTS, lambda r: [t.speaker for t in r.near]),
    "far_speakers": (_TEXTS, lambda r: [t.speaker for t in r.far]),
    "target_distance_m": (_REAL, lambda r: r.target.distance_m),
    "near_distance_m": (_REALS, lambda r: [t.distance_m for t in r.near]),
    "far_distance_m": (_REALS, lambda r: [t.distance_m for t in r.far]),
    "far_sir_db": (_REALS, lambda r: [t.sir_db for t in r.far]),
    "overlap": (_REAL, _overlap),
    "target_absent": (_FLAG, lambda r: r.target.absent),
    "target_speed_m_per_s": (_REAL, lambda r: r.target.speed_m_per_s),
    "near_speed_m_per_s": (_REALS, lambda r: [t.speed_m_per_s for t in r.near]),
    **{fault.name: (fault.type, operator.attrgetter(f"video.{fault.name}")) for fault in _VIDEO},
    "skipped": (_TEXTS, lambda r: list(r.skipped)),
}
"""The flat columns that repeat the recipe."""

FLAT = pa.schema([*((name, kind) for name, (kind, _) in DECIDED.items()), *_MEASURED])
_STORAGE = {"shard": _TEXT, "members": pa.list_(MEMBER), "target_track": _TRACK, "recipe_hash": _TEXT}
_SCHEMA = pa.schema([*FLAT, *_STORAGE.items(), ("recipe", _RECIPE)])


class Header(Strict):
    """The manifest's Parquet metadata, under the key `realssa`."""

    format_version: int = FORMAT_VERSION
    fingerprint: str
    origin: Origin
    left_out: LeftOut


def recipe_hash(recipe: Recipe) -> str:
    """Covers every decision, and through the clips' digests the content of every source."""
    if recipe.format_version == 1:
        content: Any = format1.hashed(recipe)
    else:
        content = _settled(recipe._replace(tracks=(), video=VideoFaults()))
        content += [_settled(recipe.video), *map(_settled, recipe.tracks)]
    return hashlib.sha256(json.dumps(content, check_circular=False).encode()).hexdigest()[:16]


def _settled(record: Any) -> list[Any]:
    """A named tuple's required fields in order, and then by name those that are not at their default."""
    required = len(record) - len(record._field_defaults)
    optional = zip(record._field_defaults.items(), record[required:], strict=True)
    return [*record[:required], {name: value for (name, default), value in optional if value != default}]


def fingerprint(recipe_hashes: Iterable[str]) -> str:
    """Of a whole set, from its recipes' hashes in order."""
    total = hashlib.sha256()
    for each in recipe_hashes:
        total.update(each.encode())
    return total.hexdigest()[:32]


def decided_columns(recipes: Sequence[Recipe]) -> dict[str, pa.Array]:
    """The columns in `DECIDED`."""
    return {name: pa.array([get(recipe) for recipe in recipes], kind) for name, (kind, get) in DECIDED.items()}


def rows(
    recipes: Sequence[Recipe], measured: Sequence[Measurements], shard: str, members: list[list[ShardMember]]
) -> pa.Table:
    """The manifest's rows for one shard."""
    columns = decided_columns(recipes)
    columns |= zip(Measurements._fields, pa.array(measured, _MEASURED).flatten(), strict=True)
    columns |= {
        "shard": [shard] * len(recipes),
        "members": members,
        "target_track": [recipe.target for recipe in recipes],  # so that reading a mouth need not decode a recipe
        "recipe_hash": [recipe_hash(recipe) for recipe in recipes],
        "recipe": recipes,
    }
    return pa.table(columns, _SCHEMA)


def write_manifest(path: Path, header: Header, parts: Iterable[pa.Table]) -> None:
    """Each part becomes a row group, so neither writing nor reading needs all recipes in memory."""
    schema = _SCHEMA.with_metadata({"realssa": header.model_dump_json()})
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=False, write_statistics=False) as writer:
        for part in parts:
            writer.write_table(part)


def as_recipe(row: dict[str, Any]) -> Recipe:
    """A recipe of any format, from the dictionary that Arrow gives for it."""
    if "tracks" not in row:
        row = format1.recipe_row(row)
    if room := row["room"]:
        room = Room(tuple(room["size_m"]), room["rt60_s"], room["absorption"], tuple(map(tuple, room["mics_m"])))
    typed: dict[str, Any] = {"room": room, "tracks": tuple(map(as_track, row["tracks"]))}
    typed |= {"skipped": tuple(row["skipped"]), "video": VideoFaults(**row["video"])}
    return Recipe(**row | typed)


def as_track(row: dict[str, Any]) -> Track:
    """A track, from the dictionary that Arrow gives for it."""
    row["clip"], row["response"] = Clip(**row["clip"]), row["response"] and Clip(**row["response"])
    for point in ("position_m", "end_m"):
        row[point] = row.get(point) and tuple(row[point])
    return Track(**row)
