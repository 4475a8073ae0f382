"""A data set's folder while it is written.

A shard is done once its rows lie in the folder of unfinished work. When all are, the rows become the manifest, the
card is written and that folder goes. Several runs of one job can do this together, each with its own shards.
"""

import contextlib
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
    Origin,
    SplitSize,
    parse_record,
    read_card,
)
from realssa.errors import RealssaError
from realssa.generation.plan import LeftOut
from realssa.storage.atomic import atomic_path, write_atomically
from realssa.storage.disk import HARMLESS
from realssa.units import SAMPLE_RATE

_RANGES = ["rt60_s", "rt60_measured_s", "drr_db", "target_distance_m", "near_distance_m", "far_distance_m"]
_RANGES += ["near_sir_db", "far_sir_db", "noise_sir_db", "event_sir_db", "gain_db"]


class Folder:
    def __init__(self, path: Path, job: Job) -> None:
        self.path, self._job, self.work = path, job, path / UNFINISHED
        self._claim = self.work / "job.json"

    def finished(self) -> Card | None:
        """The card, if the job is complete here. Refuses a folder that holds anything else."""
        # In the order in which another part of this job writes them, so that it cannot be mistaken for a stranger.
        occupied = self.path.exists() and any(n.name[0] != "." and n.name not in HARMLESS for n in self.path.iterdir())
        found = None
        with contextlib.suppress(FileNotFoundError):
            found = parse_record(Job, self._claim.read_bytes(), self._claim)
        if card := read_card(self.path) if (self.path / CARD).exists() else None:
            found = card.job
        if found and found != self._job:
            fields = ", ".join(f for f in Job.model_fields if getattr(found, f) != getattr(self._job, f))
            raise RealssaError(
                f"{self.path} holds a different data set (it differs in {fields}). Choose another --out, or delete it."
            )
        if occupied and not found:
            raise RealssaError(f"{self.path} is not empty, and is not a data set. Choose another --out.")
        return card if card and not card.damaged_files(self.path) else None

    def lock(self) -> filelock.BaseFileLock:
        """Held while a run looks at the folder's state and changes it."""
        return filelock.FileLock(self.path / ".lock")

    def claim(self) -> None:
        """Mark the folder as this job's, and unfinished. Of a damaged set, the sound shards are kept."""
        write_atomically(self._claim, self._job.model_dump_json())
        if not (self.path / CARD).exists():
            return
        damaged = read_card(self.path).damaged_files(self.path)
        if MANIFEST not in damaged:
            file, _ = manifest.open_manifest(self.path / MANIFEST)
            for rows in map(file.read_row_group, range(file.num_row_groups)):
                if (shard := rows["shard"][0].as_py()) not in damaged:
                    self._record(shard, rows)
        (self.path / CARD).unlink()

    def note_locations(self, locations: Mapping[str, str]) -> None:
        """A finished set whose corpora have not moved may lie on a full or read-only disk."""
        file, content = self.path / LOCATIONS, json.dumps(locations, indent=1, sort_keys=True).encode()
        if not (file.exists() and file.read_bytes() == content):
            write_atomically(file, content)

    def is_done(self, shard: str) -> bool:
        return self._rows_file(shard).exists() and (self.path / shard).exists()

    def write(self, shard: str, writer: Callable[..., pa.Table], *arguments: Any) -> None:
        """Make a shard with `writer(path, shard, *arguments)`, which gives its rows."""
        self._record(shard, self._put(self.path / shard, lambda path: writer(path, shard, *arguments)))

    def finish(self, audio: Sequence[str], faces: Sequence[str], left_out: LeftOut) -> Card:
        hashes, sizes, realised = self._summary(audio)
        origin = Origin(**{field: getattr(self._job, field) for field in Origin.model_fields})
        header = manifest.Header(fingerprint=manifest.fingerprint(hashes), origin=origin, left_out=left_out)
        self._put(self.path / MANIFEST, lambda path: manifest.write_manifest(path, header, map(self._rows, audio)))
        self._put(self.path / mouths.INDEX, lambda path: pq.write_table(pa.concat_tables(map(self._rows, faces)), path))
        files = {name: (self.path / name).stat().st_size for name in (MANIFEST, mouths.INDEX, *audio, *faces)}
        card = Card(
            **dict(self._job), fingerprint=header.fingerprint, splits=sizes, realised=realised,
            remarks=origin.notes(), left_out=left_out, files=files,
        )  # fmt: skip
        self._put(self.path / CARD, lambda path: path.write_bytes(card.model_dump_json(indent=1).encode()))
        return card

    def tidy(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)

    def _summary(self, audio: Sequence[str]) -> tuple[list[str], dict[str, SplitSize], dict[str, dict[str, Any]]]:
        columns = ["recipe_hash", "split", "scene", "samples", *_RANGES]
        table = pa.concat_tables(self._rows(shard).select(columns) for shard in audio)
        totals = table.group_by("split", use_threads=False).aggregate([("samples", "count"), ("samples", "sum")])
        sizes = {
            row["split"]: SplitSize(count=row["samples_count"], hours=row["samples_sum"] / SAMPLE_RATE / 3600)
            for row in totals.to_pylist()
        }
        realised: dict[str, dict[str, Any]] = {scene: {} for scene in self._job.scenes}
        for scene, ranges in realised.items():
            rows = table.filter(pc.field("scene") == scene)
            for name in _RANGES:
                values = pc.list_flatten(rows[name]) if pa.types.is_list(rows[name].type) else rows[name]
                low, high = pc.min_max(values).as_py().values()
                if low is not None and math.isfinite(low + high):
                    ranges[name] = round(low, 3), round(high, 3)
        return (
            table["recipe_hash"].to_pylist(),
            {s: sizes[s] for s in dict.fromkeys(a.split("/")[0] for a in audio)},
            realised,
        )

    def _rows_file(self, shard: str) -> Path:
        return self.work / f"{Path(shard).stem}.arrow"

    def _rows(self, shard: str) -> pa.Table:
        with pa.OSFile(str(self._rows_file(shard))) as file:
            return pa.ipc.open_stream(file).read_all()

    def _record(self, shard: str, rows: pa.Table) -> None:
        def write(path: Path) -> None:
            options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
            with path.open("wb") as file, pa.ipc.new_stream(file, rows.schema, options=options) as stream:
                stream.write_table(rows)

        self._put(self._rows_file(shard), write)

    def _put(self, path: Path, write: Callable[[Path], Any]) -> Any:
        """Write among the unfinished work, where a killed run's leavings are swept up, and then move into place."""
        with atomic_path(path, self.work) as temporary:
            return write(temporary)
