"""Cache files in blocks that each end in a checksum, so that any part can be read alone and still be trusted.

A block's 64-bit words, with that last one, add up to its number, counted from 1. So a zeroed or misplaced block fails.
"""

import io

import numpy as np
from numpy.typing import NDArray


def checked_blocks(values: np.ndarray, block_bytes: int, first: int = 0) -> bytes:
    """The content of a file from its block `first` on. `block_bytes` is a multiple of 8; zeros fill the last block."""
    content = values.tobytes()
    words = np.frombuffer(content + bytes(-len(content) % block_bytes), "<u8").reshape(-1, block_bytes // 8)
    numbers = np.arange(first + 1, first + 1 + len(words), dtype=np.uint64)
    return np.column_stack([words, numbers - words.sum(axis=1)]).tobytes()


def read_blocks(path: str, block_bytes: int, wanted: range) -> NDArray[np.uint8] | None:
    """Blocks × bytes, or None if the file is missing, cut short or damaged there."""
    rows = np.empty((len(wanted), block_bytes // 8 + 1), "<u8")
    try:
        with io.FileIO(path) as file:
            file.seek(wanted.start * (block_bytes + 8))
            size = file.readinto(rows.data) if wanted else 0
    except FileNotFoundError:
        return None
    sound = size == rows.nbytes and rows.sum(axis=1).tolist() == list(range(wanted.start + 1, wanted.stop + 1))
    return rows[:, :-1].view(np.uint8) if sound else None
