"""What layers carry from one chunk to the next.

Tensors are channels-last with time on axis 1: batch × frames × channels, or batch × frames × bins × channels.
A layer that looks along time takes a `state`. `None` means that the input is a whole clip.
"""

from typing import Any

import torch
from torch import Tensor, nn

from realssa.errors import RealssaError

Memory = dict[str, Any]
"""One layer's share of a state: tensors of fixed shape, and integers that cycle, such as a stride's phase."""


class State:
    """The memories of one stream. A layer that runs several times in a chunk has a memory for each time."""

    def __init__(self) -> None:
        self.memories: dict[tuple[nn.Module, int], Memory] = {}
        self._calls: dict[nn.Module, int] = {}

    def next_chunk(self) -> "State":
        """Call before each chunk."""
        self._calls.clear()
        return self

    def recall(self, layer: nn.Module) -> Memory:
        """The memory for this call of `layer` in the present chunk."""
        call = self._calls[layer] = self._calls.get(layer, 0) + 1
        return self.memories.setdefault((layer, call), {})


class Stateful(nn.Module):
    """A layer whose `forward` takes a state as its last argument. Its chunks may have no frames at all."""

    streams = True
    """False where the layer, as configured, reads the future."""

    def recall(self, state: State | None) -> Memory:
        """This call's memory, to read and update. It is empty at the start of a stream and for a whole clip."""
        if state is None:
            return {}
        if not self.streams:
            raise RealssaError(f"{type(self).__name__} reads future frames, so it cannot run on chunks.")
        return state.recall(self)


class Chain(nn.Sequential, Stateful):
    """`nn.Sequential` that hands the state to the layers that take one."""

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        for layer in self:
            x = layer(x, state) if isinstance(layer, Stateful) else layer(x)
        return x


class Residual(Chain):
    """x + the chain applied to x."""

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return x + super().forward(x, state)


def with_past(x: Tensor, frames: int, memory: Memory, key: str = "past", axis: int = 1) -> Tensor:
    """`x` after the `frames` frames that came before it, which are zeros at the start."""
    if frames == 0:
        return x
    past = memory[key] if key in memory else x.new_zeros(*x.shape[:axis], frames, *x.shape[axis + 1 :])
    joined = torch.cat([past, x], axis)
    memory[key] = joined.narrow(axis, x.shape[axis], frames)
    return joined


def advance_phase(frames: int, period: int, memory: Memory) -> int:
    """How many frames came before this chunk, modulo `period`."""
    phase = memory.get("phase", 0)
    memory["phase"] = (phase + int(frames)) % period
    return phase


def frames_to_skip(frames: int, stride: int, memory: Memory) -> int:
    """How many frames of this chunk come before its first whose number in the stream is a multiple of `stride`."""
    return -advance_phase(frames, stride, memory) % stride


def is_first(memory: Memory) -> bool:
    """Whether this chunk starts the stream."""
    first = "started" not in memory
    memory["started"] = 1
    return first
