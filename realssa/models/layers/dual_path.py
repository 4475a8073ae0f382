"""Dual-path processing: a long sequence as a map of half-overlapping chunks."""

import torch
from torch import Tensor
from torch.nn import functional

from realssa.models.layers.state import State, Stateful, advance_phase, with_past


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
        for key, memory in state.memories.items():
            if key[0] in own:
                copy.memories[key] = {name: x.clone() if torch.is_tensor(x) else x for name, x in memory.items()}
        return copy
