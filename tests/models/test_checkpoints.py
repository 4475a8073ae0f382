import base64
import json
import os
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from realssa import models
from realssa.errors import RealssaError
from tests.models.golden import seeded_tensors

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


@pytest.mark.parametrize(("mixture", "mouth"), [(MIXTURE[0], MOUTH), (MIXTURE, MOUTH.float()), (MIXTURE, MOUTH[:, :0])])
def test_bad_tensors_are_named(saved, mixture, mouth):
    with pytest.raises(RealssaError, match="must be"):
        saved[0](mixture, mouth)


def test_the_small_encoder_sees_motion_and_not_appearance(saved):
    encoder, faint = saved[0].lip_encoder, MOUTH // 2
    face = torch.randint(100, (96, 96), dtype=torch.uint8)
    torch.testing.assert_close(encoder(faint + face), encoder(faint[..., 4:92, 4:92]), atol=1e-4, rtol=0)
    assert (encoder(faint) - encoder(faint.flip(1))).abs().max() > 0.01


def test_a_run_folder_and_a_name_as_typed_load_the_model(tmp_path):
    saved = models.save(models.create(" AV_DPRNN", lip_encoder="Small"), tmp_path / "model.safetensors")
    assert models.checksum(models.load("Av-Dprnn", tmp_path)) == saved
    assert models.listed(["Tiny,all", "mine:Net"]) == ["tiny", *(n for n in models.names() if n != "tiny"), "mine:Net"]


def assert_same_weights(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["tiny", "av-dprnn", "tests.training.users:Gain"])
def test_a_checkpoint_of_format_1_gives_the_output_and_checksum_that_it_gave(name, tmp_path):
    """The file holds what version 0.1.0 wrote and computed for these seeded weights."""
    stored = json.loads(Path(__file__).with_name("format_1_checkpoints.json").read_text())[name]
    tensors = {
        key: torch.tensor(np.random.RandomState(zlib.crc32(key.encode())).uniform(-0.2, 0.2, shape)).float()
        for key, (_, *shape) in stored["tensors"].items()
    }
    safetensors.torch.save_file(tensors, tmp_path / "old.safetensors", stored["header"])

    model = models.load(name, tmp_path / "old.safetensors")

    np.testing.assert_allclose(model(MIXTURE, MOUTH)[0, ::97].detach(), stored["every_97th_sample"], atol=1e-5)
    assert model.seen_in_training is None
    assert models.save(model, tmp_path / "new.safetensors") == stored["header"]["sha256"]
    assert_same_weights(models.load(name, tmp_path / "new.safetensors"), model)


def test_a_checkpoint_of_ours_needs_no_name_and_others_do(saved, tmp_path):
    model, path = saved
    for again in (models.load(path), models.load(None, tmp_path), models.load(checkpoint=str(path))):
        assert again.blueprint == model.blueprint
        assert_same_weights(again, model)
    torch.save(model.state_dict(), tmp_path / "plain.pt")
    for checkpoint in (tmp_path / "plain.pt", "released"):
        with pytest.raises(RealssaError, match="--model"):
            models.load(checkpoint)


@pytest.mark.parametrize("architecture", ["os:mkdir", "realssa.models.tiny:torch.load", "realssa.models.base:run"])
def test_a_checkpoint_alone_has_nothing_called_but_our_architectures(saved, architecture, tmp_path):
    model, path = saved
    model.blueprint = model.blueprint.model_copy(
        update={"architecture": architecture, "settings": {"path": str(tmp_path / "made")}}
    )
    models.save(model, path)
    with pytest.raises(RealssaError, match="only if you name it"):
        models.load(path)
    with pytest.raises(RealssaError, match="holds the model"):
        models.load("tiny", path)
    assert not (tmp_path / "made").exists()


def test_a_hub_address_names_one_file_of_one_repository(saved, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *place, **_: asked.append(place) or saved[1])
    monkeypatch.setenv("REALSSA_WEIGHTS", str(tmp_path / "weights"))
    models.save(models.create("tiny", hidden=4), tmp_path / "weights" / "model.safetensors")

    assert_same_weights(models.load("hf://lab/voices/model.safetensors"), saved[0])
    assert_same_weights(models.load("tiny", Path("hf://lab/voices/runs/a.safetensors")), saved[0])
    with pytest.raises(RealssaError, match="holds the model tiny"):
        models.load("falcon-release-big", "released")
    assert asked == [
        ("lab/voices", "model.safetensors"),
        ("lab/voices", "runs/a.safetensors"),
        ("JusperLee/Falcon-Big", "falcon-big.pt"),
    ]
    with pytest.raises(RealssaError, match="hf://owner/repo/file"):
        models.load("hf://lab/voices")


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."])
def test_weights_saved_from_a_wrapper_load(prefix, tmp_path):
    model = models.create("tiny")
    torch.save({"state_dict": model.state_dict(prefix=prefix), "epoch": 3}, tmp_path / "wrapped.pt")
    assert_same_weights(models.load("tiny", tmp_path / "wrapped.pt"), model)
    assert_same_weights(models.lip_encoder("small", tmp_path / "wrapped.pt"), model.lip_encoder)
    assert not models.start_from(models.create("tiny"), tmp_path / "wrapped.pt").fresh


class HasAModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.module, self.gain = nn.Linear(2, 2), nn.Linear(2, 1)


