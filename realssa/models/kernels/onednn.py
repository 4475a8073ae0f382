"""Kernels for large tensors on a CPU that steer PyTorch to its well vectorised operations, most of them oneDNN's."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from realssa.models.kernels.arrays import is_float32
from realssa.models.layers import Depthwise
from realssa.models.layers.attention import MatrixProduct
from realssa.models.lips import CROP_PX
from realssa.models.lips.resnet import ResNet

_LARGE = 2**16  # elements; below this, setting a route up costs more than it saves
_FEWEST_ROWS, _FEWEST_PRODUCTS = 200, 2**21
_WIDEST_FAST_FILTER = 3


def _is_large(x: Tensor) -> bool:
    return x.numel() >= _LARGE and is_float32(x)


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
        if b.shape[-2] * b.shape[-1] < _LARGE or not is_float32(b):
            return a @ b
        products = [
            _pointwise(right[None, :, None], left)[0, :, 0] if right.stride(1) == 1 else _linear(left, right.T)
            for left, right in zip(a.flatten(0, -3), b.flatten(0, -3), strict=True)
        ]
        return (torch.stack(products) if len(products) > 1 else products[0]).view(*a.shape[:-1], -1)


class MaskedPReLU(nn.PReLU):
    """A PReLU whose gradient is taken with masks, as PyTorch's own is not vectorised."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and _is_large(x):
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


class RegroupedDepthwise(Depthwise):
    """For training: oneDNN has no fast gradient of filters that are dilated, or over three bins wide."""

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        is_dilated_sequence = self.dilation > 1 and self.stride == x.shape[2] == filters.shape[3] == 1
        if not (is_dilated_sequence and torch.is_grad_enabled() and _is_large(x)) or any(self.extra_padding):
            return super().convolve(x, filters)
        padding = self.padding[0]
        frames = x.shape[1] + 2 * padding
        if padding or frames % self.dilation:
            x = functional.pad(x, (0, 0, 0, 0, padding, padding + -frames % self.dilation))
        image = x.reshape(len(x), -1, self.dilation, x.shape[3]).permute(0, 3, 1, 2)
        y = functional.conv2d(image, filters, self.bias, groups=self.groups).permute(0, 2, 3, 1)
        return y.flatten(1, 2)[:, : frames - self.reach, None]


class PackedResNet(ResNet):
    """For a frame at a time: each convolution and its batch norm as one, with the filters in oneDNN's order.

    An ordinary convolution reorders them at every call, which for one small image costs more than the arithmetic.
    """

    @torch.no_grad()
    def adopt(self, plain: ResNet) -> None:
        """Pack the filters for the sizes of one frame's images."""
        shapes: dict[nn.Module, torch.Size] = {}
        hooks = [
            layer.register_forward_pre_hook(lambda layer, inputs: shapes.update({layer: inputs[0].shape}))
            for layer in self.modules()
            if isinstance(layer, nn.Conv2d)
        ]
        self.eval().encode(torch.zeros(1, 2 * self.lookahead + 1, CROP_PX, CROP_PX))
        for hook in hooks:
            hook.remove()
        for chain in [layer for layer in self.modules() if isinstance(layer, nn.Sequential)]:
            for index, (first, second) in enumerate(pairwise(list(chain))):
                if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                    chain[index] = _PackedConv(fuse_conv_bn_eval(first, second), shapes[first])
                    chain[index + 1] = nn.Identity()


class _PackedConv(nn.Module):
    def __init__(self, convolution: Any, shape: torch.Size) -> None:
        super().__init__()
        self.geometry = (convolution.padding, convolution.stride, convolution.dilation, convolution.groups)
        self.filters = torch.ops.aten.mkldnn_reorder_conv2d_weight(
            convolution.weight.to_mkldnn(), *self.geometry, shape
        )
        self.bias = convolution.bias

    def forward(self, x: Tensor) -> Tensor:
        return torch.mkldnn_convolution(x, self.filters, self.bias, *self.geometry)
