"""Unpacking an archive from elsewhere: only plain files, only inside the folder, and only once all are whole."""

import gzip
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from realssa.errors import RealssaError
from realssa.storage.disk import require_space
from realssa.terminal import progress


class DamagedError(RealssaError):
    """An archive that is corrupt or unsafe."""


def unpack(archive: Path, folder: Path) -> None:
    """Add the files of a zip or tar archive to `folder`."""
    staging = folder / ".unpacking"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        members = _zip_files(archive) if archive.suffix == ".zip" else _tar_files(archive)
        for name, size, content in progress(members, f"Unpacking {archive.name.lstrip('.')}"):
            place = PureWindowsPath(name)  # splits on both kinds of slash, and knows drives
            if place.anchor or ".." in place.parts or content is None:
                raise DamagedError(f"its member {name!r} is a link or lies outside the archive's folder")
            require_space(staging, size)
            path = staging.joinpath(*place.parts)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
        _merge(staging, folder)
    except (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise DamagedError(f"it is not a whole archive ({error})") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _zip_files(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                is_link = stat.S_ISLNK(member.external_attr >> 16)
                yield member.filename, member.file_size, None if is_link else archive.open(member)


def _tar_files(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    with tarfile.open(path) as archive:
        for member in archive:
            if not member.isdir():
                yield member.name, member.size, archive.extractfile(member) if member.isfile() else None


def _merge(source: Path, destination: Path) -> None:
    for path in list(source.iterdir()):
        if path.is_dir() and (destination / path.name).is_dir():
            _merge(path, destination / path.name)
        else:
            path.replace(destination / path.name)
