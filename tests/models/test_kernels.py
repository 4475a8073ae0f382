"""Each kernel against the layer that it replaces. The tables are named, so every kernel runs on any processor."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.overrides import TorchFunctionMode

from realssa.models import layers, lip_encoder
from realssa.models.kernels import ANY_CPU, AVX, CPU_STREAM, swapped, with_kernels
from realssa.models.layers.attention import MatrixProduct
from realssa.models.layers.sru import Scan
from tests.models.golden import error

MAP = (2, 37, 29, 32)
WHOLE_CLIPS = {
    "linear": (lambda: nn.Linear(32, 48), [MAP]),
    "linear without bias": (lambda: nn.Linear(128, 96, bias=False), [(300, 128)]),
    "product": (MatrixProduct, [(2, 3, 9, 260), (2, 3, 260, 255)]),
    "one slope": (nn.PReLU, [MAP]),
    "slopes": (lambda: nn.PReLU(37), [MAP]),
    "cLN of a map": (lambda: layers.CumulativeNorm(32), [MAP]),
    "cLN of a sequence": (lambda: layers.CumulativeNorm(32), [(2, 1100, 32)]),
    "causal 5 × 5": (lambda: layers.Depthwise(32, (5, 5)), [MAP]),
    "strided 5 × 5": (lambda: layers.Depthwise(32, (5, 5), stride=2, bias=False), [MAP]),
    "centred 3 × 5": (lambda: layers.Depthwise(32, (3, 5), stride=2, causal=False), [MAP]),
    "dilated": (lambda: layers.Depthwise(32, 3, dilation=4, causal=False), [(2, 1101, 32)]),
    "scan": (lambda: Scan(2), [(2, 3, 4, 5, 19), (2, 4, 5, 19), (2, 4, 4), (2, 4, 19)]),
}
STREAMS = {
    layers.Attend: lambda: layers.FrameAttention(8, 7, window=6),
    layers.Depthwise: lambda: layers.Depthwise(8, (5, 5), stride=2),
    layers.recurrent.FullPrecisionLSTM: lambda: layers.Chain(layers.FrequencyLSTM(8, 5), layers.LSTM(10, 11)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def disturbed(layer):
    for parameter in layer.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return layer


class Calls(TorchFunctionMode):
    """The torch functions that a block calls, which show whether a kernel did more than hand over to its layer."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.append(getattr(function, "__name__", ""))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", WHOLE_CLIPS)
def test_values_and_gradients_are_the_plain_layers(name):
    build, shapes = WHOLE_CLIPS[name]
    plain, inputs = disturbed(build()), [(1 + torch.randn(shape)).requires_grad_() for shape in shapes]
    results, routes = [], []
    for layer in (swapped(plain, {**ANY_CPU, **AVX}), plain):
        y = layer(*inputs)
        y = torch.cat([each.flatten() for each in y]) if isinstance(y, tuple) else y
        results.append([y, *torch.autograd.grad(y, [*inputs, *plain.parameters()], y.detach().cos())])
        routes.append(operations_behind(y.grad_fn))
    assert routes[0] != routes[1]
    for found, expected in zip(*results, strict=True):
        assert error(found, expected) < 1e-4


@given(samples=st.integers(400, 3000), length=st.sampled_from([256, 640]), causal=st.booleans())
def test_the_fast_stft_has_the_plain_ones_values_and_gradients(samples, length, causal):
    plain, audio, results = layers.STFT(length, causal=causal), torch.randn(2, samples, requires_grad=True), []
    for stft in (swapped(plain, ANY_CPU), plain):
        spectrum = stft.analyse(audio)
        back = stft.synthesise(spectrum.square() + 1, samples)
        results.append([spectrum, back, *torch.autograd.grad(back.square().sum(), audio)])
    assert operations_behind(results[0][1].grad_fn) != operations_behind(results[1][1].grad_fn)
    assert all(error(found, expected) < 1e-4 for found, expected in zip(*results, strict=True))


