"""Reading what `torch.save` wrote, through PyTorch's weights-only loader."""

import pickle
from typing import IO, Any

import torch

_OLD_START = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"


class OldFormatError(Exception):
    """Its text reads on from the file's name."""


def read_torch_file(file: IO[bytes]) -> Any:
    """The tensors and plain values in a file, on the CPU."""
    is_old = file.read(len(_OLD_START)) == _OLD_START
    file.seek(0)
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        if not is_old:
            raise
        raise OldFormatError(
            "has the format from before PyTorch 1.6, which cannot be read safely. If you trust it, load it with "
            "`torch.load(FILE, weights_only=False)` and write it again with `torch.save`"
        ) from None
