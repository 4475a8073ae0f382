"""Ready mouth frames in .npy, .npz and .pt files. Nothing is ever unpickled."""

import math
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from realssa.media.containers import ArchivedFile, MediaFile, UnusableError
from realssa.units import MOUTH_PX, Mouth

ARRAY_SUFFIXES = (".npy", ".npz", ".pt")

_MODEL_PX = 88  # the middle of a crop, which is all that the lip encoders read
_BLOCK_FRAMES = 750
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def is_array_file(source: MediaFile) -> bool:
    """Whether the name ends in one of `ARRAY_SUFFIXES`."""
    return str(source).lower().endswith(ARRAY_SUFFIXES)


def array_blocks(source: MediaFile) -> Iterator[Mouth]:
    """The frames of an array file, half a minute at a time."""
    try:
        with ExitStack() as stack:
            file: IO[bytes] = source if isinstance(source, ArchivedFile) else stack.enter_context(source.open("rb"))
            file.seek(0)
            suffix = Path(str(source)).suffix.lower()
            if suffix == ".npz":
                file = stack.enter_context(_frames_member(zipfile.ZipFile(file), source))
            blocks = [_tensor(file, source)] if suffix == ".pt" else _npy_blocks(file)
            yield from (as_mouth(block, source) for block in blocks)
    except UnusableError:
        raise
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, pickle.UnpicklingError):
        raise UnusableError(source, "is unreadable (it does not hold one plain array of numbers)") from None


def as_mouth(frames: np.ndarray, origin: object) -> Mouth:
    """Grey or RGB frames of 96 or 88 pixels, from 0 to 255 or (floats) from 0 to 1, as a `Mouth`."""
    shape, floating = frames.shape, frames.dtype.kind == "f"
    if frames.ndim == 4:
        frames = np.moveaxis(frames, 1, 3) if shape[1] in (1, 3) else frames
        frames = frames @ _LUMA if frames.shape[3] == 3 else frames[..., 0] if frames.shape[3] == 1 else frames
    if frames.shape[1:] not in ((MOUTH_PX, MOUTH_PX), (_MODEL_PX, _MODEL_PX)) or not len(frames):
        raise UnusableError(origin, f"holds an array of shape {shape}, not frames × {MOUTH_PX} × {MOUTH_PX}")
    if frames.dtype != np.uint8:
        if not (frames.min() >= 0 and frames.max() < 255.5):
            raise UnusableError(origin, "holds values that are not pixels from 0 to 255")
        frames = np.rint(frames * 255 if floating and frames.max() < 1.001 else frames).astype(np.uint8)
    border = (MOUTH_PX - frames.shape[1]) // 2
    return np.pad(frames, ((0, 0), (border, border), (border, border)), "edge")


def _frames_member(archive: zipfile.ZipFile, source: MediaFile) -> IO[bytes]:
    names = archive.namelist()
    if "data.npy" not in names and len(names) != 1:
        raise UnusableError(source, "holds no array named 'data'")
    return archive.open("data.npy" if "data.npy" in names else names[0])


def _npy_blocks(file: IO[bytes]) -> Iterator[np.ndarray]:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(file)
    if dtype.kind not in "uif" or not shape:
        raise ValueError(dtype)
    step = max(shape[0], 1) if column_major else _BLOCK_FRAMES
    for at in range(0, max(shape[0], 1), step):
        block = (min(step, shape[0] - at), *shape[1:])
        values = np.frombuffer(file.read(math.prod(block) * dtype.itemsize), dtype)
        yield values.reshape(block, order="F" if column_major else "C")


def _tensor(file: IO[bytes], source: MediaFile) -> np.ndarray:
    import torch

    from realssa.storage.torch_files import OldFormatError, read_torch_file

    try:
        loaded = read_torch_file(file)
    except OldFormatError as error:
        raise UnusableError(source, str(error)) from None
    if not isinstance(loaded, torch.Tensor):
        raise ValueError(type(loaded))
    return loaded.detach().numpy()
