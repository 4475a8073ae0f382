"""Position codes. Angles are in float64, so that they stay exact hours into a stream."""

import torch
from torch import Tensor

from realssa.models.layers.state import State, Stateful


class FrameCounter(Stateful):
    """The numbers of the frames of `x`, counted from the start of the clip or stream."""

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        memory, frames = self.recall(state), int(x.shape[1])
        start = memory.get("clock", torch.zeros(1, dtype=torch.long, device=x.device))
        memory["clock"] = start + frames
        return start + torch.arange(frames, device=x.device)


def sines_and_cosines(positions: Tensor, width: int) -> Tensor:
    """positions × width/2 × (sine, cosine), at wavelengths from 2π to nearly 10,000 · 2π."""
    rates = 10_000 ** -(torch.arange(0, width, 2, dtype=torch.float64, device=positions.device) / width)
    angles = positions[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1)


def position_code(positions: Tensor, width: int, like: Tensor) -> Tensor:
    """The interleaved code of the Transformer, positions × `width`, with the type of `like`."""
    return sines_and_cosines(positions, width).flatten(1).to(like.dtype)


def rotated(x: Tensor, code: Tensor) -> Tensor:
    """Rotary coding: turn the first adjacent pairs of channels of `x` by the angles of `sines_and_cosines`."""
    sine, cosine = code.to(x.dtype).unbind(-1)
    width = 2 * sine.shape[-1]
    even, odd = x[..., 0:width:2], x[..., 1:width:2]
    turned = torch.stack([even * cosine - odd * sine, odd * cosine + even * sine], -1)
    return torch.cat([turned.flatten(-2), x[..., width:]], -1)


class AddPositions(FrameCounter):
    """Adds `position_code` to batch × frames × channels."""

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return x + position_code(super().forward(x, state), x.shape[2], x)
