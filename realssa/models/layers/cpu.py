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
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

_LARGE = 2**16  # elements; below this, the set-up of a fast route costs more than it saves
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


def takes_fast_route(x: Tensor) -> bool:
    """False also while operations are being traced, compiled or counted, which needs the ordinary ones."""
    if not x.is_cpu or torch.compiler.is_compiling() or torch.jit.is_tracing() or x.numel() < _LARGE:
        return False
    watched = _plain.get() or is_in_torch_dispatch_mode() or torch.is_autocast_enabled("cpu")
    return _HAS_ONEDNN and x.dtype == torch.float32 and not watched


class Linear(nn.Linear):
    """`nn.Linear`. A large input goes through a 1 × 1 convolution, which is oneDNN's from 16 items on."""

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() < 4 or not takes_fast_route(x):
            return super().forward(x)
        rows = x.reshape(-1, x.shape[-2], 1, x.shape[-1]).permute(0, 3, 1, 2)
        y = functional.conv2d(rows, self.weight[:, :, None, None], self.bias)
        return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], self.out_features)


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
        products = [torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "") for left, right in pairs]
        return torch.stack(products).view(*a.shape[:-1], b.shape[-1])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        a, b = context.saved_tensors
        return _Matmul.apply(gradient, b.mT), _Matmul.apply(a.mT, gradient)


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
