"""Convolutions over time, or over time and frequency. Frequency is always centred."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers.state import State, Stateful, frames_to_skip, with_past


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
        sizes = (kernel,) if isinstance(kernel, int) else kernel
        self.outputs, self.stride, self.dilation, self.groups = outputs, stride, dilation, groups
        self.reach, bin_reach = (sizes[0] - 1) * dilation, 0 if isinstance(kernel, int) else kernel[1] - 1
        self.streams = causal or (self.reach == 0 and stride == 1)
        self.past = self.reach if causal else 0
        centred_reaches = (self.reach - self.past, bin_reach)
        self.padding = tuple(reach // 2 for reach in centred_reaches)
        self.extra_padding = tuple(reach % 2 if stride == 1 else 0 for reach in centred_reaches)  # of even kernels
        bound = (inputs // groups * math.prod(sizes)) ** -0.5
        self.weight = nn.Parameter(torch.empty(outputs, inputs // groups, *sizes).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound)) if bias else None

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        memory = self.recall(state)
        skip = frames_to_skip(x.shape[1], self.stride, memory)
        x = with_past(x, self.past, memory)
        if skip:
            x = x[:, skip:]
        if x.dim() == 3:
            return self.convolve(x.unsqueeze(2), self.filters().unsqueeze(3)).squeeze(2)
        return self.convolve(x, self.filters())

    def filters(self) -> Tensor:
        """outputs × inputs of a group × kernel."""
        return self.weight

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        """The convolution of a map whose first `past` frames came before."""
        if any(self.extra_padding):
            x = functional.pad(x, (0, 0, 0, self.extra_padding[1], 0, self.extra_padding[0]))
        if x.shape[1] <= self.past:  # a chunk that completes no output
            bins = (x.shape[2] + 2 * self.padding[1] - filters.shape[3]) // self.stride + 1
            return x.new_zeros(x.shape[0], 0, bins, self.outputs)
        image = x.permute(0, 3, 1, 2)
        y = functional.conv2d(image, filters, self.bias, self.stride, self.padding, (self.dilation, 1), self.groups)
        return y.permute(0, 2, 3, 1)


class Depthwise(Conv):
    """A convolution of each channel with a filter of its own."""

    def __init__(
        self,
        channels: int,
        kernel: int | tuple[int, int],
        *,
        stride: int = 1,
        dilation: int = 1,
        bias: bool = True,
        causal: bool = True,
    ) -> None:
        super().__init__(
            channels, channels, kernel, stride=stride, dilation=dilation, groups=channels, bias=bias, causal=causal
        )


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


class GroupedLinear(Conv):
    """A linear map of each of `groups` runs of channels: a grouped convolution of width 1."""

    bias: nn.Parameter

    def __init__(self, inputs: int, outputs: int, groups: int) -> None:
        super().__init__(inputs, outputs, 1, groups=groups)

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        matrices = self.weight.flatten(1).unflatten(0, (self.groups, -1))
        y = torch.einsum("...gi,goi->...go", x.unflatten(-1, (self.groups, -1)), matrices)
        return (y.flatten(-2) + self.bias).to(y.dtype)


class Gain(Depthwise):
    """A scale per channel: a depthwise convolution of width 1 without a bias. `kernel` only shapes its weight."""

    def __init__(self, channels: int, kernel: int | tuple[int, int] = 1) -> None:
        super().__init__(channels, kernel, bias=False)

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return (x * self.weight.flatten()).to(x.dtype)


class Scale(nn.Module):
    """A scale and shift per channel, which starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, x, self.weight).to(x.dtype)