def operations_behind(node):
    found, waiting = {}, [node]
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found[node] = node.name()
            waiting += [earlier for earlier, _ in node.next_functions]
    return sorted(found.values())


def test_a_product_with_transposed_keys():
    a, b = torch.randn(2, 9, 260), torch.randn(2, 255, 260).mT
    with Calls() as calls:
        assert error(swapped(MatrixProduct(), AVX)(a, b), a @ b) < 1e-5
    assert "conv2d" in calls.names


@given(frames=st.integers(1, 20), factor=st.sampled_from([1, 2, 4]), causal=st.booleans(), on_maps=st.booleans())
@torch.no_grad()
def test_injection_on_whole_clips(frames, factor, causal, on_maps):
    plain = disturbed(layers.Injection(4, (3, 3) if on_maps else 3, layers.LayerNorm, factor, causal=causal))
    fine, coarse = torch.randn(2, frames, 9, 4), torch.randn(2, -(-frames // factor), -(-9 // factor), 4)
    if not on_maps:
        fine, coarse = fine[:, :, 0], coarse[:, :, 0]
    with Calls() as calls:
        found = swapped(plain, ANY_CPU)(fine, coarse)
    assert "addcmul" not in calls.names
    assert error(found, plain(fine, coarse)) < 1e-5


@pytest.mark.parametrize("kind", STREAMS, ids=lambda kind: kind.__name__)
@settings(max_examples=8)
@given(sizes=st.lists(st.integers(0, 9), min_size=1, max_size=5).filter(any))
@torch.no_grad()
def test_a_streams_kernels_give_the_plain_whole_clip(kind, sizes):
    plain, x, state = disturbed(STREAMS[kind]()).eval(), torch.randn(2, sum(sizes), 7, 8), layers.State()
    twin = swapped(plain, {kind: CPU_STREAM[kind]})
    with Calls() as calls:
        found = torch.cat([twin(chunk, state.next_chunk()) for chunk in x.split(sizes, 1)], 1)
    assert not {"softmax", "conv2d", "lstm"} & set(calls.names)
    assert error(found, plain(x)) < 1e-4


@torch.no_grad()
def test_the_folded_resnet_is_the_plain_one_and_leaves_it_whole():
    plain, mouth = lip_encoder("resnet"), torch.randint(256, (1, 2, 96, 96), dtype=torch.uint8)
    for norm in plain.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.running_mean.normal_(0, 0.1)
            norm.running_var.uniform_(0.5, 2)
    names, twin = list(plain.state_dict()), with_kernels(plain, streaming=True)
    for frames in (1, 2):
        with Calls() as calls:
            found = twin(mouth[:, :frames])
        assert "batch_norm" not in calls.names
        assert error(found, plain(mouth[:, :frames])) < 1e-5
    assert list(plain.state_dict()) == names


def test_a_twin_shares_weights_and_buffers_and_keeps_hooks_and_tied_layers():
    tied = nn.Linear(3, 3)
    plain = nn.Sequential(tied, nn.BatchNorm1d(3), tied).eval()
    tied.register_forward_hook(lambda layer, inputs, output: 2 * output)
    twin, x = swapped(plain, AVX).train(), torch.randn(5, 3)
    twin(x).sum().backward()
    assert twin[0] is twin[2] and type(twin[0]) is not type(plain[0]) is nn.Linear
    assert list(twin.state_dict()) == list(plain.state_dict())
    assert tied.weight.grad is not None and plain[1].num_batches_tracked == 1 and not plain[1].training
    assert torch.equal(with_kernels(plain, streaming=True)(x), plain(x))


def test_triton_kernels_equal_the_plain_layers():
    if not importlib.util.find_spec("triton"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Triton is not installed")
    interpreter = {} if torch.cuda.is_available() else {"TRITON_INTERPRET": "1"}
    command = [sys.executable, str(Path(__file__).with_name("in_triton.py"))]
    result = subprocess.run(command, env=os.environ | interpreter, capture_output=True, text=True)
    assert result.stdout.strip() == "equal", result.stderr
