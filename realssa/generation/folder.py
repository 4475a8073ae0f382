"""A data set's folder while it is written.

A shard is done once its rows lie in the folder of unfinished work. When all are, the rows become the manifest, the
card is written and that folder goes. Several runs of one job can do this together, each with its own shards.
"""

import dataclasses
import json
import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from realssa.datasets import manifest, mouths
from realssa.datasets.card import (
    CARD,
    LOCATIONS,
    MANIFEST,
    UNFINISHED,
    Card,
    Job,
    LeftOut,
    Origin,
    SplitSize,
    parse_record,
    read_card,
)
from realssa.datasets.rows import Rows
from realssa.errors import RealssaError
from realssa.media.degradation import VideoFaults
from realssa.simulation.splits import narrow_test_note
from realssa.storage.atomic import atomic_path, write_atomically
from realssa.storage.claims import Claim
from realssa.units import SAMPLE_RATE

_RANGES = ["rt60_s", "rt60_measured_s", "drr_db", "target_distance_m", "near_distance_m", "far_distance_m"]
_RANGES += ["near_sir_db", "far_sir_db", "noise_sir_db", "event_sir_db", "gain_db"]
_RANGES += ["overlap", "target_speed_m_per_s", "near_speed_m_per_s", *VideoFaults._fields]


class Folder:
    """The folder `path`, for one `job`."""

    def __init__(self, path: Path, job: Job) -> None:
        self.path, self._job, self.work = path, job, path / UNFINISHED
        records = f"{UNFINISHED}/job.json", CARD
        self._claim = Claim(path, job, "data set", records, _read_job, may_differ=("format_version",))

    def holds_older_recipes(self) -> bool:
        """Whether the same command made this folder when recipes were drawn otherwise. Its manifest then stands."""
        found = dataclasses.replace(self._claim, may_differ=("format_version", "recipe_format")).found()
        if found is None or found.recipe_format == self._job.recipe_format:
            return False
        if not (self.path / MANIFEST).exists():
            raise RealssaError(
                f"{self.path} was begun by an earlier version of realssa, which draws other recipes. "
                "Finish it with that version, or choose another --out."
            )
        return True

    def finished(self) -> Card | None:
        """The card, if the job is complete here. Refuses a folder that holds anything else."""
        self._claim.found()
        card = read_card(self.path) if (self.path / CARD).exists() else None
        return card if card and not card.damaged_files(self.path) else None

    def lock(self) -> filelock.BaseFileLock:
        """Held while a run looks at the folder's state and changes it."""
        return filelock.FileLock(self.path / ".lock")

    def claim(self) -> None:
        """Mark the folder as this job's, and unfinished. Of a damaged set, the sound shards are kept."""
        self._claim.take()
        if not (self.path / CARD).exists():
            return
        damaged = read_card(self.path).damaged_files(self.path)
        if MANIFEST not in damaged:
            stored = Rows(self.path / MANIFEST)
            for rows in map(stored.whole, stored.shards()):
                if (shard := rows["shard"][0].as_py()) not in damaged:
                    self._record(shard, rows)
        (self.path / CARD).unlink()

    def note_locations(self, locations: Mapping[str, str]) -> None:
        """A finished set whose corpora have not moved may lie on a full or read-only disk."""
        file, content = self.path / LOCATIONS, json.dumps(locations, indent=1, sort_keys=True).encode()
        if not (file.exists() and file.read_bytes() == content):
            write_atomically(file, content)

    def is_done(self, shard: str) -> bool:
        """Whether the shard and its rows are there."""
        return self._rows_file(shard).exists() and (self.path / shard).exists()

    def write(self, shard: str, writer: Callable[..., pa.Table], *arguments: Any) -> None:
        """Make a shard with `writer(path, shard, *arguments)`, which gives its rows."""
        self._record(shard, self._put(self.path / shard, lambda path: writer(path, shard, *arguments)))

    def finish(self, audio: Sequence[str], faces: Sequence[str], left_out: LeftOut) -> Card:
        """Write the manifest, the index of the mouths and the card, once all these shards are done."""
        columns = ["recipe_hash", "split", "scene", "samples", "target_clip", "target_speaker", *_RANGES]
        table = pa.concat_tables(self._rows(shard).select(columns) for shard in audio)
        hashes = table["recipe_hash"].to_pylist()
        origin = Origin(**{field: getattr(self._job, field) for field in Origin.model_fields})
        header = manifest.Header(fingerprint=manifest.fingerprint(hashes), origin=origin, left_out=left_out)
        self._put(self.path / MANIFEST, lambda path: manifest.write_manifest(path, header, map(self._rows, audio)))
        self._put(self.path / mouths.INDEX, lambda path: pq.write_table(pa.concat_tables(map(self._rows, faces)), path))
        files = {name: (self.path / name).stat().st_size for name in (MANIFEST, mouths.INDEX, *audio, *faces)}
        card = Card(
            **dict(self._job),
            fingerprint=header.fingerprint,
            splits=_split_sizes(table),
            realised={scene: _ranges(table.filter(pc.field("scene") == scene)) for scene in self._job.scenes},
            remarks=origin.notes() + _test_notes(table.filter(pc.field("split") == "test")),
            left_out=left_out,
            files=files,
        )
        self._put(self.path / CARD, lambda path: path.write_bytes(card.model_dump_json(indent=1).encode()))
        return card

    def tidy(self) -> None:
        """Remove the unfinished work of a finished set."""
        shutil.rmtree(self.work, ignore_errors=True)

    def _rows_file(self, shard: str) -> Path:
        return self.work / f"{Path(shard).stem}.arrow"

    def _rows(self, shard: str) -> pa.Table:
        with pa.OSFile(str(self._rows_file(shard))) as file:
            return pa.ipc.open_stream(file, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()

    def _record(self, shard: str, rows: pa.Table) -> None:
        def write(path: Path) -> None:
            options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
            with path.open("wb") as file, pa.ipc.new_stream(file, rows.schema, options=options) as stream:
                stream.write_table(rows)

        self._put(self._rows_file(shard), write)

    def _put(self, path: Path, write: Callable[[Path], Any]) -> Any:
        """Write among the unfinished work, where a killed run's leavings are swept up, and then move into place."""
        with atomic_path(path, self.work) as temporary:
            return write(temporary)


def _read_job(path: Path) -> Job:
    return parse_record(Card if path.name == CARD else Job, path.read_bytes(), path)


def _split_sizes(table: pa.Table) -> dict[str, SplitSize]:
    """In the order of the rows."""
    sizes = {}
    for split in pc.unique(table["split"]).to_pylist():
        samples = table["samples"].filter(pc.equal(table["split"], split))
        sizes[split] = SplitSize(count=len(samples), hours=pc.sum(samples).as_py() / SAMPLE_RATE / 3600)
    return sizes


def _ranges(rows: pa.Table) -> dict[str, tuple[float, float]]:
    ranges = {}
    for name in _RANGES:
        values = pc.list_flatten(rows[name]) if pa.types.is_list(rows[name].type) else rows[name]
        low, high = pc.min_max(values).as_py().values()
        if low is not None and math.isfinite(low + high):
            ranges[name] = round(low, 3), round(high, 3)
    return ranges


def _test_notes(test: pa.Table) -> list[str]:
    clips, speakers = (pc.count_distinct(test[name]).as_py() for name in ("target_clip", "target_speaker"))
    note = narrow_test_note(len(test), clips, speakers)
    return [note] if note else []
