import numpy as np
import pytest
import torch

from realssa import models
from realssa.errors import RealssaError
from realssa.models.acceleration import with_kernels
from tests.models.golden import error, seeded_tensors


@pytest.fixture(scope="module")
def golden(shared):
    return dict(np.load(shared / "golden/falcon/activations.npz"))


@pytest.fixture(scope="module")
def authors_file(shared, tmp_path_factory):
    """The golden weights, in the layout of falcon.pt."""
    tensors = seeded_tensors(shared / "golden/falcon/tensors.csv")
    path = tmp_path_factory.mktemp("weights") / "falcon.pt"
    torch.save({"state_dict": tensors, "architecture": "FalconSpeakerContrastive", "epoch": 714}, path)
    return path


@pytest.fixture(scope="module")
def release(authors_file):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REALSSA_WEIGHTS", str(authors_file.parent))
        return models.load("falcon-release", "released").requires_grad_(False)


def batch(array):
    return torch.from_numpy(array)[None]


@pytest.mark.parametrize(("clip", "accelerated"), [("a", True), ("b", True), ("b", False)])
def test_release_matches_golden(release, golden, clip, accelerated):
    model = models.accelerate(release) if accelerated else release
    found = model(batch(golden[f"{clip}_mix"]), batch(golden[f"{clip}_mouths"]))
    assert error(found[0], golden[f"{clip}_out"]) < 1e-5


@pytest.mark.parametrize(
    ("array", "settings"),
    [("cumulative", {}), ("latest", {"video_recurrent": True}), ("stream", {"upsampling": "fixed"})],
)
def test_the_authors_later_variants_match_golden(release, golden, array, settings):
    model = models.create("falcon-release", norm="cumulative", **settings).requires_grad_(False)
    model.load_state_dict(release.state_dict())
    found = model.separate(batch(golden["a_mix"]), batch(golden["a_lip"].T))
    assert error(found[0], golden[f"a_out_{array}"]) < 1e-5


def test_speaker_embeddings_match_golden(release, golden):
    masked = release.outputs(batch(golden["a_mix"]), batch(golden["a_lip"].T)).encoding
    assert error(release.speaker_head(masked)[0], golden["a_q"]) < 1e-5
    assert error(release.speaker_head(release.encode(torch.from_numpy(golden["a_near"]))), golden["a_e"]) < 1e-5


def test_items_of_a_batch_do_not_affect_each_other(release, golden):
    mixture, lips = batch(golden["a_mix"]), batch(golden["a_lip"].T)
    found = release.separate(torch.cat([3 * mixture.flip(1), mixture]), torch.cat([lips.flip(1), lips]))
    assert error(found[1], golden["a_out"]) < 1e-5


def test_pretrained_lip_encoder_comes_from_the_authors_file(authors_file, golden, monkeypatch):
    monkeypatch.setenv("REALSSA_WEIGHTS", str(authors_file.parent))
    encoder = models.create("falcon").lip_encoder.requires_grad_(False)
    encoder.load_pretrained()
    assert error(encoder(batch(golden["a_mouths"]))[0].T, golden["a_lip"]) < 1e-5


@pytest.mark.parametrize(("name", "message"), [("falcon", "falcon-release"), ("falcon-release-big", "does not fit")])
def test_the_authors_file_is_refused_under_another_name(authors_file, name, message):
    with pytest.raises(RealssaError, match=message):
        models.load(name, authors_file)


@pytest.mark.parametrize(
    ("name", "published", "hidden"), [("falcon-release", 537_697, 64), ("falcon-release-big", 1_158_617, 96)]
)
def test_size_is_the_published_one_less_an_unused_injection(name, published, hidden):
    parameters = models.create(name).named_parameters()
    assert sum(p.numel() for key, p in parameters if "lip_encoder" not in key) == published - 3 * (25 + 4) * hidden


@pytest.mark.parametrize("depth", [1, 3, 4])
def test_untrained_falcon_passes_the_mixture_through(depth):
    torch.manual_seed(0)
    model = models.create("falcon", lip_encoder="small", depth=depth).requires_grad_(False)
    mixture = 0.07 * torch.randn(1, 3000)
    assert error(model(mixture, torch.randint(256, (1, 5, 96, 96), dtype=torch.uint8)), mixture.numpy()) < 0.2


def test_a_causal_falcon_cannot_have_a_global_norm():
    with pytest.raises(RealssaError, match="whole clip"):
        models.create("falcon", norm="global")


@pytest.mark.parametrize("name", ["falcon", "falcon-release"])
def test_kernels_give_every_parameter_its_plain_gradient(name):
    torch.manual_seed(0)
    model = models.create(name, lip_encoder="small", depth=2)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    mixture, lips, direction = 0.1 * torch.randn(2, 4480), torch.randn(2, 7, 512), torch.randn(2, 4480)
    weights = [p for key, p in model.named_parameters() if not key.startswith(("lip_encoder", "speaker_head"))]
    fast = torch.autograd.grad(with_kernels(model).separate(mixture, lips), weights, direction)
    plain = torch.autograd.grad(model.separate(mixture, lips), weights, direction)
    for found, expected in zip(fast, plain, strict=True):
        assert (found - expected).norm() < 1e-2 * expected.norm() + 1e-4


def test_silence_gives_silence_and_finite_gradients():
    model = models.create("falcon", lip_encoder="small", depth=2).train()
    estimate = model(torch.zeros(1, 1280), torch.zeros(1, 2, 96, 96, dtype=torch.uint8))
    estimate.sum().backward()
    assert estimate.abs().max() < 1e-4
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
