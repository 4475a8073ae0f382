"""Tar shards whose members can be read at random, and the sound inside them."""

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
from realssa.storage.tars import read_span
from realssa.units import SAMPLE_RATE, Audio

FULL_SCALE = 32768
_MOST_FLAC_CHANNELS = 8


class ShardMember(NamedTuple):
    """Where one file of an item lies in its shard. The name leaves out the item's key."""

    name: str
    offset: int
    size: int
    crc32: int


MEMBER = pa.struct([("name", pa.string()), ("offset", pa.int64()), ("size", pa.int64()), ("crc32", pa.int64())])


class ShardWriter(tarfile.TarFile):
    """A tar file with no times or owners in it, so equal content gives equal bytes."""

    def put(self, key: str, name: str, content: bytes) -> ShardMember:
        """Add the member `key.name`."""
        header = tarfile.TarInfo(f"{key}.{name}")
        header.size = len(content)
        self.copybufsize = max(1, len(content))
        self.addfile(header, io.BytesIO(content))
        padded = -(-len(content) // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE
        return ShardMember(name, self.offset - padded, len(content), zlib.crc32(content))


def read_member(shard: Path, member: ShardMember) -> bytes:
    """The member's bytes, unless they are damaged."""
    content = read_span(shard, member.offset, member.size)
    if zlib.crc32(content) != member.crc32:
        raise RealssaError(
            f"{shard} is damaged. Copy it again, or move this one file away and repeat the `realssa generate` command."
        )
    return content


def to_pcm(signal: Audio) -> NDArray[np.int16]:
    """Samples within ±1 as 16 bits."""
    scaled = signal * np.float32(FULL_SCALE)
    return np.rint(scaled, out=scaled).astype(np.int16)


def from_pcm(pcm: NDArray[np.int16]) -> Audio:
    """The inverse of `to_pcm`."""
    return np.multiply(pcm, np.float32(1 / FULL_SCALE), dtype=np.float32, order="C")


def audio_suffix(microphones: int) -> str:
    """Of the files that `encode_audio` gives: FLAC holds only eight channels."""
    return "flac" if microphones <= _MOST_FLAC_CHANNELS else "wav"


def encode_audio(signal: Audio) -> bytes:
    """Microphones × samples, or just samples, as a file of 16 bits. Slower FLAC settings save only 1 % of the size."""
    pcm, file = to_pcm(np.atleast_2d(signal)), io.BytesIO()
    suffix = audio_suffix(len(pcm))
    soundfile.write(file, pcm.T, SAMPLE_RATE, format=suffix, compression_level=0.0 if suffix == "flac" else None)
    return file.getvalue()


def decode_audio(content: bytes) -> Audio:
    """Microphones × samples."""
    return from_pcm(soundfile.read(io.BytesIO(content), dtype="int16", always_2d=True)[0].T)
