"""Finding a set's files, in folders whose names may be in any letter case, and reading its JSON and sound."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from realssa.errors import RealssaError
from realssa.media.containers import MediaFile, UnusableError
from realssa.storage.disk import file_sha256
from realssa.storage.listing import visible_entries
from realssa.units import SAMPLE_RATE, Audio


class FilesByName(dict[str, str]):
    """Name without suffix → absolute path. Asking for a name that is not there says which file is missing."""

    def __init__(self, folder: Path, suffix: str) -> None:
        self._folder, self._suffix = folder, suffix

    def __missing__(self, stem: str) -> str:
        raise RealssaError(f"{self._folder / (stem + self._suffix)} is missing. Copy or unpack the data set again.")


def child(folder: Path, name: str) -> Path | None:
    """The subfolder `name`, given in lower case."""
    return next((path for cased in (name, name.upper(), name.title()) if (path := folder / cased).is_dir()), None)


def by_stem(parent: Path, name: str, suffixes: tuple[str, ...] = (".wav", ".flac")) -> FilesByName:
    """The files of these kinds in the subfolder `name`. There must be some."""
    folder = child(parent, name)
    stems = FilesByName(folder or parent / name, suffixes[0])
    for entry in visible_entries(folder) if folder else ():
        if entry.name.lower().endswith(suffixes):
            stems.setdefault(entry.name.rpartition(".")[0], entry.path)
    if not stems:
        raise RealssaError(f"{parent / name} holds no {suffixes[0]} files. Copy or unpack the data set again.")
    return stems


def content_hash(path: Path) -> str:
    """32 hex digits of a file's bytes."""
    return file_sha256(path)[:32]


def parse_object(content: str | bytes, origin: object) -> dict[str, Any]:
    """A JSON object. Errors name `origin`."""
    try:
        record = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UnusableError(origin, f"is not valid JSON ({error})") from None
    if not isinstance(record, dict):
        raise UnusableError(origin, "is not a JSON object")
    return record


def text_of(record: dict[str, Any], key: str) -> str:
    """A record's text or whole number on one line, or "" if it has none under `key`."""
    value = record.get(key)
    if isinstance(value, float) and value.is_integer():  # as pandas saves a column of whole numbers with a gap
        value = int(value)
    return " ".join(str(value).split()) if isinstance(value, str | int) else ""


def read_channels(source: MediaFile) -> Audio:
    """Channels × samples at 16 kHz."""
    with _opened(source) as file:
        samples, rate = file.read(dtype="float32", always_2d=True), file.samplerate
    if rate != SAMPLE_RATE:
        import soxr

        samples = soxr.resample(samples, rate, SAMPLE_RATE)
    return np.ascontiguousarray(samples.T)


def count_samples(source: MediaFile) -> int:
    """The length at 16 kHz."""
    with _opened(source) as file:
        if not file.frames:
            raise UnusableError(source, "holds no sound")
        return round(file.frames * SAMPLE_RATE / file.samplerate)


@contextmanager
def _opened(source: MediaFile) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(source) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise UnusableError(source, f"is unreadable ({error.error_string.rstrip('.')})") from None
