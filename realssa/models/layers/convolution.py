"""Convolutions over time, or over time and frequency. Frequency is always centred."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers.chunk_kernels import depthwise_5, suits_chunk_kernels
from realssa.models.layers.cpu import WideDepthwise, takes_fast_route
from realssa.models.layers.state import State, Stateful, advance_phase, with_past


def _centred(reach: int, stride: int) -> tuple[int, int]:
    return reach // 2, reach // 2 if stride > 1 else reach - reach // 2


class Conv(Stateful):
    """A convolution over batch × frames × channels, or with a (time, frequency) kernel over a map.

    Causal: output j ends at input j·stride, so T frames become ⌈T/stride⌉. Otherwise it is centred.
    One `stride` serves both axes; `dilation` is for time alone. Weights have PyTorch's layout and initial values.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int],
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        causal: bool = True,
    ) -> None:
        super().__init__()
        self.kernel = (kernel,) if isinstance(kernel, int) else kernel
        self.outputs, self.stride, self.dilation, self.groups, self.causal = outputs, stride, dilation, groups, causal
        self.reach = (self.kernel[0] - 1) * dilation
        self.bin_padding = (0, 0) if isinstance(kernel, int) else _centred(kernel[1] - 1, stride)
        self.streams = causal or (self.reach == 0 and stride == 1)
        self._is_depthwise_5 = inputs == outputs == groups and self.kernel[1:] == (5,) and dilation == 1
        bound = (inputs // groups * math.prod(self.kernel)) ** -0.5
        self.weight = nn.Parameter(torch.empty(outputs, inputs // groups, *self.kernel).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound)) if bias else None

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        memory = self.recall(state)
        padding = (self.reach, 0) if self.causal else _centred(self.reach, self.stride)
        if state is not None:
            skip = -advance_phase(x.shape[1], self.stride, memory) % self.stride
            x, padding = with_past(x, self.reach, memory)[:, skip:], (0, 0)
        if self.groups > 1 and self.stride == math.prod(self.kernel) == 1:
            return self._pointwise(x)
        if x.dim() == 3:
            return self._convolve(x[:, :, None], self.filters()[..., None], padding)[:, :, 0]
        return self._convolve(x, self.filters(), padding)

    def filters(self) -> Tensor:
        return self.weight

    def _pointwise(self, x: Tensor) -> Tensor:
        """On one thread, PyTorch runs a grouped convolution of width 1 as one small convolution for each group."""
        filters = self.filters().flatten(1)
        if filters.shape == (self.groups, 1):
            y = x * filters[:, 0]
        else:
            groups = x.unflatten(-1, (self.groups, -1))
            y = torch.einsum("...gi,goi->...go", groups, filters.unflatten(0, (self.groups, -1))).flatten(-2)
        return y if self.bias is None else y + self.bias

    def _convolve(self, x: Tensor, filters: Tensor, padding: tuple[int, int]) -> Tensor:
        if x.shape[1] + sum(padding) <= self.reach:
            bins = (x.shape[2] + sum(self.bin_padding) - filters.shape[3]) // self.stride + 1
            return x.new_zeros(x.shape[0], 0, bins, self.outputs)
        if self._is_depthwise_5 and padding == (0, 0) and suits_chunk_kernels(x):
            return depthwise_5(x, filters, self.bias, self.stride)
        if self.dilation > self.stride == 1 == len(self.kernel) and torch.is_grad_enabled() and takes_fast_route(x):
            return self._interleaved(x, filters, padding)
        if WideDepthwise.suits(x, filters, self.groups):
            x = functional.pad(x, (0, 0, *self.bin_padding, *padding)).permute(0, 3, 1, 2)
            return WideDepthwise.apply(x, filters, self.bias, self.stride, self.dilation).permute(0, 2, 3, 1)
        shared = (padding[0], self.bin_padding[0])
        if padding[0] != padding[1] or self.bin_padding[0] != self.bin_padding[1]:
            x, shared = functional.pad(x, (0, 0, *self.bin_padding, *padding)), (0, 0)
        y = functional.conv2d(
            x.permute(0, 3, 1, 2), filters, self.bias, self.stride, shared, (self.dilation, 1), self.groups
        )
        return y.permute(0, 2, 3, 1)

    def _interleaved(self, x: Tensor, filters: Tensor, padding: tuple[int, int]) -> Tensor:
        """A dilation of d as d interleaved sequences with none, as oneDNN has no fast gradient of dilated filters."""
        frames = x.shape[1] + sum(padding)
        x = functional.pad(x, (0, 0, 0, 0, padding[0], padding[1] + -frames % self.dilation))
        x = x.reshape(len(x), -1, self.dilation, x.shape[3]).permute(0, 3, 1, 2)
        y = functional.conv2d(x, filters, self.bias, groups=self.groups).permute(0, 2, 3, 1)
        return y.flatten(1, 2)[:, : frames - self.reach, None]


class ConvTranspose(Conv):
    """A transposed convolution of stride 1 that keeps the size. Its weight is inputs × outputs × kernel.

    Causal: input t spreads to outputs t … t+k−1, and the surplus at the end is dropped.
    """

    def __init__(
        self, inputs: int, outputs: int, kernel: int | tuple[int, int], *, bias: bool = True, causal: bool = True
    ) -> None:
        super().__init__(inputs, outputs, kernel, bias=bias, causal=causal)
        self.weight = nn.Parameter(self.weight.detach().transpose(0, 1).contiguous())

    def filters(self) -> Tensor:
        return self.weight.transpose(0, 1).flip(list(range(2, self.weight.dim())))


def depthwise(
    channels: int,
    kernel: int | tuple[int, int],
    *,
    stride: int = 1,
    dilation: int = 1,
    bias: bool = True,
    causal: bool = True,
) -> Conv:
    """A convolution of each channel with a filter of its own."""
    return Conv(channels, channels, kernel, stride=stride, dilation=dilation, groups=channels, bias=bias, causal=causal)


class Scale(nn.Module):
    """A scale and shift per channel: a depthwise convolution of width 1, which starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, x, self.weight)
