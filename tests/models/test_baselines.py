import pytest
import torch
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from realssa.benchmark.profiler.costs import count_macs
from realssa.errors import RealssaError
from realssa.models import Stream, create, describe, load, save
from realssa.models.kernels import ANY_CPU, AVX, swapped, with_kernels
from realssa.models.layers import recompute
from realssa.training.recipe import TrainingRecipe
from realssa.units import SAMPLE_RATE, SAMPLES_PER_FRAME
from tests.models.baseline_cases import CAUSAL, OFFLINE, REDUCED, disturbed, inputs, reduced

# Trainable parameters that reach the output, counted on the authors' code, and its GMACs for 2 s where known.
MEASURED = {
    "av-convtasnet": (11_032_645, 14.9),
    "av-convtasnet-offline": (11_032_645, 14.9),
    "av-dprnn": (1_383_169, 4.5),
    "av-dprnn-offline": (2_673_409, None),
    "av-sepformer": (27_071_494, 225.5),
    "av-sepformer-offline": (27_071_494, 225.5),
    "av-tfgridnet": (6_204_032, 212.9),
    "av-tfgridnet-offline": (8_203_904, 281.2),
    "ctcnet": (6_836_573, 149.2),
    "ctcnet-offline": (7_147_357 - 37_056, None),  # less the last fusion to video
    "rtfsnet": (636_786, 48.3),
    "rtfsnet-offline": (740_210, 56.7),
    "swiftnet": (489_842, 35.2),
    "swiftnet-offline": (489_842, 35.2),
    "av-mossformer2": (55_997_538, 329.4),
    "av-mossformer2-offline": (55_997_538, 329.4),
    "iianet": (3_036_670, 34.1),
    "av-tdanet": (3_132_156 - 7_872, 2 * 9.03),  # less what the visual block of Dolphin never uses
}
WINDOWS = {"av-convtasnet": 40, "av-dprnn": 40, "av-sepformer": 16, "ctcnet": 21, "av-mossformer2": 16}


def separator_parameters(model):
    return {name: value for name, value in model.named_parameters() if not name.startswith("lip_encoder.")}


@pytest.mark.parametrize("name", CAUSAL + OFFLINE)
def test_full_size_is_the_authors(name):
    with torch.device("meta"):
        model = create(name)
    assert sum(value.numel() for value in separator_parameters(model).values()) == MEASURED[name][0]
    assert model.causal == (name in CAUSAL)
    assert TrainingRecipe(**describe(name).training).learning_rate == (1.5e-4 if "former" in name else 1e-3)


@pytest.mark.parametrize("name", [*CAUSAL, "rtfsnet-offline", "iianet", "av-tdanet"])
def test_full_cost_is_the_authors(name):
    """A wrong rate, depth or number of passes changes the cost and not the size. Loops need real tensors."""
    device, frames = ("cpu", 10) if name.startswith(("av-tfgridnet", "rtfsnet", "swiftnet")) else ("meta", 50)
    with torch.device("cpu" if name == "av-dprnn" else device):
        model = create(name, lip_encoder=None if name == "av-tdanet" else "small")
        mixture, lips = torch.randn(1, frames * SAMPLES_PER_FRAME), torch.randn(1, frames, model.lip_encoder.width)
    macs = count_macs(lambda: model.separate(mixture, lips)) * 50 / frames
    assert macs / 1e9 == pytest.approx(MEASURED[name][1], rel=0.08)


@pytest.mark.parametrize("name", CAUSAL + OFFLINE)
def test_fits_two_voices_that_only_the_lips_tell_apart(name):
    """Both items have one mixture, so without the lips the best that can be done for both is 0 dB."""
    model, time = with_kernels(reduced(name)), torch.arange(2 * SAMPLES_PER_FRAME) / SAMPLE_RATE
    voices = 0.1 * torch.sin(2 * torch.pi * torch.tensor([[430.0], [2900.0]]) * time)
    mixture, lips = voices.sum(0).expand(2, -1), torch.randn(2, 2, 512)
    optimizer = torch.optim.Adam(separator_parameters(model).values(), 5e-3, foreach=True)

    def si_snr_db(estimate):
        match = torch.cosine_similarity(estimate, voices).square()
        return 10 * torch.log10(match / (1 - match))

    for step in range(1, 301):
        optimizer.zero_grad()
        estimate = model.train().separate(mixture, lips)
        (-si_snr_db(estimate).mean()).backward()
        optimizer.step()
        if step % 5 == 0 and si_snr_db(model.eval().separate(mixture, lips)).min() > 10:
            break
    assert si_snr_db(model.separate(mixture, lips)).min() > 10
    assert si_snr_db(model.separate(mixture, lips.flip(0))).max() < 0


