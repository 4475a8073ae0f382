"""A built-in name, a model file and MODULE:FACTORY: one way in, and one way to call."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import realssa
from realssa import models
from realssa.benchmark.profiler import profile
from realssa.errors import RealssaError
from realssa.provenance import changed_modules
from realssa.training import TrainingRequest, plan_training, train

CODE = """
import torch
from torch import nn
from realssa import models
from lab_helper import squash

class Sized(models.ModelSettings):
    H: int = 3

class Gate(models.Extractor):
    Settings = Sized
    def __init__(self, settings, lip_encoder):
        super().__init__(settings, lip_encoder)
        self.gain = nn.Linear(lip_encoder.width, settings.H)
    def separate(self, mixture, lips):
        gain = squash(self.gain(lips).sum(-1)).repeat_interleave(640, 1)[:, : mixture.shape[-1]]
        return gain * (mixture.mean(1) if self.microphones > 1 else mixture)

class OnlyForward(models.Extractor):
    def __init__(self, settings, lip_encoder):
        super().__init__(settings, lip_encoder)
        self.gain = nn.Linear(lip_encoder.width, 1)
    def forward(self, mixture, mouth):
        return mixture * self.gain(self.lip_encoder(mouth)).mean(1)

class Doubled(Gate):
    def forward(self, mixture, mouth):
        return 2 * super().forward(mixture, mouth)

class ByKeywords(Gate):
    def __init__(self, size):
        super().__init__(Sized(H=size), models.lip_encoder("small"))

class Empty(models.Extractor):
    pass

class CallsUp(models.Extractor):
    def forward(self, mixture, mouth):
        return super().forward(mixture, mouth)

class LastMicrophone(nn.Module):
    def forward(self, mixture, mouth):
        return mixture.mul_(2)[:, -1]

class OwnLips(nn.Module):
    def __init__(self, lip_encoder="small"):
        super().__init__()
        self.eyes, self.gain = models.lip_encoder(lip_encoder), nn.Parameter(torch.ones(7))
    def forward(self, mixture, mouth):
        return mixture * self.eyes(mouth).mean() * self.gain.sum()

def linear(size=2):
    import lab_late
    return nn.Linear(size, lab_late.OUTPUTS)

def swallows(**settings):
    return nn.Identity()
"""
MIXTURE = torch.arange(1920.0).sin()[None]
MOUTH = torch.arange(3 * 96 * 96).view(1, 3, 96, 96).remainder(251).byte()


def forget_the_lab():
    for module in ("lab", "lab_helper", "lab_late"):
        sys.modules.pop(module, None)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A user's project, which is the working folder."""
    (folder := tmp_path / "project").mkdir()
    (folder / "lab.py").write_text(CODE)
    (folder / "lab_helper.py").write_text("def squash(x):\n    return x.sigmoid()\n")
    (folder / "lab_late.py").write_text("OUTPUTS = 1\n")
    (folder / "mine.toml").write_text('base = "tiny"\narchitecture = "lab:Gate"\n[model]\nH = 5\n')
    monkeypatch.chdir(folder)
    yield folder
    forget_the_lab()


def test_a_file_inherits_from_its_bases_and_finds_its_code_from_any_folder(lab, monkeypatch):
    (lab / "more").mkdir()
    (lab / "more/Wide.TOML").write_text('base = "../mine.toml"\ncausal = false\n[training]\nlearning_rate = 0.5\n')
    monkeypatch.chdir(lab.parent)

    found = models.describe("project/more/Wide.TOML")
    model = models.create(found)

    assert (found.name, found.architecture, found.released) == ("Wide", "lab:Gate", None)
    assert found.training == models.describe("tiny").training | {"learning_rate": 0.5}
    assert model.blueprint.settings == {"causal": False, "H": 5, "lip_encoder": "small"}
    assert model.gain.weight.shape == (5, 512)


