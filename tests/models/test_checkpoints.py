import os
import sys

import pytest
import safetensors.torch
import torch

from realssa import models
from realssa.errors import RealssaError

MOUTH = torch.arange(3 * 96 * 96).view(1, 3, 96, 96).remainder(251).byte()
MIXTURE = torch.arange(1920.0).sin()[None]


@pytest.fixture
def saved(tmp_path):
    model = models.create("tiny", hidden=8, layers=1)
    models.save(model, tmp_path / "model.safetensors")
    return model, tmp_path / "model.safetensors"


def test_a_checkpoint_rebuilds_its_model(saved):
    model, path = saved
    again = models.load("tiny", path)
    assert torch.equal(again(MIXTURE, MOUTH), model(MIXTURE, MOUTH))
    assert (
        models.checksum(again) == models.checksum(model) != models.checksum(models.create("tiny", hidden=8, layers=1))
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b'layers\\":1', b'layers\\":2'), "checksum"),
        (lambda data: data[:-100], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: data.replace(b'checkpoint":"2', b'checkpoint":"7'), "format 7"),
    ],
)
def test_a_damaged_checkpoint_is_refused(saved, change, message):
    path = saved[1]
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(RealssaError, match=f"{path.name}.*{message}"):
        models.load("tiny", path)


def test_a_checkpoint_of_another_model_or_none_is_refused(saved):
    for checkpoint, message in [
        (saved[1], "--model tiny"),
        ("absent.pt", "not a file"),
        ("released", "falcon-release"),
    ]:
        with pytest.raises(RealssaError, match=message):
            models.load("falcon", checkpoint)


def test_a_file_is_never_unpickled(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"state_dict": MakesAFolder()}, tmp_path / "falcon.pt")
    with pytest.raises(RealssaError, match="not a file of weights"):
        models.load("falcon-release", tmp_path / "falcon.pt")
    assert not (tmp_path / "made").exists()


def test_a_users_model_comes_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "my_extractor.py").write_text("import torch\ndef build(size=2): return torch.nn.Linear(size, 1)\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    model = models.create("my_extractor:build", size=5)
    models.save(model, "ours.safetensors")
    assert torch.equal(models.load("my_extractor:build", "ours.safetensors").weight, model.weight)
    safetensors.torch.save_file({"weight": torch.ones(1, 2), "bias": torch.ones(1)}, "plain.safetensors")
    assert models.load("my_extractor:build", "plain.safetensors")(torch.ones(2)).item() == 3


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("falkon", {}, "Choose from .*falcon"),
        ("tiny", {"width": 3}, "width is not a setting"),
        ("tiny", {"lip_encoder": "big"}, "resnet, small"),
        ("no_such_module:build", {}, "no module no_such_module"),
        ("fractions:Fraction", {}, "must return"),
    ],
)
def test_a_bad_name_or_setting_is_named(name, settings, message):
    with pytest.raises(RealssaError, match=message):
        models.create(name, **settings)


@pytest.mark.parametrize(("mixture", "mouth"), [(MIXTURE[0], MOUTH), (MIXTURE, MOUTH.float()), (MIXTURE, MOUTH[:, :0])])
def test_bad_tensors_are_named(saved, mixture, mouth):
    with pytest.raises(RealssaError, match="must be"):
        saved[0](mixture, mouth)


def test_the_small_encoder_sees_motion_and_not_appearance(saved):
    encoder, faint = saved[0].lip_encoder, MOUTH // 2
    face = torch.randint(100, (96, 96), dtype=torch.uint8)
    torch.testing.assert_close(encoder(faint + face), encoder(faint[..., 4:92, 4:92]), atol=1e-4, rtol=0)
    assert (encoder(faint) - encoder(faint.flip(1))).abs().max() > 0.01


def test_an_accelerated_model_gives_the_same_outputs(saved):
    model = saved[0]
    run, lips = models.accelerate(model), model.lip_encoder(MOUTH)
    assert torch.equal(run(MIXTURE, MOUTH), model(MIXTURE, MOUTH))
    assert torch.equal(run.outputs(MIXTURE, lips).encoding, model.outputs(MIXTURE, lips).encoding)


def test_a_run_folder_and_a_name_as_typed_load_the_model(tmp_path):
    saved = models.save(models.create(" AV_DPRNN", lip_encoder="Small"), tmp_path / "model.safetensors")
    assert models.checksum(models.load("Av-Dprnn", tmp_path)) == saved
    assert models.listed(["Tiny,all", "mine:Net"]) == ["tiny", *(n for n in models.names() if n != "tiny"), "mine:Net"]
