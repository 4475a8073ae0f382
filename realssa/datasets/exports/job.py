"""The exporting job. Parts are written in parallel in a hidden folder, and move into place when all are done."""

import json
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

from realssa.datasets import Dataset, load
from realssa.datasets.exports import folders, lhotse, look2hear, webdataset
from realssa.datasets.exports.items import ExportedItem, ExportedItems, ExportFormat, NamedContents, stems_of
from realssa.datasets.exports.record import RECORD, WORK, Export, FinishedExport, FormatName
from realssa.datasets.simulated import SimulatedSet
from realssa.errors import RealssaError
from realssa.storage.atomic import atomic_path, sole_writer, write_atomically
from realssa.storage.claims import Claim, read_record
from realssa.storage.disk import HARMLESS, require_space
from realssa.storage.listing import files_under
from realssa.workers import parallel_map

FORMATS: dict[FormatName, ExportFormat] = {
    "folders": folders.FORMAT,
    "look2hear": look2hear.FORMAT,
    "lhotse": lhotse.FORMAT,
    "webdataset": webdataset.FORMAT,
}
PART_ITEMS = 200

_SAMPLED_ITEMS = 4


def export(data: Path, format_name: FormatName, out: Path, split: str | None = None) -> FinishedExport:
    """Write the data set at `data`, or one split of it, to `out`. Running it again resumes an interrupted export."""
    data, out, chosen = data.expanduser().absolute(), out.expanduser().resolve(), FORMATS[format_name]
    if out.is_relative_to(data.resolve()):
        raise RealssaError(f"--out {out} lies inside the data set. Choose a folder outside {data}.")
    dataset = load(data, split)
    job = _describe(dataset, format_name, out)
    claim = Claim(out, job, "export", (f"{WORK}/{RECORD}", RECORD))
    if finished := _finished(claim):
        shutil.rmtree(out / WORK, ignore_errors=True)
        return finished
    items, work = ExportedItems(dataset, job.stems, out), out / WORK
    parts = dict(_parts(job.counts))
    _require_room(chosen, dataset, items, out, [span for name, span in parts.items() if not _done(work, name).exists()])
    with sole_writer(out):
        if finished := _finished(claim):
            return finished
        claim.take()
        left = [name for name in parts if not _done(work, name).exists()]
        tasks = ((format_name, work, name, list(items.at(parts[name]))) for name in left)
        list(parallel_map(write_part, tasks, "Exporting", len(left)))
        _move_into_place(chosen, out, {split: [n for n in parts if n.startswith(f"{split}-")] for split in job.counts})
        files, size = _extent(out)
        finished = FinishedExport(**dict(job), files=files, bytes=size)
        _put(out, RECORD, finished.model_dump_json(indent=1).encode())
        shutil.rmtree(work, ignore_errors=True)
    return finished


def write_part(format_name: FormatName, work: Path, part: str, items: list[ExportedItem]) -> None:
    """Write the items' files, and then their facts, which mark the part as done."""
    chosen, facts = FORMATS[format_name], [item.facts for item in items]

    def files() -> NamedContents:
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


def _finished(claim: Claim[Export]) -> FinishedExport | None:
    """The record, if the folder holds this very export, whole. Refuses one that holds anything else."""
    out = claim.folder
    if not (claim.found() and (out / RECORD).exists()):
        return None
    finished = read_record(FinishedExport, out / RECORD)
    if _extent(out) != (finished.files, finished.bytes):
        raise RealssaError(f"{out} holds this export, but its files have changed. Choose another --out.")
    return finished


def _extent(out: Path) -> tuple[int, int]:
    """How many files the export has, and their bytes."""
    files = [out / file for file in files_under(out) if file != RECORD and Path(file).name not in HARMLESS]
    return len(files), sum(file.stat().st_size for file in files)


def _require_room(chosen: ExportFormat, dataset: Dataset, items: ExportedItems, out: Path, spans: list[range]) -> None:
    """Estimate the size from a few items, which also shows before any writing whether the set can be read."""
    sampled = list(items.at(range(0, len(dataset), math.ceil(len(dataset) / _SAMPLED_ITEMS))))
    size = sum(len(content) for item in sampled for _, content in chosen.files(item))
    lengths = dataset.table["samples"].to_numpy()
    needed = size / sum(item.facts["samples"] for item in sampled) * sum(int(lengths[span].sum()) for span in spans)
    require_space(out, needed, "choose another --out, or export one --split")


def _move_into_place(chosen: ExportFormat, out: Path, parts: dict[str, list[str]]) -> None:
    """Every step can be repeated. The lists come last, so they never name a file that is not there."""
    work, joined = out / WORK, []
    for folder in list((work / "files").iterdir()):
        folder.rename(out / folder.name)
    for split, names in parts.items():
        facts = [each for name in names for each in json.loads(_done(work, name).read_bytes())]
        for name, content in chosen.lists(out, split, facts):
            _put(out, name, content)
            joined.append(content)
    if chosen.joined:
        _put(out, chosen.joined, b"".join(joined))


def _put(out: Path, name: str, content: bytes) -> None:
    with atomic_path(out / name, out / WORK) as temporary:
        temporary.write_bytes(content)