def test_a_file_cannot_pass_for_the_built_in_model_of_its_name(lab):
    (lab / "Tiny.toml").write_text('architecture = "tiny"\n')
    assert models.create(name="Tiny.toml").blueprint.name == "Tiny.toml"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no code"),
        ('base = "tinny"', "bad.toml: base: there is no model 'tinny'"),
        ('base = "bad.toml"', "its own base"),
        ('base = "gone.toml"', "no model file .*gone.toml"),
        ('architecture = "Gate"', "bad.toml: architecture = 'Gate' is not of the form MODULE:NAME"),
        ('architecture = "lab:Gone"', "bad.toml: architecture: the module lab has no Gone"),
        ('architecture = "lab:torch"', "builds no model"),
        ('architecture = "lab:Empty"', "Define separate"),
        ('base = "tiny"\nhidden = 3', "bad.toml: hidden is not a setting"),
        ('base = "tiny"\n[model]\nwidth = 3', "bad: width is not a setting"),
        ('architecture = "lab:linear"\nlip_encoder = "small"', "lip_encoder is not a setting"),
        ('base = "av-dprnn"\n[model]\nmicrophones = 2', "hears one microphone"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(lab, text, message):
    (lab / "bad.toml").write_text(text)
    with pytest.raises(RealssaError, match=message):
        models.create("bad.toml")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("falkon", {}, "Choose from .*falcon"),
        ("tiny", {"lip_encoder": "big"}, "resnet, small"),
        ("tiny", {"microphones": 17}, "microphones = 17"),
        ("dolphin", {"microphones": 2}, "hears one microphone"),
        ("no_such_module:build", {}, "no module no_such_module"),
        ("fractions:Fraction", {}, "must return"),
        ("lab:linear", {"size": "big"}, r"lab.py:\d+ with TypeError"),
        ("lab:linear", {"lip_encoder": "small"}, "lip_encoder is not a setting"),
        ("lab:swallows", {"lip_encoder": "small"}, "does not use lip_encoder"),
        ("lab:LastMicrophone", {"microphones": 0}, "microphones = 0"),
    ],
)
def test_an_option_that_cannot_be_used_is_refused(lab, name, settings, message):
    with pytest.raises(RealssaError, match=message):
        models.create(name, **settings)


@pytest.mark.parametrize("name", ["tiny", "mine.toml", "lab:Gate", "lab:OnlyForward", "lab:OwnLips"])
def test_the_lip_encoder_that_is_asked_for_is_used_and_can_be_frozen(lab, name):
    models.save(donor := models.create("tiny", hidden=4), "donor.safetensors")
    assert models.lip_encoder_of(models.create(name, lip_encoder="lip_autoencoder")).name == "lip-autoencoder"
    model = models.create(name, lip_encoder="small")

    assert not models.prepare_lips(model)
    assert models.prepare_lips(model, "donor.safetensors")
    assert torch.equal(models.lip_encoder_of(model.train())(MOUTH), donor.lip_encoder(MOUTH))


@pytest.mark.parametrize(("name", "is_cached"), [("mine.toml", True), ("lab:OnlyForward", False)])
def test_a_users_extractor_trains_with_frozen_lips_and_the_contrastive_loss(
    lab, demo_set, monkeypatch, name, is_cached
):
    monkeypatch.setenv("REALSSA_CACHE", str(lab / "cache"))
    models.save(donor := models.create("tiny", hidden=4), "donor.safetensors")
    recipe = {"lip_weights": "donor.safetensors", "contrastive": 1.0, "crop_s": 0.4, "batch_size": 2, "loaders": 0}

    train(plan_training(TrainingRequest(name, demo_set, "2steps", "small", recipe, device="cpu")), lab / "run")

    assert torch.equal(models.load(name, "run").lip_encoder(MOUTH), donor.lip_encoder(MOUTH))
    assert pd.read_csv("run/log.csv")["contrastive"].max() > 0
    assert any(file.is_file() for file in lab.glob("cache/lip*/**/*")) == is_cached


@pytest.mark.parametrize(("name", "by_hand"), [("mine.toml", 513 * 5), ("lab:OnlyForward", 513), ("lab:OwnLips", 7)])
def test_parameters_are_counted_without_the_lip_encoder(lab, name, by_hand):
    found = profile(models.create(name, lip_encoder="small"), quick=True)
    assert (found.parameters, found.parameters_with_lips, found.lip_encoder) == (by_hand, by_hand + 133_200, "small")


@pytest.mark.parametrize(
    ("name", "apart"), [("tiny", True), ("lab:Gate", True), ("lab:OnlyForward", False), ("lab:Doubled", False)]
)
def test_every_call_gives_what_the_models_own_forward_gives(lab, name, apart):
    model = models.create(name, lip_encoder="small")
    assert models.takes_features(model) == apart
    for video in (MOUTH, model.lip_encoder(MOUTH)) if apart else (MOUTH,):
        assert torch.equal(models.run(model, MIXTURE, video).estimate, model(MIXTURE, MOUTH))


def test_an_extractor_with_only_forward_never_recurses(lab):
    with pytest.raises(RealssaError, match="Define separate"):
        models.run(models.create("lab:CallsUp", lip_encoder="small"), MIXTURE, MOUTH)
    assert "its own forward takes no state" in models.why_not_streaming(models.create("lab:OnlyForward"))


