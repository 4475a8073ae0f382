"""Mouth frames in a data set: each clip's are stored once, in blocks, as compressed differences between frames."""

import itertools
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from realssa.corpora import Clip, Store
from realssa.datasets.shards import MEMBER, ShardMember, ShardWriter, read_member
from realssa.simulation.faces import own_frames
from realssa.simulation.recipe import Track
from realssa.storage.tars import read_span
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME, Mouth

INDEX = "mouths/index.parquet"
BLOCK_FRAMES = 200
_SCHEMA = pa.schema([("block", pa.string()), ("shard", pa.string()), ("member", MEMBER)])


def blocks_of(track: Track) -> range:
    """The blocks of its clip that hold a track's frames."""
    first, last = track.start // SAMPLES_PER_FRAME, (track.start + track.samples - 1) // SAMPLES_PER_FRAME
    return range(first // BLOCK_FRAMES, last // BLOCK_FRAMES + 1)


def write_mouths(path: Path, shard: str, clips: Iterable[tuple[Store, Clip, Sequence[int]]]) -> pa.Table:
    """Write the listed blocks of each clip to `path`, and give their rows of the index."""
    index = []
    with ShardWriter(path, "w") as tar:
        for store, clip, blocks in clips:
            frames = store.mouth(clip)
            for block in blocks:
                changes = np.diff(frames[block * BLOCK_FRAMES :][:BLOCK_FRAMES], axis=0, prepend=np.uint8(0))
                if len(changes):
                    content = pa.Codec("zstd", 1).compress(changes.tobytes(), asbytes=True)
                    name = _name(clip, block)
                    index.append({"block": name, "shard": shard, "member": tar.put(name, "delta.zst", content)})
    return pa.Table.from_pylist(index, _SCHEMA)


class StoredMouths:
    """The mouths of one data set, by the file `INDEX`."""

    def __init__(self, index: Path) -> None:
        self._folder, self._index = index.parent.parent, pq.read_table(index, use_threads=False).combine_chunks()
        self._rows = {name: row for row, name in enumerate(self._index["block"].to_pylist())}

    def read(self, track: Track) -> Mouth | None:
        """A track's own frames, if the set holds them."""
        blocks = list(itertools.takewhile(lambda block: _name(track.clip, block) in self._rows, blocks_of(track)))
        if not blocks:
            return None
        parts = [self.block(track.clip, block) for block in blocks]
        return own_frames(np.concatenate(parts) if len(parts) > 1 else parts[0], blocks[0] * BLOCK_FRAMES, track)

    def blocks_held(self, clip: Clip) -> list[int]:
        """Which of a clip's blocks are stored."""
        count = clip.samples // SAMPLES_PER_FRAME // BLOCK_FRAMES + 1
        return [block for block in range(count) if _name(clip, block) in self._rows]

    def block(self, clip: Clip, block: int) -> Mouth:
        """The frames of a block that is stored."""
        content = read_member(*self._place(clip, block))
        changes = pa.CompressedInputStream(pa.BufferReader(content), "zstd").read_buffer()
        frames = np.frombuffer(changes, np.uint8).reshape(-1, MOUTH_PX, MOUTH_PX).copy()
        for previous, frame in itertools.pairwise(frames):
            frame += previous
        return frames

    def is_labelled(self, clip: Clip, block: int) -> bool:
        """Whether the shard has this block's name where the index points."""
        shard, member = self._place(clip, block)
        header = read_span(shard, member.offset - tarfile.BLOCKSIZE, tarfile.BLOCKSIZE)
        return header.startswith(_name(clip, block).encode())

    def _place(self, clip: Clip, block: int) -> tuple[Path, ShardMember]:
        row = self._rows[_name(clip, block)]
        return self._folder / self._index["shard"][row].as_py(), ShardMember(**self._index["member"][row].as_py())


def _name(clip: Clip, block: int) -> str:
    return f"{clip.digest}-{block:04d}"
