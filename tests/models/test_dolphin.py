import numpy as np
import pytest
import scipy.fft
import torch
from hypothesis import given
from hypothesis import strategies as st

import realssa
from realssa import models
from realssa.benchmark.profiler import profile
from realssa.benchmark.profiler.costs import count_macs
from realssa.benchmark.profiler.lookahead import unsettle
from realssa.errors import RealssaError
from realssa.models.dolphin.attention import SelfAttention
from realssa.models.dolphin.heat import CausalDiffusion, Diffusion
from realssa.training.losses import dolphin
from tests.models.golden import error

SMALL = {"lip_encoder": "small", "filters": 16, "channels": 64, "encoder_blocks": 1, "decoder_blocks": 1}


def small(name="dolphin", **settings):
    torch.manual_seed(0)
    model = models.create(name, **SMALL | settings)
    unsettle(model)
    for key, value in model.named_parameters():
        if key.endswith("bias"):
            value.data *= 0.02  # or they drown the input
    return model


def inputs(model, batch, samples):
    return 0.1 * torch.randn(batch, samples), torch.randn(batch, -(-samples // 640), model.lip_encoder.width)


def count(module, without=()):
    return sum(value.numel() for name, value in module.named_parameters() if not name.startswith(without))


@given(st.integers(1, 70), st.integers(0, 99))
def test_diffusion_equals_scipys_cosine_transform(steps, seed):
    torch.manual_seed(seed)
    layer, x = Diffusion(3).requires_grad_(False), torch.randn(2, steps, 3)
    layer.weight.uniform_(-0.1, 3)
    decay = np.exp(-layer.weight.numpy() * (np.pi * np.arange(steps)[:, None] / steps) ** 2)
    assert error(layer(x), scipy.fft.idct(decay * scipy.fft.dct(x.numpy(), axis=1), axis=1)) < 1e-5


def test_causal_diffusion_is_the_past_half_of_a_gaussian():
    response = CausalDiffusion(1)(torch.eye(20)[None, :, 2:3])[0, :, 0]
    taps = np.exp(-(np.arange(16) ** 2) / 4)
    assert error(response, np.pad(taps / taps.sum(), 2)) < 1e-6


@pytest.mark.parametrize(("steps", "window"), [(1, None), (300, None), (300, 40), (2010, None)])
def test_attention_equals_its_formula(steps, window):
    torch.manual_seed(0)
    layer = SelfAttention(16, window, 0).requires_grad_(False)
    x, positions = torch.randn(1, steps, 16), torch.randn(4000, 2)
    rows = torch.tensor([0, steps // 2, steps - 1])
    q, k, v = (part(layer.norm(x[0])).view(steps, 8, 2) for part in (layer.query, layer.key, layer.value))
    offsets = rows[:, None] - torch.arange(steps)
    logits = torch.einsum("ihd,ijhd->hij", q[rows], k + positions[2000 + offsets.clamp(-2000, 1999)][:, :, None])
    if window:
        logits[:, (offsets < 0) | (offsets >= window)] = -torch.inf
    expected = layer.output(torch.einsum("hij,jhd->ihd", (logits / 2**0.5).softmax(-1), v).flatten(1)) * layer.gain
    assert error(layer(x, positions)[0, rows], expected) < 1e-5


@pytest.mark.parametrize(
    ("switches", "published"),
    [
        ({}, 7.00),
        ({"local_attention": False}, 5.23),
        ({"global_attention": False}, 3.81),
        ({"local_attention": False, "global_attention": False}, 2.04),
    ],
)
def test_sizes_are_the_papers_less_the_unused_tensors(switches, published):
    model = models.create("dolphin", **switches)
    unused = 30_400 if switches.get("local_attention", True) else 30_400 - 20 * 512
    assert (count(model, without="auxiliary") + unused) / 1e6 == pytest.approx(published, abs=0.005)
    assert count(model.lip_encoder) == 781_818


def test_macs_of_a_block_equal_a_count_by_hand():
    separator, n, c = small().separator, 512, 64
    feed_forward = n * (3 * c * c + 9 * c + 3 * c * c // 2)
    coarse = n * c * c + 32 * (4 * c * c + 2 * 32 * c + 64 * c)
    heat = n * c * (3 + 6 + 2 * 9 + 3 + 65 + 3)
    found = count_macs(lambda: separator.encoder[0](torch.ones(1, n, c), separator.positions, None))
    assert found == 2 * feed_forward + coarse + heat


@pytest.mark.parametrize("name", ["dolphin", "dolphin-causal"])
@torch.no_grad()
def test_any_length_works_and_items_stay_apart(name):
    model = small(name)
    for samples in (5, 643, 2001):
        mixture, lips = inputs(model, 2, samples)
        both = model.separate(mixture, lips)
        assert both.shape == mixture.shape
        assert error(both[1:], model.separate(mixture[1:], lips[1:])) < 1e-3
    assert error(model.separate(mixture, lips.flip(0)), both) > 1e-2


@pytest.mark.parametrize(
    "switch", [{"mask": True}, {"fusion": 2}, {"iterations": 2}, {"local_filter": "convolution"}], ids=str
)
@pytest.mark.parametrize("name", ["dolphin", "dolphin-causal"])
@torch.no_grad()
def test_each_switch_changes_the_output_and_keeps_the_lips(name, switch):
    model = small(name, **switch)
    mixture, lips = inputs(model, 1, 1920)
    output = model.separate(mixture, lips)
    assert error(output, small(name).separate(mixture, lips)) > 1e-2
    assert error(output, model.separate(mixture, lips.flip(1))) > 1e-4


def test_a_clip_past_the_limit_is_refused():
    with pytest.raises(RealssaError, match="up to 180 s"):
        small()(torch.zeros(1, 181 * 16_000), torch.zeros(1, 1, 96, 96, dtype=torch.uint8))


def test_a_bad_setting_is_named():
    with pytest.raises(RealssaError, match="auxiliary_levels"):
        models.create("dolphin", auxiliary_levels=4)


@pytest.mark.parametrize("name", ["dolphin", "dolphin-causal"])
def test_the_loss_reaches_every_parameter_and_falls(name):
    torch.manual_seed(0)
    model = models.create(name, **SMALL, auxiliary_levels=[1, 3]).train()
    mixture, lips = inputs(model, 2, 1920)
    optimizer, losses = torch.optim.Adam(model.parameters(), 2e-3), []
    for _ in range(8):
        outputs = model.outputs(mixture, lips)
        losses.append(dolphin(outputs, {"target": mixture, "epoch": torch.tensor(0.0)}))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert outputs.auxiliary.shape == (2, 2, 1920)
    assert losses[-1] < losses[0] - 5
    assert not [key for key, value in model.named_parameters() if value.grad is None and "lip_encoder" not in key]


@pytest.mark.parametrize("switch", [{}, {"fusion": 3, "iterations": 2, "lip_encoder": "dp-lipcoder-causal"}], ids=str)
@torch.no_grad()
def test_the_causal_form_streams_past_its_attention_window(switch):
    model = small("dolphin-causal", window_s=0.1, **switch)
    mixture, mouth = 0.1 * torch.randn(5000), torch.randint(256, (8, 96, 96), dtype=torch.uint8)
    stream = realssa.Stream(model)
    pieces = [stream.push(mixture[640 * i : 640 * (i + 1)].numpy(), mouth[i : i + 1].numpy()) for i in range(8)]
    assert error(np.concatenate([*pieces, stream.flush()]), model(mixture[None], mouth[None])[0]) < 1e-4


def test_measured_lookahead_is_the_filter_and_the_lip_encoder():
    bare = {"encoder_blocks": 0, "decoder_blocks": 1}
    causal, released = (profile(small(name, **bare), quick=True) for name in ("dolphin-causal", "dolphin"))
    assert (causal.audio_lookahead_ms, causal.video_lookahead_ms) == (15 / 16, 80)
    assert (released.audio_lookahead_ms, released.video_lookahead_ms) == (None, None)
