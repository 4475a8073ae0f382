"""Sequence layers along one axis of a batch × frames × bins × channels map, and a long sequence as such a map."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers.state import Chain, State, Stateful, advance_phase, with_past


def bins_as_items(x: Tensor) -> Tensor:
    """A map → (batch · bins) × frames × channels."""
    return x.transpose(1, 2).flatten(0, 1)


def items_as_bins(x: Tensor, like: Tensor) -> Tensor:
    """The inverse of `bins_as_items`."""
    return x.unflatten(0, (like.shape[0], like.shape[2])).transpose(1, 2)


class AlongTime(Chain):
    """Each bin is a sequence of its own."""

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return items_as_bins(super().forward(bins_as_items(x), state), x) if x.shape[1] else x


class AlongBins(Chain):
    """Each frame is a sequence of its own. Nothing passes between frames, so these layers always stream."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(*layers)
        for layer in self.modules():
            if isinstance(layer, Stateful):
                layer.streams = True

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return super().forward(x.flatten(0, 1)).unflatten(0, x.shape[:2]) if x.shape[1] else x


class DualPath(Stateful):
    """Cuts batch × frames × channels into chunks of 2·`hop` frames, runs `blocks`, and adds the chunks up again.

    `blocks` sees batch × chunks × 2·hop × channels. Chunk s covers frames (s − 1)·hop … (s + 1)·hop − 1, so every
    frame lies in two chunks. If `blocks` looks only backwards along both axes, nothing here looks ahead.

    In a stream, finished chunks advance the state. The two that are still open are run on a copy of it, with zeros
    for the frames to come, and are run again when those arrive.
    """

    def __init__(self, hop: int, blocks: Stateful) -> None:
        super().__init__()
        self.hop, self.blocks = hop, blocks

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        memory, frames, hop = self.recall(state), x.shape[1], self.hop
        before = hop + advance_phase(frames, hop, memory)
        x = with_past(x, 2 * hop, memory)[:, 2 * hop - before :]
        halves = functional.pad(x, (0, 0, 0, -x.shape[1] % hop + hop)).unflatten(1, (-1, hop))
        chunks = torch.cat([halves[:, :-1], halves[:, 1:]], 2)
        if state is None:
            y = self.blocks(chunks)
        else:
            finished = x.shape[1] // hop - 1
            parts = [self.blocks(chunks[:, :finished], state)] if finished else []
            y = torch.cat([*parts, self.blocks(chunks[:, finished:], self._copy(state))], 1)
        merged = (y[:, :-1, hop:] + y[:, 1:, :hop]).flatten(1, 2)
        return merged[:, before - hop : before - hop + frames]

    def _copy(self, state: State) -> State:
        copy, own = State(), set(self.blocks.modules())
        for (layer, call), memory in state.memories.items():
            if layer in own:
                copy.memories[layer, call] = {key: x.clone() if torch.is_tensor(x) else x for key, x in memory.items()}
        return copy
