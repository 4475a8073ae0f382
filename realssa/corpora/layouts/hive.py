"""Hive: the single sources of its rendered mixtures, or its recipes' segments cut from local copies of the sources.

Segments recur across mixtures, so each is listed once. All segments of one recording share a group.
"""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from realssa.corpora.corpus import Role
from realssa.corpora.layouts.base import Entry, Layout, Matches
from realssa.corpora.layouts.labels import label_fault
from realssa.corpora.locators import locator
from realssa.corpora.split_names import SPLIT_NAMES
from realssa.corpora.tree import Tree
from realssa.errors import RealssaError
from realssa.storage.file_cache import remembered_table
from realssa.storage.tars import member_spans, read_span
from realssa.storage.text import read_text

_PATHS = "dataset_paths.json"
_SPLIT = r"(?:/(?P<split>train|val|validation|test))"
_STEM = re.compile(r"(?P<mixture>.+)\.s(?P<number>[1-9])\.wav$")
_SEGMENT = pa.schema(
    {"path": pa.string(), "chunk_start_second": pa.float64(), "chunk_end_second": pa.float64(), "label": pa.string()}
)
_ARCHIVED = pa.schema([*_SEGMENT, ("name", pa.string()), ("bytes", pa.string())])
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, pa.ArrowException)


def _archives(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    seen: set[tuple[Any, ...]] = set()
    for file, match in matches:
        try:
            members = remembered_table(_list_archive, tree.root / file)
        except _MALFORMED:
            yield Entry(match["key"][1:], reason="is unreadable (not a whole Hive archive)")
            continue
        for source in _unseen(members.to_pylist(), seen):
            audio = locator(file, bytes=source["bytes"])
            yield _entry(f"{match['key'][1:]}/{source['name']}", audio, source, match, role)


def _unpacked(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    seen: set[tuple[Any, ...]] = set()
    for file, match in matches:
        record = tree.root / posixpath.dirname(file) / f"{match['mixture']}.json"
        try:
            source = _source(json.loads(read_text(record)), int(match["number"]))
        except (OSError, *_MALFORMED):
            source = {}
        yield from (_entry(file, file, each, match, role) for each in _unseen([source], seen))


def _recipes(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    folders = dict(_source_folders(tree))
    seen: set[tuple[Any, ...]] = set()
    for file, match in matches:
        try:
            segments = remembered_table(_list_segments, tree.root / file)
        except _MALFORMED:
            raise RealssaError(f"{tree.root / file} is not a whole Hive metadata file. Download it again.") from None
        for source in _unseen((row for batch in segments.to_batches(10_000) for row in batch.to_pylist()), seen):
            corpus, _, path = posixpath.normpath(source["path"]).partition("/")
            span = f"{source['chunk_start_second']}:{source['chunk_end_second']}"
            entry = _entry(f"{source['path']}@{span}", locator(path, mount=corpus, seconds=span), source, match, role)
            if corpus not in folders:
                entry = entry._replace(reason=f"is from a corpus that {_PATHS} does not name")
            elif not (folders[corpus] / path).is_file():
                entry = entry._replace(reason=f"is not in the folder that {_PATHS} names")
            yield entry


def _entry(key: str, audio: str, source: dict[str, Any], match: re.Match[str], role: Role) -> Entry:
    label = str(source.get("label") or "")
    reason = label_fault(label, role) if label else "has no label"
    split = SPLIT_NAMES.get(match["split"], "")
    return Entry(key, audio, split=split, group=source.get("path") or "", label=label, reason=reason)


def _unseen(sources: Iterable[dict[str, Any]], seen: set[tuple[Any, ...]]) -> Iterator[dict[str, Any]]:
    for source in sources:
        segment = source.get("path"), source.get("chunk_start_second"), source.get("chunk_end_second")
        if not segment[0] or segment not in seen:
            seen.add(segment)
            yield source


def _source(record: dict[str, Any], number: int) -> dict[str, Any]:
    return record["sources"][number - 1] if "sources" in record else {"label": record["labels"][number - 1]}


def _list_archive(path: Path) -> pa.Table:
    spans, rows = member_spans(path), []
    for name, (offset, size) in sorted(spans.items()):
        if (stem := _STEM.match(name)) and not posixpath.basename(name).startswith("."):
            record = spans.get(f"{stem['mixture']}.json")
            source = _source(json.loads(read_span(path, *record)), int(stem["number"])) if record else {}
            rows.append(source | {"name": posixpath.basename(name), "bytes": f"{offset}:{size}"})
    return pa.Table.from_pylist(rows, _ARCHIVED)


def _list_segments(path: Path) -> pa.Table:
    if path.suffix.lower() == ".json":
        sources = [source for record in json.loads(read_text(path)) for source in record["sources"]]
        return _distinct([pa.Table.from_pylist(sources, _SEGMENT)])
    batches = pq.ParquetFile(path).iter_batches(columns=["sources"])
    return _distinct([_distinct([_flattened(batch["sources"])]) for batch in batches])


def _flattened(sources: pa.Array) -> pa.Table:
    """`sources` comes as lists of records, or as records of lists."""
    if pa.types.is_struct(sources.type):
        columns = [pc.list_flatten(sources.field(name)) for name in _SEGMENT.names]
    else:
        columns = [pc.list_flatten(sources).field(name) for name in _SEGMENT.names]
    return pa.table(columns, _SEGMENT.names).cast(_SEGMENT)


def _distinct(tables: list[pa.Table]) -> pa.Table:
    distinct = pa.concat_tables(tables).drop_null().group_by(_SEGMENT.names).aggregate([])
    return distinct.sort_by([(name, "ascending") for name in _SEGMENT.names])


def _source_folders(tree: Tree) -> tuple[tuple[str, Path], ...]:
    path = tree.nearest(_PATHS, _PATHS)
    example = '{"FSD50K": "/data/FSD50K"}'
    if path is None:
        raise RealssaError(
            f"{tree.root} holds Hive's recipes, but no sound. Add a file {_PATHS} that says where its source corpora "
            f"are, such as {example}, or give a folder of Hive's rendered archives."
        )
    try:
        folders = json.loads(read_text(path)).items()
        return tuple((name, path.parent / Path(folder).expanduser()) for name, folder in sorted(folders) if folder)
    except _MALFORMED as error:
        raise RealssaError(f"{path} is not of the form {example} ({error}).") from None


HIVE_ARCHIVES = Layout(
    "hive", re.compile(rf"(?P<key>{_SPLIT}?(?:/\dmix)?/tar_\d+\.tar)$"), _archives, suffixes=(".tar",)
)
HIVE_UNPACKED = Layout(
    "hive",
    re.compile(rf"(?:{_SPLIT}/\dmix(?:/[^/]+)?)?/(?P<mixture>[^/]+)\.s(?P<number>[1-9])\.wav$"),
    _unpacked,
    ignored=re.compile(r"\.mix\.wav$"),
)
HIVE_RECIPES = Layout(
    "hive",
    re.compile(rf"{_SPLIT}/(?:data[\w-]*\.parquet|\dmix/\w+_metadata_tar\d+\.json)$"),
    _recipes,
    suffixes=(".parquet", ".json"),
    ignored=re.compile(r"^(?!.*_metadata_tar).*\.json$"),
    mounts=_source_folders,
)
