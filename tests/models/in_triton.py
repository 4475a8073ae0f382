"""The Triton kernels against the plain layers, values and gradients. `test_kernels` runs this in a process of its own.

Without a GPU it needs TRITON_INTERPRET=1, which Triton reads as it is first imported.
"""

import torch
from torch import nn
from torch.testing import assert_close

from realssa.models.kernels import GPU, gpu_norms, lstm, norms_triton, sru, sru_triton, swapped
from realssa.models.layers import CumulativeNorm, GlobalNorm, LayerNorm
from realssa.models.layers.recurrent import FullPrecisionLSTM
from realssa.models.layers.sru import Scan


def compare(layer, call, inputs, dtype):
    """`call(layer, *inputs)` gives a list of results. The kernel gets the first input in `dtype`."""
    inputs = [inputs[0].to(dtype).float(), *inputs[1:]]
    leaves = [*(x.requires_grad_() for x in inputs), *layer.parameters()]
    expected, found = call(layer, *inputs), call(swapped(layer, GPU), inputs[0].to(dtype), *inputs[1:])
    assert found[0].dtype == dtype
    weights = [torch.randn_like(each) for each in expected]
    expected, found = (
        [*results, *torch.autograd.grad(sum((y * w).sum() for y, w in zip(results, weights, strict=True)), leaves)]
        for results in (expected, found)
    )
    tolerance = 1e-5 if dtype == torch.float32 and inputs[0].is_cpu else 5e-3
    for ours, plain in zip(found, expected, strict=True):
        assert_close(ours.float(), plain, atol=tolerance * plain.abs().max().item(), rtol=0)


def check_sru(groups, width, steps, sequences, directions, dtype):
    shapes = [(3, width, steps, sequences), (width, steps, sequences), (4, width), (width, sequences)]
    compare(Scan(directions), Scan.__call__, [torch.randn(groups, *shape) for shape in shapes], dtype)


def check_lstm(units, layers, steps, sequences, directions, dtype, carried=True):
    def call(layer, x, *start):
        y, last = layer(x, start or None)
        return [y, *last]

    start = [torch.randn(layers * directions, sequences, units) for _ in range(2 * carried)]
    plain = FullPrecisionLSTM(5, units, layers, bidirectional=directions == 2)
    assert not isinstance(swapped(plain, GPU), nn.LSTM)
    compare(plain, call, [torch.randn(steps, sequences, 5), *start], dtype)


def check_norm(kind, shape, dtype):
    """The level and the offset change along time, so that each kind of norm gives another result."""
    layer, ramp = kind(shape[-1]), torch.linspace(0.5, 3, shape[1]).view(-1, *[1] * (len(shape) - 2))
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    compare(layer, lambda layer, x: [layer(x)], [(torch.randn(shape) + 1) * ramp], dtype)


def check_as_compiled(operator, shapes, *more):
    """The operator's declared shapes, aliasing and gradient, as `torch.compile` relies on them."""
    torch.library.opcheck(operator, (*(torch.randn(shape, requires_grad=True) for shape in shapes), *more))


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    sru._backend = lambda _: sru_triton
    check_sru(1, 2, 1, 1, 1, torch.float32)
    check_sru(2, 6, 5, 37, 2, torch.float32)
    check_sru(2, 3, 4, 5, 1, torch.float16)
    check_lstm(3, 1, 1, 1, 1, torch.float32)
    check_lstm(24, 2, 3, 17, 2, torch.float32)
    check_lstm(72, 1, 4, 3, 1, torch.float16, carried=False)
    norms_triton._MOST_PARTS = 2  # so that a program takes several tiles
    for kind in (LayerNorm, GlobalNorm, CumulativeNorm):
        check_norm(kind, (2, 1, 7), torch.float32)
        check_norm(kind, (2, 1100, 6), torch.float32)
        check_norm(kind, (2, 131, 9, 12), torch.float16)
    check_as_compiled(gpu_norms.norm, [(2, 3, 2, 4), (4,), (4,)], 1e-5, False)
    check_as_compiled(sru.scan, [(1, 3, 2, 2, 3), (1, 2, 2, 3), (1, 4, 2), (1, 2, 3)], 2)
    check_as_compiled(lstm.scan, [(3, 2, 2, 12), (2, 12, 3), (2, 2, 3), (2, 2, 3)])
    print("equal")
