"""Files of `torch.save`, in both of its formats."""

import pytest
import torch

from realssa import RealssaError
from realssa.media.mouth_arrays import array_blocks
from realssa.models.released import read_released


class Writes:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("read", [read_released, lambda path: list(array_blocks(path))], ids=["weights", "mouths"])
@pytest.mark.parametrize(
    ("is_zip", "message"), [(True, "damaged|unreadable"), (False, r"before PyTorch 1\.6.*torch.save")]
)
def test_a_files_code_never_runs_and_an_old_format_is_named(tmp_path, read, is_zip, message):
    torch.save({"weight": Writes(tmp_path / "ran")}, tmp_path / "file.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(RealssaError, match=message):
        read(tmp_path / "file.pt")
    assert not (tmp_path / "ran").exists()