@pytest.mark.parametrize("name", CAUSAL + OFFLINE)
@hypothesis_settings(max_examples=3)
@given(samples=st.sampled_from([1, 127, 640, 641]) | st.integers(1, 4000))
def test_any_length_and_items_stay_apart(name, samples):
    model, (mixture, lips) = disturbed(name), inputs(3, samples)
    together, alone = model.separate(mixture, lips), model.separate(mixture[1:2], lips[1:2])
    assert together.shape == mixture.shape
    torch.testing.assert_close(together[1:2], alone, atol=1e-4 * together.abs().max(), rtol=0)


@pytest.mark.parametrize("name", ["av-convtasnet", "av-convtasnet-offline"])
def test_a_short_video_is_held_and_not_stretched(name):
    model, mixture = reduced(name), torch.randn(1, 8 * SAMPLES_PER_FRAME)
    mouth = torch.randint(256, (1, 4, 96, 96), dtype=torch.uint8)
    held = model.lip_encoder(mouth)[:, [0, 1, 2, 3, 3, 3, 3, 3]]
    torch.testing.assert_close(model(mixture, mouth), model.separate(mixture, held))


def first_change(name, **settings):
    """How many samples before a change of the audio, and of the lip features, the output changes."""
    model, (mixture, lips) = disturbed(name, **settings), inputs(1, 12 * SAMPLES_PER_FRAME)
    before, reaches = model.separate(mixture, lips), []
    for sample, frame in ((5119, 7), (5761, 9)):
        louder, other = mixture.clone(), lips.clone()
        louder[:, sample:], other[:, frame:] = torch.randn_like(louder[:, sample:]), -3 * other[:, frame:]
        changes = [(model.separate(*pair) != before)[0].nonzero()[0] for pair in ((louder, lips), (mixture, other))]
        reaches.append([sample - changes[0], frame * SAMPLES_PER_FRAME - changes[1]])
    return torch.tensor(reaches).amax(0).tolist()


@pytest.mark.parametrize("name", CAUSAL)
def test_causal_forms_look_no_further_than_their_window(name):
    audio, video = first_change(name)
    assert 0 <= audio < WINDOWS.get(name, 256)
    assert -SAMPLES_PER_FRAME < video <= 0


@pytest.mark.parametrize("name", OFFLINE)
def test_offline_forms_read_the_whole_clip(name):
    assert min(first_change(name)) > 5000


def test_global_norm_brings_the_future_back():
    assert min(first_change("av-dprnn", global_norm=True)) > 5000


@pytest.mark.parametrize("name", CAUSAL + OFFLINE)
def test_recomputing_changes_no_gradient_and_every_parameter_has_one(name):
    gradients = []
    for on in (False, True):
        model = with_kernels(reduced(name)).train()
        assert recompute(model, on)
        model.separate(*inputs(2, 2000)).square().sum().backward()
        gradients.append(model.state_dict())
        assert [key for key, value in separator_parameters(model).items() if value.grad is None] == []
        gradients[-1] |= {f"{key}.grad": value.grad for key, value in separator_parameters(model).items()}
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("name", REDUCED)
def test_trains_on_one_item_of_one_frame(name):
    model = with_kernels(reduced(name)).train()
    weights, (mixture, lips) = separator_parameters(model).values(), inputs(1, SAMPLES_PER_FRAME)

    def loss():
        torch.manual_seed(0)  # the same dropout
        return (model.separate(mixture, lips) - mixture).square().mean()

    before = loss()
    before.backward()
    assert all(weight.grad.isfinite().all() for weight in weights)
    torch.optim.Adam(weights, 1e-5).step()
    assert loss() < before


