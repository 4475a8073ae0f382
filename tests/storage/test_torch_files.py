"""Files of `torch.save`, in both of its formats."""

import pickle

import pytest
import torch

from realssa.media.mouth_arrays import array_blocks
from realssa.models.released import read_released
from realssa.storage.torch_files import read_torch_file


@pytest.fixture(params=[True, False], ids=["zip", "old"])
def saved(request, tmp_path):
    def save(content):
        torch.save(content, tmp_path / "file.pt", _use_new_zipfile_serialization=request.param)
        return tmp_path / "file.pt"

    return save


def test_tensors_views_and_plain_values_come_back(saved):
    whole = torch.arange(24.0).reshape(4, 6)
    tensors = {"whole": whole, "view": whole[1:, ::2].T, "empty": torch.ones(0), "own": torch.nn.Parameter(whole + 1)}
    tensors |= {str(kind): whole.to(kind) for kind in (torch.bfloat16, torch.float64, torch.uint8, torch.bool)}
    tensors |= torch.nn.BatchNorm1d(3).state_dict()
    found = read_torch_file(saved({"tensors": tensors, "state": torch.nn.ReLU().state_dict(), "notes": [3, "é", None]}))
    torch.testing.assert_close(found["tensors"], tensors, rtol=0, atol=0)
    assert found["notes"] == [3, "é", None] and found["state"] == {}


def test_a_file_that_names_code_is_refused(saved):
    with pytest.raises(pickle.UnpicklingError, match="print"):
        read_torch_file(saved({"function": print}))


@pytest.mark.parametrize("kept", [0, 10, 200, -4000, -1])
def test_an_old_file_that_is_cut_short_is_refused(tmp_path, kept):
    torch.save(torch.ones(2000), path := tmp_path / "file.pt", _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises((pickle.UnpicklingError, EOFError)):
        read_torch_file(path)


def test_mouth_frames_are_read_in_both_formats(saved):
    frames = torch.arange(2 * 96 * 96).reshape(2, 96, 96).to(torch.uint8)
    (block,) = array_blocks(saved(frames))
    assert block.tolist() == frames.tolist()


def test_released_weights_are_read_in_both_formats(saved):
    tensors = torch.nn.BatchNorm1d(3).state_dict()
    torch.testing.assert_close(read_released(saved({"model_state_dict": tensors})), tensors, rtol=0, atol=0)