def test_a_part_that_is_called_module_keeps_its_name(tmp_path):
    model = HasAModule()
    for saved_from in (model, nn.DataParallel(model)):
        torch.save(saved_from.state_dict(), tmp_path / "own.pt")
        assert_same_weights(models.load(f"{__name__}:HasAModule", tmp_path / "own.pt"), model)


def test_the_digests_of_a_million_clips_travel_with_the_weights(saved):
    from realssa.datasets.overlap import Digests

    model, path = saved
    clips = np.sort(np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 2_000_000))  # by content and by name
    plain = models.checksum(model)
    assert models.save(model, path, Digests(clips, clips[:6000]).to_text()) == plain
    models.save(models.load(path), path)

    seen = models.load(path).seen_in_training
    assert np.array_equal(Digests.from_text(seen).clips, clips)
    assert models.start_from(model, path).seen == seen
    assert path.stat().st_size < 25e6
    assert safetensors.torch.load_file(path).keys() == model.state_dict().keys()
    path.write_bytes(path.read_bytes().replace(seen[100:132].encode(), base64.b64encode(bytes(24))))
    with pytest.raises(RealssaError, match="checksum"):
        models.load(path)


@settings(max_examples=8)
@given(*[st.tuples(st.sampled_from([4, 8]), st.integers(1, 2))] * 2)
def test_a_start_takes_exactly_the_tensors_that_fit(tmp_path_factory, old_size, new_size):
    old, new = (models.create("tiny", hidden=hidden, layers=layers) for hidden, layers in (old_size, new_size))
    models.save(old, path := tmp_path_factory.getbasetemp() / "start.safetensors")
    theirs, before = old.state_dict(), {key: value.clone() for key, value in new.state_dict().items()}

    start = models.start_from(new, path)

    fitting = [key for key, value in before.items() if key in theirs and theirs[key].shape == value.shape]
    assert (start.taken, set(start.fresh)) == (fitting, before.keys() - fitting)
    assert set(start.unused) == theirs.keys() - before.keys()
    assert all(
        torch.equal(value, (theirs if key in fitting else before)[key]) for key, value in new.state_dict().items()
    )
    assert all(key in start.report() for key in (*start.fresh, *start.unused))
    assert start.has_lips


def test_a_start_from_which_nothing_fits_is_refused(saved):
    for model, checkpoint, message in [(HasAModule(), saved[1], "No tensor"), (saved[0], "released", "no released")]:
        with pytest.raises(RealssaError, match=message):
            models.start_from(model, checkpoint)


def test_falcon_starts_from_the_authors_weights(shared, tmp_path, monkeypatch):
    authors = seeded_tensors(shared / "golden/falcon/tensors.csv")
    torch.save({"state_dict": authors}, tmp_path / "falcon.pt")
    monkeypatch.setenv("REALSSA_WEIGHTS", str(tmp_path))
    model, from_a_run = models.create("falcon"), models.create("falcon")

    start = models.start_from(model, "released")

    assert (list(start.fresh), start.has_lips, start.seen) == (["offset"], True, None)
    assert all(key.endswith((".0.weight", ".0.bias")) for key in start.unused)  # of the global norms
    for ours, theirs in {
        "encoder.weight": "encoder.conv.conv.weight",
        "bottleneck.0.weight": "audio_bottleneck.pre_norm.cumulate_ln.gain",
        "bottleneck.2.weight": "audio_bottleneck.conv.weight",
    }.items():
        assert torch.equal(model.get_parameter(ours).flatten(), authors[f"audio_model.{theirs}"].flatten())
    assert models.why_not_streaming(model) is None
    models.save(models.load("falcon-release", "released"), tmp_path / "run.safetensors")
    assert models.start_from(from_a_run, tmp_path / "run.safetensors").taken == start.taken
    for weights in ("released", tmp_path / "falcon.pt", tmp_path / "run.safetensors"):
        assert_same_weights(models.lip_encoder("resnet", weights), model.lip_encoder)
    with pytest.raises(RealssaError, match=r"does not fit.*falcon-release"):
        models.load("falcon", tmp_path / "falcon.pt")


def test_what_the_release_of_dolphin_lacks_is_not_said_to_be_taken(shared, tmp_path):
    safetensors.torch.save_file(seeded_tensors(shared / "golden/dolphin/tensors.csv"), tmp_path / "authors")
    start = models.start_from(models.create("dolphin"), tmp_path / "authors")
    assert {key.partition(".")[0] for key in start.fresh} == {"auxiliary"}
    assert start.has_lips


def test_a_lip_encoder_with_weights_is_frozen_and_a_random_one_is_not(tmp_path):
    safetensors.torch.save_file(models.lip_encoder("resnet").state_dict(), tmp_path / "lips.safetensors")
    frozen, random = models.lip_encoder("ResNet", tmp_path / "lips.safetensors"), models.lip_encoder("small")
    before = frozen(MOUTH)

    nn.ModuleList([frozen, random]).train()

    assert torch.equal(frozen(MOUTH), before)
    assert (frozen(MOUTH).requires_grad, random(MOUTH).requires_grad, random.training) == (False, True, True)
    with pytest.raises(RealssaError, match="lip encoder small"):
        models.lip_encoder("small", tmp_path / "lips.safetensors")
    with pytest.raises(RealssaError, match="lip_weights"):
        models.prepare_lips(HasAModule(), tmp_path / "lips.safetensors")
