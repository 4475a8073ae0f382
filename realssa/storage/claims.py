"""Claiming an output folder for one job, so that the same job goes on there and any other is refused."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pydantic

from realssa.errors import RealssaError
from realssa.storage.atomic import discard_partials, sole_writer, write_atomically
from realssa.storage.disk import HARMLESS

_NAMED_DIFFERENCES = 3
_LONGEST_VALUE = 60


@dataclasses.dataclass(frozen=True)
class Claim[Record: pydantic.BaseModel]:
    """One job's claim on a folder. The job is a record of everything that decides the folder's content."""

    folder: Path
    job: Record
    what: str
    """For messages: "data set", "export", "run"."""
    files: tuple[str, ...]
    """Where a job's record may lie in the folder, in the order of writing. `take` writes the first."""
    read: Callable[[Path], Record] | None = None
    """Reads one of `files`, and migrates it. By default the job's own fields are read, and any others ignored."""
    own_files: tuple[str, ...] | None = None
    """What an unclaimed folder must not hold. None means anything that is visible."""
    may_differ: tuple[str, ...] = ()
    """Dotted names of fields, or of groups of them, that are not compared."""

    def found(self) -> Record | None:
        """This job's record in the folder, or None if the folder is free. Any other content is refused."""
        if self.folder.exists() and not self.folder.is_dir():
            raise RealssaError(f"{self.folder} is a file. Name a folder as --out.")
        # Look in the order in which another part of this job writes, so that it is never taken for a stranger.
        occupants, record = self._occupants(), None
        for name in self.files:
            with suppress(FileNotFoundError):
                record = (self.read or self._read)(self.folder / name)
        if record is not None:
            self._require_same(record)
        elif occupants:
            raise RealssaError(
                f"{self.folder} is not empty: it holds {occupants[0]}, which is not this {self.what}'s. "
                "Choose another --out."
            )
        return record

    def take(self) -> None:
        """Mark the folder as this job's. The caller holds a lock on it."""
        self.found()
        for name in self.own_files or ():
            discard_partials(self.folder / name)
        write_atomically(self.folder / self.files[0], self.job.model_dump_json(indent=1))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Take the folder, and keep other processes out of it until the block ends."""
        self.found()  # a stranger's folder is not given a lock file
        with sole_writer(self.folder):
            self.take()
            yield

    def _occupants(self) -> list[str]:
        names = sorted(path.name for path in self.folder.iterdir()) if self.folder.exists() else []
        if self.own_files is not None:
            return [name for name in names if name in self.own_files]
        return [name for name in names if not name.startswith(".") and name not in HARMLESS]

    def _read(self, path: Path) -> Record:
        return read_record(type(self.job), path, whole=False)

    def _require_same(self, record: Record) -> None:
        ignored = tuple(f"{name}." for name in self.may_differ)
        changes = [
            _change(key, *values)
            for key, values in differences(record, self.job).items()
            if not f"{key}.".startswith(ignored)
        ]
        if changes:
            listed = "; ".join(changes[:_NAMED_DIFFERENCES])
            raise RealssaError(f"{self.folder} holds a different {self.what}: its {listed}. Choose another --out.")


def read_record[Record: pydantic.BaseModel](kind: type[Record], path: Path, whole: bool = True) -> Record:
    """A JSON record that realssa wrote. Unless it is read `whole`, fields that `kind` lacks are ignored."""
    try:
        fields = dict(json.loads(path.read_bytes()))
        return kind.model_validate({key: fields[key] for key in fields if whole or key in kind.model_fields})
    except (ValueError, TypeError):
        raise RealssaError(
            f"{path} is damaged, or from a later version of realssa. Upgrade realssa, or choose another --out."
        ) from None


def differences(found: pydantic.BaseModel, wanted: pydantic.BaseModel) -> dict[str, tuple[Any, Any]]:
    """Dotted field name → its value in `found` and in `wanted`, for each of `wanted`'s fields that differs."""
    fields = set(type(wanted).model_fields)
    return dict(_differing(found.model_dump(mode="json", include=fields), wanted.model_dump(mode="json"), ""))


def _differing(found: Mapping[str, Any], wanted: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key in {**wanted, **found}:
        there, here = found.get(key), wanted.get(key)
        if isinstance(there, dict) and isinstance(here, dict):
            yield from _differing(there, here, f"{prefix}{key}.")
        elif there != here:
            yield prefix + key, (there, here)


def _change(key: str, there: Any, here: Any) -> str:
    if max(len(str(there)), len(str(here))) > _LONGEST_VALUE:
        return f"{key} differs"
    return f"{key} is {there}, not {here}"
