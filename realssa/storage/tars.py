"""Uncompressed tar files, whose members are read at random by their offset and size."""

import tarfile
from pathlib import Path

from realssa.errors import RealssaError


def member_spans(archive: Path) -> dict[str, tuple[int, int]]:
    """Name → offset and size in bytes, for each plain file in a whole archive."""
    try:
        with tarfile.open(archive, "r:") as tar:
            spans = {member.name: (member.offset_data, member.size) for member in tar if member.isfile()}
            end = tar.offset
    except tarfile.TarError:
        raise _cut_short(archive) from None
    if any(read_span(archive, end, tarfile.BLOCKSIZE)):  # a whole archive ends in a block of zeros
        raise _cut_short(archive)
    return spans


def read_span(archive: Path, offset: int, size: int) -> bytes:
    """The content of the member that lies at `offset`."""
    with archive.open("rb") as file:
        file.seek(offset)
        content = file.read(size)
    if len(content) < size:
        raise _cut_short(archive)
    return content


def _cut_short(archive: Path) -> RealssaError:
    return RealssaError(f"{archive} is cut short, or is not a tar file. Copy or download it again.")
