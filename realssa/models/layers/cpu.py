"""Faster routes on a CPU for a few operations on large float32 tensors. Each equals the plain one to rounding.

PyTorch sends matrix products to MKL, which leaves AVX-512 unused on AMD processors, so these go to oneDNN instead.
Its own gradients of a PReLU and of a wide depthwise filter are not vectorised.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

_LARGE = 2**16  # elements; below this, the set-up of a fast route costs more than it saves
_FEWEST_ROWS, _FEWEST_PRODUCTS = 64, 2**21
_WIDEST_FAST_FILTER = 3
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_plain = ContextVar("plain", default=False)


@contextmanager
def plain_layers() -> Iterator[None]:
    """Inside this block every layer uses PyTorch's ordinary operations only."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def takes_fast_route(x: Tensor, least: int = _LARGE) -> bool:
    """False also while operations are being traced, compiled or counted, which needs the ordinary ones."""
    if not x.is_cpu or x.numel() < least or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    watched = _plain.get() or is_in_torch_dispatch_mode() or torch.is_autocast_enabled("cpu")
    return _HAS_ONEDNN and x.dtype == torch.float32 and not watched


class Linear(nn.Linear):
    """`nn.Linear` through `linear`."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not takes_fast_route(x, max(_FEWEST_ROWS * weight.shape[1], _FEWEST_PRODUCTS // weight.shape[0])):
        return functional.linear(x, weight, bias)
    if not torch.is_grad_enabled():
        return _onednn_linear(x, weight, bias)
    if x.dim() < 4:
        y = _Matmul.apply(x.reshape(1, -1, x.shape[-1]), weight.T[None]).view(*x.shape[:-1], -1)
        return y if bias is None else y + bias
    rows = x.reshape(-1, x.shape[-2], 1, x.shape[-1]).permute(0, 3, 1, 2)  # from 16 items on, this goes to oneDNN
    y = functional.conv2d(rows, weight[:, :, None, None], bias)
    return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A `weight` with gaps, such as a slice, would go to oneDNN's reference kernel, which is 1,000 times slower."""
    if not weight.T.is_contiguous():
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


class PReLU(nn.PReLU):
    """`nn.PReLU`: one slope, or one for each entry of axis 1."""

    def forward(self, x: Tensor) -> Tensor:
        return prelu(x, self.weight)


def prelu(x: Tensor, slopes: Tensor) -> Tensor:
    return _PReLU.apply(x, slopes) if takes_fast_route(x) else functional.prelu(x, slopes)


class _PReLU(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, slopes: Tensor) -> Tensor:
        context.save_for_backward(x, slopes)
        return functional.prelu(x, slopes)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, slopes = context.saved_tensors
        slopes = slopes.view(-1, *[1] * (x.dim() - 2))
        positive = torch.ops.aten.threshold_backward(gradient, x, 0)
        negative = gradient - positive
        return positive.addcmul_(negative, slopes), negative.mul_(x).sum_to_size(slopes.shape).flatten()


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for two stacks of as many matrices."""
    return _Matmul.apply(a, b) if takes_fast_route(b[0, 0]) else a @ b


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
        context.save_for_backward(a, b)
        pairs = zip(a.flatten(0, -3), b.flatten(0, -3), strict=True)
        products = [_onednn_linear(left, right.T, None) for left, right in pairs]
        return (torch.stack(products) if len(products) > 1 else products[0]).view(*a.shape[:-1], b.shape[-1])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        a, b = context.saved_tensors
        return _Matmul.apply(gradient, b.mT), _Matmul.apply(a.mT, gradient)


class PackedConv(nn.Module):
    """A convolution and its batch norm as one, for inference, with the filters already in oneDNN's order.

    An ordinary convolution reorders them at every call, which for one small image costs more than the arithmetic.
    """

    def __init__(self, convolution: nn.Conv2d, norm: nn.BatchNorm2d, shape: torch.Size) -> None:
        super().__init__()
        fused = fuse_conv_bn_eval(convolution, norm)
        self.geometry = (fused.padding, fused.stride, fused.dilation, fused.groups)
        self.filters = torch.ops.mkldnn._reorder_convolution_weight(fused.weight, *self.geometry, shape)
        self.bias = fused.bias

    def forward(self, x: Tensor) -> Tensor:
        convolve = torch.ops.mkldnn._convolution_pointwise.default
        return convolve(x, self.filters, self.bias, *self.geometry, "none", [], "")


class WideDepthwise(torch.autograd.Function):
    """An unpadded depthwise convolution whose filter gradient is taken a few columns at a time."""

    @staticmethod
    def suits(x: Tensor, filters: Tensor, groups: int) -> bool:
        wide = filters.shape[3] > _WIDEST_FAST_FILTER and groups == filters.shape[0] == x.shape[3]
        return wide and torch.is_grad_enabled() and filters.requires_grad and takes_fast_route(x)

    @staticmethod
    def forward(context: Any, x: Tensor, filters: Tensor, bias: Tensor | None, stride: int, dilation: int) -> Tensor:
        context.save_for_backward(x, filters)
        context.geometry = ([stride, stride], [0, 0], [dilation, 1], False, [0, 0], len(filters))
        return functional.conv2d(x, filters, bias, stride, 0, (dilation, 1), len(filters))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, filters = context.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)

        def gradient_of(wanted: int, x: Tensor, filters: Tensor) -> Tensor:
            mask = [wanted == 0, wanted == 1, False]
            return torch.ops.aten.convolution_backward(gradient, x, filters, None, *context.geometry, mask)[wanted]

        columns, span = [], x.shape[3] - filters.shape[3]
        for start in range(0, filters.shape[3], _WIDEST_FAST_FILTER):
            part = filters[..., start : start + _WIDEST_FAST_FILTER].contiguous()
            columns.append(gradient_of(1, x[..., start : start + span + part.shape[3]], part))
        bias = gradient.sum((0, 2, 3)) if context.needs_input_grad[2] else None
        return gradient_of(0, x, filters), torch.cat(columns, 3), bias, None, None
