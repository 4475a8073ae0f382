"""Cache files in blocks that each end in a checksum, so that any part can be read alone and still be trusted."""

import numpy as np
from numpy.typing import NDArray

_SALT = np.uint64(0x9E3779B97F4A7C15)  # with the block's number, so that zeroed and misplaced blocks fail


def checked_blocks(values: np.ndarray, block_bytes: int, first: int = 0) -> bytes:
    """The content of a file from its block `first` on. `block_bytes` is a multiple of 8; zeros fill the last block."""
    content = values.tobytes()
    words = np.frombuffer(content + bytes(-len(content) % block_bytes), "<u8").reshape(-1, block_bytes // 8)
    return np.column_stack([words, _checksums(words, first)]).tobytes()


def read_blocks(path: str, block_bytes: int, wanted: range) -> NDArray[np.uint8] | None:
    """Blocks × bytes, or None if the file is missing, cut short or damaged there."""
    rows = np.empty((len(wanted), block_bytes // 8 + 1), "<u8")
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            file.seek(wanted.start * (block_bytes + 8))
            whole = not rows.size or file.readinto(rows.data) == rows.nbytes
    except FileNotFoundError:
        return None
    words = rows[:, :-1]
    return words.view(np.uint8) if whole and (_checksums(words, wanted.start) == rows[:, -1]).all() else None


def _checksums(words: np.ndarray, first: int) -> np.ndarray:
    return words.sum(axis=1) + np.arange(first + 1, first + 1 + len(words), dtype=np.uint64) * _SALT
