"""The convolutional layers of DP-LipCoder. Only `SpaceTimeConv` looks along time."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers import State, Stateful, with_past


def _on_images(layer: Callable[[Tensor], Tensor], video: Tensor) -> Tensor:
    images = layer(video.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    return images.reshape(*video.shape[:2], *images.shape[1:])


class SpaceTimeConv(Stateful):
    """A cubic 3-D convolution that keeps the size, centred in time or causal.

    It runs as a 2-D convolution whose channels are the neighbouring frames. For one clip, PyTorch's 3-D convolution
    takes a CPU path that is ten times slower.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, causal: bool) -> None:
        super().__init__()
        self.kernel, self.streams = kernel, causal
        self.conv = nn.Conv3d(inputs, outputs, kernel)

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        memory, frames, half = self.recall(state), x.shape[1], self.kernel // 2
        x = with_past(x, 2 * half, memory) if self.streams else functional.pad(x, (0, 0) * 3 + (half, half))
        windows = torch.cat([x[:, tap : tap + frames] for tap in range(self.kernel)], -1)
        filters = self.conv.weight.transpose(1, 2).flatten(1, 2)
        return _on_images(lambda images: functional.conv2d(images, filters, self.conv.bias, padding=half), windows)


class ResidualUnit(Stateful):
    """x + g ⊙ u. The gate g is one vector per frame, made from an attention-weighted mean of the pixels of u."""

    def __init__(self, channels: int, causal: bool) -> None:
        super().__init__()
        self.conv = SpaceTimeConv(channels, channels, 3, causal)
        self.mix = nn.Linear(channels, channels)
        self.salience = nn.Linear(channels, 1)
        self.squeeze = nn.Linear(channels, 16)
        self.excite = nn.Linear(16, channels)
        nn.init.zeros_(self.excite.weight)
        nn.init.constant_(self.excite.bias, -10)

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        u = functional.elu(self.mix(functional.elu(self.conv(x, state), inplace=True))).flatten(2, 3)
        mean = self.salience(u).transpose(2, 3).softmax(-1) @ u
        gate = self.excite(functional.leaky_relu(self.squeeze(mean), 0.1)).sigmoid()
        return torch.addcmul(x.flatten(2, 3), u, gate).view(x.shape)


class Shrink(nn.Module):
    """Half the side, twice the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, 2 * channels, 3, stride=2, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return _on_images(self.conv, x)


class Grow(nn.Module):
    """Twice the side, half the channels, by a pixel shuffle whose four sub-pixel filters start equal."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(channels, 2 * channels)
        with torch.no_grad():
            self.linear.weight.copy_(nn.init.kaiming_uniform_(torch.empty(channels // 2, channels)).repeat(4, 1))
        nn.init.zeros_(self.linear.bias)

    def forward(self, x: Tensor) -> Tensor:
        batch, frames, rows, columns, _ = x.shape
        halves = functional.silu(self.linear(x)).unflatten(-1, (2, -1))
        return halves.transpose(3, 4).reshape(batch, frames, 2 * rows, 2 * columns, -1)
