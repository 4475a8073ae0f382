"""Mouth frames in a data set: each clip's are stored once, in blocks, as compressed differences between frames."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from realssa.corpora import Clip, Store
from realssa.datasets.shards import MEMBER, Member, ShardWriter, read_member
from realssa.simulation.recipe import Source
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME, Mouth

INDEX = "mouths/index.parquet"
BLOCK_FRAMES = 200
_SCHEMA = pa.schema([("block", pa.string()), ("shard", pa.string()), ("member", MEMBER)])


def blocks_of(source: Source) -> range:
    first, last = source.start // SAMPLES_PER_FRAME, (source.start + source.samples - 1) // SAMPLES_PER_FRAME
    return range(first // BLOCK_FRAMES, last // BLOCK_FRAMES + 1)


def in_step(frames: Mouth, first_frame: int, source: Source, samples: int) -> Mouth:
    """A source's frames on the timeline of a mixture of `samples`; the lips hold still before and after it.

    `frames` are the clip's from `first_frame` on.
    """
    clock = np.arange(samples // SAMPLES_PER_FRAME) - source.at // SAMPLES_PER_FRAME
    own = clock.clip(0, (source.samples - 1) // SAMPLES_PER_FRAME) + source.start // SAMPLES_PER_FRAME
    return frames.take(own - first_frame, axis=0, mode="clip")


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
    def __init__(self, index: Path) -> None:
        self._folder, self._index = index.parent.parent, pq.read_table(index, use_threads=False).combine_chunks()
        self._rows = {name: row for row, name in enumerate(self._index["block"].to_pylist())}

    def read(self, source: Source, samples: int) -> Mouth | None:
        """The source's lips in step with a mixture of `samples`, if the set holds them."""
        blocks = blocks_of(source)
        parts = list(self._blocks(source.clip, blocks))
        if not parts:
            return None
        return in_step(np.concatenate(parts) if parts[1:] else parts[0], blocks[0] * BLOCK_FRAMES, source, samples)

    def _blocks(self, clip: Clip, blocks: range) -> Iterator[Mouth]:
        for block in blocks:
            if (row := self._rows.get(_name(clip, block))) is None:
                return
            shard, member = (self._index[column][row].as_py() for column in ("shard", "member"))
            content = read_member(self._folder / shard, Member(**member))
            changes = pa.CompressedInputStream(pa.BufferReader(content), "zstd").read_buffer()
            frames = np.frombuffer(changes, np.uint8).reshape(-1, MOUTH_PX, MOUTH_PX).copy()
            for previous, frame in zip(frames, frames[1:], strict=False):  # noqa: RUF007
                frame += previous
            yield frames


def _name(clip: Clip, block: int) -> str:
    return f"{clip.digest}-{block:04d}"
