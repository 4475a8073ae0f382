"""Tar shards whose members can be read at random, and the FLAC inside them."""

import io
import tarfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import soundfile
from numpy.typing import NDArray

from realssa.errors import RealssaError
from realssa.units import SAMPLE_RATE, Audio

FULL_SCALE = 32768


class Member(NamedTuple):
    name: str
    offset: int
    size: int
    crc32: int


MEMBER = pa.struct([("name", pa.string()), ("offset", pa.int64()), ("size", pa.int64()), ("crc32", pa.int64())])


class ShardWriter(tarfile.TarFile):
    """A tar file with no times or owners in it, so equal content gives equal bytes."""

    def put(self, key: str, name: str, content: bytes) -> Member:
        """Add the member `key.name`."""
        header = tarfile.TarInfo(f"{key}.{name}")
        header.size = len(content)
        self.copybufsize = max(1, len(content))
        self.addfile(header, io.BytesIO(content))
        padded = -(-len(content) // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE
        return Member(name, self.offset - padded, len(content), zlib.crc32(content))


def read_member(shard: Path, member: Member) -> bytes:
    with shard.open("rb", buffering=0) as file:
        file.seek(member.offset)
        content = file.read(member.size)
    if zlib.crc32(content) != member.crc32:
        raise RealssaError(f"{shard} is damaged. Delete it and run the same `realssa generate` command again.")
    return content


def to_pcm(signal: Audio) -> NDArray[np.int16]:
    scaled = signal * np.float32(FULL_SCALE)
    return np.rint(scaled, out=scaled).astype(np.int16)


def from_pcm(pcm: NDArray[np.int16]) -> Audio:
    return np.multiply(pcm, np.float32(1 / FULL_SCALE), dtype=np.float32, order="C")


def encode_flac(signal: Audio) -> bytes:
    """Microphones × samples, or just samples, as 16-bit FLAC. Slower settings save only 1 % on these signals."""
    file = io.BytesIO()
    soundfile.write(file, to_pcm(signal).T, SAMPLE_RATE, format="FLAC", compression_level=0.0)
    return file.getvalue()


def decode_flac(content: bytes) -> Audio:
    """Microphones × samples."""
    return from_pcm(soundfile.read(io.BytesIO(content), dtype="int16", always_2d=True)[0].T)
