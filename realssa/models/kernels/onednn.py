"""Kernels for large tensors on a CPU that steer PyTorch to its well vectorised operations, most of them oneDNN's."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.kernels.arrays import LARGE, is_float32, is_large
from realssa.models.layers.attention import MatrixProduct

_FEWEST_ROWS, _FEWEST_PRODUCTS = 200, 2**21


def _pointwise(image: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """`matrix` times each pixel. The dilation changes no value; it makes PyTorch choose oneDNN on one thread too."""
    return functional.conv2d(image, matrix[:, :, None, None], bias, dilation=(1, 2))


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    return _pointwise(image, weight, bias).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class ConvolvedLinear(nn.Linear):
    """A linear map as a convolution. Matrix products go to MKL, which leaves AVX-512 unused on AMD processors."""

    def forward(self, x: Tensor) -> Tensor:
        has_rows = x.numel() >= _FEWEST_ROWS * self.in_features
        if has_rows and x.numel() * self.out_features >= _FEWEST_PRODUCTS and is_float32(x):
            return _linear(x, self.weight, self.bias)
        return functional.linear(x, self.weight, self.bias)


class ConvolvedProduct(MatrixProduct):
    """Each product as a convolution, for the reason of `ConvolvedLinear`, in the layout that copies `b` least."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        if b.shape[-2] * b.shape[-1] < LARGE or not is_float32(b):
            return a @ b
        products = [
            _pointwise(right[None, :, None], left)[0, :, 0] if right.stride(1) == 1 else _linear(left, right.T)
            for left, right in zip(a.flatten(0, -3), b.flatten(0, -3), strict=True)
        ]
        return (torch.stack(products) if len(products) > 1 else products[0]).view(*a.shape[:-1], -1)


class MaskedPReLU(nn.PReLU):
    """A PReLU whose gradient is taken with masks, as PyTorch's own is not vectorised."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and is_large(x):
            return _MaskedGradient.apply(x, self.weight)
        return functional.prelu(x, self.weight)


class _MaskedGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, slopes: Tensor) -> Tensor:
        context.save_for_backward(x, slopes)
        return functional.prelu(x, slopes)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, slopes = context.saved_tensors
        slopes = slopes.view(-1, *[1] * (x.dim() - 2))
        positive = torch.ops.aten.threshold_backward(gradient, x, 0)
        negative = gradient - positive
        return positive.addcmul_(negative, slopes), negative.mul_(x).sum_to_size(slopes.shape).flatten()
