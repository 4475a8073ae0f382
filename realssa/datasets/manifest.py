"""The manifest: one row a mixture, with its recipe and flat columns for pandas."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from realssa.corpora import Clip
from realssa.datasets.card import FORMAT_VERSION, Origin, parse_record
from realssa.datasets.shards import MEMBER, Member
from realssa.errors import RealssaError
from realssa.simulation.recipe import Recipe, Room, Source
from realssa.simulation.renderer import Outcome
from realssa.storage.settings import Strict

_TEXT, _REAL, _WHOLE = pa.string(), pa.float64(), pa.int64()
_TEXTS, _REALS = pa.list_(_TEXT), pa.list_(_REAL)


def _struct(kind: Any, *types: pa.DataType) -> pa.DataType:
    return pa.struct(zip(kind._fields, types, strict=True))


_CLIP = _struct(Clip, _TEXT, _TEXT, _TEXT, _WHOLE, _TEXT, _TEXT)
_SOURCE = _struct(Source, _TEXT, _CLIP, _WHOLE, _WHOLE, _WHOLE, _REAL, _REALS, _REAL, _CLIP)
_ROOM = _struct(Room, _REALS, _REAL, _REAL, pa.list_(_REALS))
_RECIPE = _struct(
    Recipe, *[_TEXT] * 3, _WHOLE, _WHOLE, _TEXT, _REAL, _TEXT, _ROOM, _SOURCE, *[pa.list_(_SOURCE)] * 4, _TEXTS
)

DECIDED = {
    "id": (_TEXT, lambda r: r.id),
    "split": (_TEXT, lambda r: r.split),
    "scene": (_TEXT, lambda r: r.scene),
    "samples": (_WHOLE, lambda r: r.samples),
    "text": (_TEXT, lambda r: r.text),
    "room_m": (_REALS, lambda r: r.room_m),
    "rt60_s": (_REAL, lambda r: r.rt60_s),
    "n_near": (_WHOLE, lambda r: len(r.near)),
    "n_far": (_WHOLE, lambda r: len(r.far)),
    "n_events": (_WHOLE, lambda r: len(r.events)),
    "target_speaker": (_TEXT, lambda r: r.target.speaker),
    "target_clip": (_TEXT, lambda r: r.target.clip.key),
    "near_speakers": (_TEXTS, lambda r: [s.speaker for s in r.near]),
    "far_speakers": (_TEXTS, lambda r: [s.speaker for s in r.far]),
    "target_distance_m": (_REAL, lambda r: r.target.distance_m),
    "near_distance_m": (_REALS, lambda r: [s.distance_m for s in r.near]),
    "far_distance_m": (_REALS, lambda r: [s.distance_m for s in r.far]),
    "far_sir_db": (_REALS, lambda r: [s.sir_db for s in r.far]),
    "skipped": (_TEXTS, lambda r: r.skipped),
}
"""The flat columns that repeat the recipe."""

_MEASURED = _struct(Outcome, _REAL, _REAL, _REAL, _REALS, _REAL, _REALS, _TEXTS)
FLAT = [*DECIDED, *Outcome._fields]
SCHEMA = pa.schema(
    [
        *((name, kind) for name, (kind, _) in DECIDED.items()),
        *_MEASURED,
        ("shard", _TEXT),
        ("members", pa.list_(MEMBER)),
        ("recipe_hash", _TEXT),
        ("recipe", _RECIPE),
    ]
)


class Header(Strict):
    """The manifest's Parquet metadata, under the key `realssa`."""

    format_version: int = FORMAT_VERSION
    fingerprint: str
    origin: Origin
    left_out: dict[str, dict[str, str]]


def recipe_hash(recipe: Recipe) -> str:
    """Covers every decision, and through the clips' digests the content of every source."""
    return hashlib.sha256(json.dumps(recipe, check_circular=False).encode()).hexdigest()[:16]


def fingerprint(recipe_hashes: Iterable[str]) -> str:
    total = hashlib.sha256()
    for each in recipe_hashes:
        total.update(each.encode())
    return total.hexdigest()[:32]


def decided_columns(recipes: Sequence[Recipe]) -> dict[str, pa.Array]:
    return {name: pa.array([get(recipe) for recipe in recipes], kind) for name, (kind, get) in DECIDED.items()}


def rows(recipes: Sequence[Recipe], outcomes: Sequence[Outcome], shard: str, members: list[list[Member]]) -> pa.Table:
    """The manifest's rows for one shard."""
    measured = dict(zip(Outcome._fields, pa.array(outcomes, _MEASURED).flatten(), strict=True))
    stored = {"shard": [shard] * len(recipes), "members": members, "recipe_hash": [recipe_hash(r) for r in recipes]}
    return pa.table(decided_columns(recipes) | measured | stored | {"recipe": pa.array(recipes, _RECIPE)}, SCHEMA)


def write_manifest(path: Path, header: Header, parts: Iterable[pa.Table]) -> None:
    """Each part becomes a row group, so neither writing nor reading needs all recipes in memory."""
    schema = SCHEMA.with_metadata({"realssa": header.model_dump_json()})
    with pq.ParquetWriter(path, schema, compression="zstd", write_statistics=False) as writer:
        for part in parts:
            writer.write_table(part)


def open_manifest(path: Path) -> tuple[pq.ParquetFile, Header]:
    try:
        file = pq.ParquetFile(path)
        header = (file.schema_arrow.metadata or {})[b"realssa"]
    except (pa.ArrowInvalid, KeyError):
        raise RealssaError(
            f"{path} is not a realssa manifest. Give the file that `generate` wrote; to keep only some rows, "
            "filter it with pyarrow, since pandas drops its metadata."
        ) from None
    return file, parse_record(Header, header, path)


def read_recipes(file: pq.ParquetFile, split: str | None = None) -> Iterator[Recipe]:
    for batch in file.iter_batches(256, columns=["recipe"], use_threads=False):
        recipes = batch["recipe"].filter(pc.equal(batch["recipe"].field("split"), split)) if split else batch["recipe"]
        yield from map(as_recipe, recipes.to_pylist())


def as_recipe(row: dict[str, Any]) -> Recipe:
    if room := row["room"]:
        room = Room(tuple(room["size_m"]), room["rt60_s"], room["absorption"], tuple(map(tuple, room["mics_m"])))
    typed: dict[str, Any] = {"room": room, "target": as_source(row["target"]), "skipped": tuple(row["skipped"])}
    typed |= {name: tuple(map(as_source, row[name])) for name in ("near", "far", "events", "noise")}
    return Recipe(**row | typed)


def as_source(row: dict[str, Any]) -> Source:
    row["clip"], row["response"] = Clip(**row["clip"]), row["response"] and Clip(**row["response"])
    row["position_m"] = row["position_m"] and tuple(row["position_m"])
    return Source(**row)