def test_a_users_model_hears_several_microphones(lab):
    mixture = torch.arange(3.0)[:, None].expand(1, 3, 1920).clone()
    plain = models.create("lab:LastMicrophone", microphones=3)
    assert models.run(plain, mixture, MOUTH).estimate.unique().tolist() == [4]
    assert mixture.unique().tolist() == [0, 1, 2]
    models.save(plain, "plain.safetensors")
    for model in (models.load("lab:LastMicrophone", "plain.safetensors"), models.create("mine.toml", microphones=3)):
        assert models.run(model, mixture, MOUTH).estimate.shape == (1, 1920)
        for wrong in (MIXTURE, mixture[:, :2], mixture.mT):
            with pytest.raises(RealssaError, match="batch × 3 microphones × samples"):
                models.run(model, wrong, MOUTH)


@given(st.integers(1, 5), st.integers(1, 5))
def test_a_model_hears_the_first_microphone_or_exactly_its_own_number(recorded, microphones):
    sound = np.arange(recorded * 7, dtype=np.float32).reshape(recorded, 7).squeeze()
    if microphones == 1:
        assert models.heard(sound, 1).tolist() == list(range(7))
    elif microphones == recorded:
        assert np.array_equal(models.heard(sound, microphones), sound)
    else:
        with pytest.raises(RealssaError, match=f"hears {microphones} microphones, and the sound has {recorded}"):
            models.heard(sound, microphones)


def test_a_factory_keeps_its_checkpoints_and_takes_plain_files(lab):
    model = models.create("lab:linear", size=5)
    models.save(model, "ours.safetensors")
    assert torch.equal(models.load("lab:linear", "ours.safetensors").weight, model.weight)
    safetensors.torch.save_file({"weight": torch.ones(1, 2), "bias": torch.ones(1)}, "plain.safetensors")
    assert models.load("lab:linear", "plain.safetensors")(torch.ones(2)).item() == 3


def test_an_extractor_with_its_own_constructor_is_a_factory(lab):
    assert models.create("lab:ByKeywords", size=4).gain.out_features == 4


def test_a_variant_of_ours_loads_with_no_name_and_without_its_file(lab, monkeypatch):
    (lab / "narrow.toml").write_text('base = "tiny"\n[model]\nhidden = 6\n')
    models.save(model := models.create(lab / "narrow.toml"), path := lab.parent / "model.safetensors")
    monkeypatch.chdir(lab.parent)
    shutil.rmtree(lab)

    again = models.load(path)

    assert again.blueprint.name == "narrow"
    assert torch.equal(again(MIXTURE, MOUTH), model(MIXTURE, MOUTH))
    assert b"project" not in path.read_bytes()


def test_a_users_code_runs_only_once_they_name_it(lab, monkeypatch):
    models.save(model := models.create(lab / "mine.toml"), path := lab.parent / "model.safetensors")
    forget_the_lab()
    with pytest.raises(RealssaError, match=r"'lab:Gate' builds.*--model"):
        models.load(path)
    assert not models.start_from(models.create("tiny"), path).fresh.keys() & {"lip_encoder.motion.weight"}
    assert "lab" not in sys.modules

    moved = lab.rename(lab.with_name("elsewhere"))
    (moved / "mine.toml").write_text('architecture = "lab:Gate"\n[model]\nH = 9\n')
    monkeypatch.chdir(moved.parent)
    for name in ("elsewhere/mine.toml", "lab:Gate"):
        assert torch.equal(models.load(name, path)(MIXTURE, MOUTH), model(MIXTURE, MOUTH))
    assert b"project" not in path.read_bytes()


@pytest.mark.parametrize(
    ("name", "file", "edit", "changed"),
    [
        ("mine.toml", "lab_helper.py", "GAIN = 2", ["lab_helper"]),
        ("mine.toml", "lab_helper.py", "# a remark", []),
        ("lab:linear", "lab_late.py", "OUTPUTS = 1.0", ["lab_late"]),
    ],
)
def test_a_changed_helper_changes_the_code_digests(lab, name, file, edit, changed):
    model = models.create(name)
    before = models.code_digests(model)
    (lab / file).write_text(f"{(lab / file).read_text()}{edit}\n")
    assert changed_modules(before, models.code_digests(model)) == changed


def test_our_code_counts_only_where_the_model_uses_it(tmp_path):
    root = Path(realssa.__file__).parent
    shutil.copytree(root, tmp_path / "realssa", ignore=shutil.ignore_patterns("demo_data"))
    if (root.parent / "baselines").is_dir():
        shutil.copytree(root.parent / "baselines", tmp_path / "baselines")
    script = """
import pathlib
from realssa import models, provenance
model = models.create("tiny")
before = models.code_digests(model)
for name in ("tiny", "ctcnet", "falcon/network", "lips/small", "lips/resnet", "layers/recurrent", "onnx_export"):
    with pathlib.Path(f"realssa/models/{name}.py").open("a") as file:
        file.write("EDITED = 1")
print(*provenance.changed_modules(before, models.code_digests(model)))
"""
    said = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert said.stdout.replace("realssa.models.", "").split() == ["layers.recurrent", "lips.small", "tiny"]
