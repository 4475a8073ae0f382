import numpy as np
import pytest
import safetensors.torch
import torch

from realssa import models
from realssa.errors import RealssaError
from realssa.models.lips import lip_encoder
from tests.models.golden import error, seeded_tensors


@pytest.fixture(scope="module")
def golden(shared):
    return dict(np.load(shared / "golden/dolphin/activations.npz"))


@pytest.fixture(scope="module")
def tensors(shared):
    return seeded_tensors(shared / "golden/dolphin/tensors.csv")


@pytest.fixture(scope="module")
def weights_folder(tensors, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    (folder / "JusperLee/Dolphin").mkdir(parents=True)
    safetensors.torch.save_file(tensors, folder / "JusperLee/Dolphin/model.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REALSSA_WEIGHTS", str(folder))
        yield folder


@pytest.fixture(scope="module")
def dolphin(weights_folder):
    return models.load("dolphin", "released")


def run(model, golden, case):
    return model(torch.from_numpy(golden[f"{case}_mixture"])[None], torch.from_numpy(golden[f"{case}_frames"])[None])[0]


def thinned(x):
    return x[0, ::13].T


BLOCK = "separator.encoder.0.0.layer"
TAPS = {
    "lip_res0": ("lip_encoder.semantic.1", lambda x: x[0, :, ::8, ::8].permute(3, 0, 1, 2)),
    "lip_linattn": ("lip_encoder.semantic.6", lambda x: x[0, :, ::3, ::3].permute(3, 0, 1, 2)),
    "lip_z": ("lip_encoder.quantiser.project_in", lambda x: x[0]),
    "lip_codes": ("lip_encoder.quantiser", lambda x: x.tokens[0]),
    "lip_out": ("lip_encoder", lambda x: x[0]),
    "vis_in": ("adapter.entry", lambda x: x[0].T),
    "vis_out": ("adapter", lambda x: x[0].T),
    "audio_proj": ("project", thinned),
    "fused": ("fusion", thinned),
    "csa": (f"{BLOCK}.coarse", thinned),
    "ga": (f"{BLOCK}.after_coarse", thinned),
    "heat": (f"{BLOCK}.local.0.branch.0", thinned),
    "hda": (f"{BLOCK}.local.0", thinned),
    "down0": ("separator.down.0", thinned),
    "down3": ("separator.down.3", thinned),
    "context": ("separator.after_context", thinned),
    "skip0": ("separator.lateral.0", thinned),
    "dec0": ("separator.decoder.3", thinned),
    "dec3": ("separator.decoder.0", thinned),
}


@pytest.mark.parametrize(("case", "gradients"), [("a", False), ("b", False), ("b", True)])
def test_every_stage_matches_the_authors_network(dolphin, golden, case, gradients):
    seen = {}
    hooks = [
        dolphin.get_submodule(path).register_forward_hook(
            lambda _, __, output, name=name, view=view: seen.update({name: view(output).clone()})
        )
        for name, (path, view) in TAPS.items()
    ]
    with torch.set_grad_enabled(gradients):
        output = run(dolphin, golden, case)
    for hook in hooks:
        hook.remove()

    assert seen.pop("lip_codes").tolist() == golden[f"{case}_lip_codes"].ravel().tolist()
    for name in (name for name in TAPS if f"{case}_{name}" in golden and name != "lip_codes"):
        assert error(seen[name], golden[f"{case}_{name}"]) < (1e-3 if name.startswith("dec") else 1e-4), name
    expected = golden[f"{case}_output"]
    assert error(output[: len(expected)], expected) < 1e-3
    assert len(output) == len(golden[f"{case}_mixture"])
    assert not output[len(expected) :].any()


def test_unused_tensors_may_be_absent_and_unknown_ones_are_reported(tensors, dolphin, shared, tmp_path, capsys):
    rows = (shared / "golden/dolphin/tensors.csv").read_text().splitlines()
    spare = {row.split(",")[0] for row in rows if "unused" in row or "training state" in row}
    lean = {key: value for key, value in tensors.items() if key not in spare}
    safetensors.torch.save_file(lean | {"distil_head.weight": torch.ones(2)}, tmp_path / "lean.safetensors")

    loaded = models.load("dolphin", tmp_path / "lean.safetensors")

    assert "distil_head.weight" in capsys.readouterr().err
    expected = dict(dolphin.named_parameters())
    assert all(torch.equal(value, expected[key]) for key, value in loaded.named_parameters() if "auxiliary" not in key)


@pytest.mark.parametrize("change", [{"separator.pos_emb.pe_k.weight": None}, {"pre_v1.conv.bias": torch.ones(65)}])
def test_a_missing_or_misshapen_tensor_is_refused(tensors, tmp_path, change):
    damaged = {key: value for key, value in (tensors | change).items() if value is not None}
    safetensors.torch.save_file(damaged, tmp_path / "damaged.safetensors")
    with pytest.raises(RealssaError, match=r"damaged\.safetensors does not fit"):
        models.load("dolphin", tmp_path / "damaged.safetensors")


def test_the_causal_form_refuses_the_authors_file(weights_folder):
    with pytest.raises(RealssaError, match="dolphin-causal"):
        models.load("dolphin-causal", weights_folder / "JusperLee/Dolphin/model.safetensors")


def test_the_lip_encoder_alone_takes_its_weights_from_the_release(weights_folder, golden):
    encoder = lip_encoder("dp-lipcoder").eval()
    encoder.load_pretrained()
    with torch.no_grad():
        assert error(encoder(torch.from_numpy(golden["a_frames"])[None])[0], golden["a_lip_out"]) < 1e-4
