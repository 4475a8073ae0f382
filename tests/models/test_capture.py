"""Every model can be compiled and captured whole, and is right in bf16."""

import pytest
import torch

from realssa.models import lip_encoder, run
from realssa.models.layers import recompute
from realssa.models.lips import LIP_ENCODERS
from tests.models.capture import SMALL, as_on_a_gpu, graph_breaks, on_meta, small, stays_on_device
from tests.models.golden import error

MODELS = [(name, {}) for name in SMALL if name != "falcon-release-big"]  # which differs in its widths alone
MODELS += [("falcon", {"microphones": 3}), ("tiny", {"microphones": 3})]
every_model = pytest.mark.parametrize(("name", "settings"), MODELS, ids=str)


def clip(model, device="cpu"):
    microphones = [model.microphones] if model.microphones > 1 else []
    return 0.1 * torch.randn(2, *microphones, 1280, device=device), torch.randn(2, 2, 512, device=device)


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x * x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x[torch.arange(2)],
        lambda x: x + torch.ones(2).to(x.device),
        lambda x: x + torch.tensor([1, 2], device=x.device),
    ],
)
def test_the_check_finds_each_way_to_the_host(fault):
    x = torch.ones(2, device="meta")
    with pytest.raises((AssertionError, RuntimeError, NotImplementedError)), stays_on_device():
        fault(x)


def test_the_check_finds_a_graph_break():
    assert graph_breaks(lambda x: x if x.sum() > 0 else -x, torch.ones(2))
    assert "LSTM" in graph_breaks(small("tiny").separate, torch.ones(1, 640), torch.ones(1, 1, 512))[0]


@every_model
def test_forward_and_backward_stay_on_the_device(name, settings):
    model = on_meta(name, **settings)
    inputs = clip(model, "meta")
    with stays_on_device():
        sum(each.sum() for each in run(model, *inputs) if each is not None).backward()


@every_model
def test_is_one_graph(name, settings):
    model = as_on_a_gpu(small(name, **settings)).train()
    with torch.autocast("cpu", torch.bfloat16):
        assert graph_breaks(run, model, *clip(model)) == []


def test_is_one_graph_when_it_recomputes():
    model = as_on_a_gpu(small("av-dprnn")).train()
    assert recompute(model)
    assert graph_breaks(run, model, *clip(model)) == []


@pytest.mark.parametrize("name", [name for name in LIP_ENCODERS if name not in ("lipcoder", "lip-autoencoder")])
def test_lip_encoders_stay_on_the_device_and_are_one_graph(name):
    """The two left out are parts of dp-lipcoder."""
    encoder, mouth = lip_encoder(name).to("meta").train(), torch.zeros(1, 2, 96, 96, dtype=torch.uint8, device="meta")
    with stays_on_device():
        encoder(mouth).sum().backward()
    assert graph_breaks(encoder, mouth) == []


@every_model
def test_bf16_keeps_the_estimate_and_its_gradient(name, settings):
    model = small(name, **settings)
    inputs, results = clip(model), []
    weights = [weight for key, weight in model.named_parameters() if not key.startswith("lip_encoder")]
    for in_bf16 in (True, False):
        with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
            estimate = run(model, *inputs).estimate
        assert estimate.dtype == torch.float32
        gradients = torch.autograd.grad(estimate.square().sum(), weights, allow_unused=True, materialize_grads=True)
        results.append((estimate, torch.cat([gradient.flatten() for gradient in gradients])))
    (estimate, gradient), (exact, exact_gradient) = results
    assert error(estimate, exact) < 0.08
    assert torch.cosine_similarity(gradient, exact_gradient, 0) > 0.97


@torch.no_grad()
def test_in_bf16_falcons_block_passes_on_no_wider_map():
    """A GPU's time goes into moving these maps, and the LSTM's kernel needs them in 16 bits."""
    model, types = small("falcon"), set()
    for layer in model.block.modules():
        layer.register_forward_pre_hook(lambda _, inputs: types.add(inputs[0].dtype))
    with torch.autocast("cpu", torch.bfloat16):
        run(model, *clip(model))
    assert types == {torch.bfloat16}
