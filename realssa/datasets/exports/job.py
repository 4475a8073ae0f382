"""The exporting job. Parts are written in parallel in a hidden folder, and move into place when all are done."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from realssa.datasets import Dataset, load
from realssa.datasets.card import parse_record
from realssa.datasets.exports import folders, lhotse, look2hear, webdataset
from realssa.datasets.exports.format import Files, Format
from realssa.datasets.exports.items import Item, Items, stems_of
from realssa.datasets.exports.record import RECORD, WORK, Export, Finished, FormatName
from realssa.datasets.simulated import SimulatedSet
from realssa.errors import RealssaError
from realssa.storage.atomic import atomic_path, sole_writer, write_atomically
from realssa.storage.disk import HARMLESS, require_space
from realssa.workers import parallel_map

FORMATS: dict[FormatName, Format] = {
    "folders": folders.FORMAT,
    "look2hear": look2hear.FORMAT,
    "lhotse": lhotse.FORMAT,
    "webdataset": webdataset.FORMAT,
}
PART_ITEMS = 200

_SAMPLED_ITEMS = 4


def export(data: Path, format_name: FormatName, out: Path, split: str | None = None) -> Finished:
    """Write the data set at `data`, or one split of it, to `out`. Running it again resumes an interrupted export."""
    data, out, chosen = data.expanduser().absolute(), out.expanduser().resolve(), FORMATS[format_name]
    if out.is_relative_to(data.resolve()):
        raise RealssaError(f"--out {out} lies inside the data set. Choose a folder outside {data}.")
    _refuse_other_data(out)
    dataset = load(data, split)
    job = _describe(dataset, format_name, out)
    if finished := _finished(out, job):
        shutil.rmtree(out / WORK, ignore_errors=True)
        return finished
    items, work = Items(dataset, job.stems, out), out / WORK
    parts = dict(_parts(job.counts))
    _require_room(chosen, dataset, items, out, [span for name, span in parts.items() if not _done(work, name).exists()])
    with sole_writer(out):
        _refuse_other_data(out)
        if finished := _finished(out, job):
            return finished
        write_atomically(work / RECORD, job.model_dump_json())
        left = [name for name in parts if not _done(work, name).exists()]
        tasks = ((format_name, work, name, list(items.at(parts[name]))) for name in left)
        list(parallel_map(write_part, tasks, "Exporting", len(left)))
        _move_into_place(chosen, out, {split: [n for n in parts if n.startswith(f"{split}-")] for split in job.counts})
        files, size = _extent(out)
        finished = Finished(**dict(job), files=files, bytes=size)
        _put(out, RECORD, finished.model_dump_json(indent=1).encode())
        shutil.rmtree(work, ignore_errors=True)
    return finished


def write_part(format_name: FormatName, work: Path, part: str, items: list[Item]) -> None:
    """Write the items' files, and then their facts, which mark the part as done."""
    chosen, facts = FORMATS[format_name], [item.facts for item in items]

    def files() -> Files:
        while items:  # an example holds on to what it has read
            yield from chosen.files(items.pop(0))

    chosen.pack(work / "files", part, files())
    write_atomically(_done(work, part), json.dumps(facts))


def _describe(dataset: Dataset, format_name: FormatName, out: Path) -> Export:
    chosen, stems = FORMATS[format_name], stems_of(dataset)
    if chosen.stems and not dataset.has_reference:
        raise RealssaError(f"{dataset.name} has no clean targets, which {format_name} needs. Choose another --format.")
    return Export(
        format=format_name,
        fingerprint=dataset.fingerprint,
        counts=dataset.table.groupby("split", sort=False).size().to_dict(),
        stems=tuple(stem for stem in stems if stem in (chosen.stems or stems)),
        engine=dataset.card.engine if isinstance(dataset, SimulatedSet) else None,
        demo=dataset.demo,
        redistributable=dataset.redistributable,
        place=str(out) if chosen.absolute_paths else None,
    )


def _parts(counts: dict[str, int]) -> Iterator[tuple[str, range]]:
    """A data set lists its splits one after the other."""
    first = 0
    for split, count in counts.items():
        for number, start in enumerate(range(0, count, PART_ITEMS)):
            yield f"{split}-{number:06d}", range(first + start, first + min(start + PART_ITEMS, count))
        first += count


def _done(work: Path, part: str) -> Path:
    return work / f"{part}.json"


def _refuse_other_data(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise RealssaError(f"--out {out} is a file. Name a new or empty folder.")
    names = {path.name for path in out.iterdir()} - HARMLESS - {WORK} if out.exists() else set()
    if names and not ((out / WORK / RECORD).exists() or (out / RECORD).exists()):
        raise RealssaError(f"{out} is not empty, and is not an export. Choose a new or empty folder as --out.")


def _finished(out: Path, job: Export) -> Finished | None:
    """The record, if `out` holds this very export, whole. Refuses one that holds another."""
    record, claim = out / RECORD, out / WORK / RECORD
    finished = parse_record(Finished, record.read_bytes(), record) if record.exists() else None
    found = finished or (parse_record(Export, claim.read_bytes(), claim) if claim.exists() else job)
    if changed := [field for field in Export.model_fields if getattr(found, field) != getattr(job, field)]:
        raise RealssaError(
            f"{out} holds a different export (it differs in {', '.join(changed)}). Choose another --out, or delete it."
        )
    if finished and _extent(out) != (finished.files, finished.bytes):
        raise RealssaError(f"{out} holds this export, but its files have changed. Choose another --out, or delete it.")
    return finished


def _extent(out: Path) -> tuple[int, int]:
    """How many files the export has, and their bytes."""
    sizes = []
    for folder, subfolders, names in os.walk(out):
        subfolders[:] = set(subfolders) - HARMLESS - {WORK}
        sizes += [Path(folder, name).stat().st_size for name in set(names) - HARMLESS - {RECORD}]
    return len(sizes), sum(sizes)


def _require_room(chosen: Format, dataset: Dataset, items: Items, out: Path, spans: list[range]) -> None:
    """Estimate the size from a few items, which also shows before any writing whether the set can be read."""
    sampled = list(items.at(range(0, len(dataset), -(-len(dataset) // _SAMPLED_ITEMS))))
    size = sum(len(content) for item in sampled for _, content in chosen.files(item))
    lengths = dataset.table["samples"].to_numpy()
    needed = size / sum(item.facts["samples"] for item in sampled) * sum(int(lengths[span].sum()) for span in spans)
    require_space(out, needed, "choose another --out, or export one --split")


def _move_into_place(chosen: Format, out: Path, parts: dict[str, list[str]]) -> None:
    """Every step can be repeated. The lists come last, so they never name a file that is not there."""
    work, joined = out / WORK, []
    for folder in list((work / "files").iterdir()):
        folder.rename(out / folder.name)
    for split, names in parts.items():
        facts = [each for name in names for each in json.loads(_done(work, name).read_bytes())]
        for name, content in chosen.lists(out, split, facts):
            _put(out, name, content)
            joined += [content] * bool(chosen.joined)
    if chosen.joined:
        _put(out, chosen.joined, b"".join(joined))


def _put(out: Path, name: str, content: bytes) -> None:
    with atomic_path(out / name, out / WORK) as temporary:
        temporary.write_bytes(content)