@pytest.mark.parametrize("name", REDUCED)
def test_checkpoint_rebuilds_the_model(name, tmp_path):
    model, mixture = disturbed(name), torch.randn(1, 1500)
    mouth = torch.randint(256, (1, 3, 96, 96), dtype=torch.uint8)
    save(model, tmp_path / "model.safetensors")
    torch.testing.assert_close(load(name, tmp_path / "model.safetensors")(mixture, mouth), model(mixture, mouth))


@pytest.mark.parametrize(
    ("name", "settings", "field"),
    [
        ("av-sepformer", {"width": 12}, "width"),
        ("ctcnet", {"passes": 2}, "fused_passes"),
        ("iianet", {"causal": True}, "causal"),
        ("swiftnet", {"blocks": 3}, "blocks"),
    ],
)
def test_bad_settings_are_named(name, settings, field):
    with pytest.raises(RealssaError, match=field):
        create(name, **settings)


@pytest.mark.parametrize("name", [*REDUCED, "swiftnet-offline"])
def test_cpu_kernels_change_nothing(name):
    """Small tensors never reach the kernels, so this is at full width, and shallow. All run, with or without AVX."""
    shallow = {"stages": 1, "blocks": 1, "layers": 1, "fused_passes": 1, "passes": 2}
    depth = {key: value for key, value in shallow.items() if key in REDUCED[name.removesuffix("-offline")]}
    torch.manual_seed(0)
    model, (mixture, lips) = create(name, lip_encoder="small", **depth), inputs(1, 10 * SAMPLES_PER_FRAME)
    results = []
    for form in (swapped(model, {**ANY_CPU, **AVX}), model):
        estimate = form.separate(mixture, lips)
        weights = list(separator_parameters(model).values())
        gradients = torch.autograd.grad(estimate, weights, mixture, allow_unused=True, materialize_grads=True)
        results.append((estimate.detach(), torch.cat([gradient.flatten() for gradient in gradients])))
    assert not torch.equal(results[0][0], results[1][0]) or not torch.equal(results[0][1], results[1][1])
    for fast, plain, tolerance in zip(*results, (1e-4, 1e-2), strict=True):  # a ReLU near zero can flip a gradient
        assert (fast - plain).norm() < tolerance * plain.norm()


@pytest.mark.parametrize(("name", "settings"), [*((name, {}) for name in OFFLINE), ("rtfsnet", {"global_norm": True})])
def test_forms_that_read_ahead_are_refused_by_stream(name, settings):
    with pytest.raises(RealssaError, match=f"^{name} cannot stream"):
        Stream(reduced(name, **settings))


@pytest.mark.parametrize("name", REDUCED)
def test_another_lip_encoder_and_mixed_precision(name):
    model = reduced(name, lip_encoder="dp-lipcoder")
    mixture, lips = 0.1 * torch.randn(2, 1500), torch.randn(2, 3, model.lip_encoder.width)
    with torch.autocast("cpu", torch.bfloat16):
        rough = model.separate(mixture, lips).float()
    assert torch.cosine_similarity(rough, model.separate(mixture, lips)).min() > 0.98


@pytest.mark.parametrize("name", ["av-convtasnet", "av-convtasnet-offline", "iianet"])
def test_a_deep_relu_masker_starts_too_quiet_to_learn_silence(name):
    torch.manual_seed(0)
    mixture, lips = inputs(1, 3200)
    with torch.no_grad():
        assert 0.01 < create(name, lip_encoder="small").separate(mixture, lips).std() / mixture.std() < 0.3


def test_the_sound_reaches_the_output_of_an_untrained_gridnet():
    torch.manual_seed(0)
    model, (mixture, lips) = create("av-tfgridnet", lip_encoder="small", hidden=8), inputs(1, 3200)
    with torch.no_grad():
        own, other = model.separate(mixture, lips), model.separate(mixture.flip(1), lips)
    assert (own - other).std() > own.std()
