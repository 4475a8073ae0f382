"""Attention along time, and frame attention, whose tokens are whole frames of a map."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers.chunk_kernels import attend_to_ring, split_heads, suits_chunk_kernels
from realssa.models.layers.cpu import Linear, PReLU, matmul, prelu
from realssa.models.layers.norms import LayerNorm
from realssa.models.layers.state import Memory, State, Stateful

_BLOCK = 256  # queries scored at once, which keeps memory linear in the length of a clip
_FEW = 8


def _scaled(query: Tensor) -> Tensor:
    return query * int(query.shape[3]) ** -0.5


class Attend(Stateful):
    """Scaled dot-product attention on batch × heads × frames × features. It has no weights.

    Causal: frame t sees frames t − window + 1 … t. Only a bounded window can stream.
    """

    def __init__(self, *, causal: bool = True, window: int | None = None) -> None:
        super().__init__()
        self.causal, self.window = causal, window if causal else None
        self.streams = self.window is not None

    def forward(self, query: Tensor, key: Tensor, value: Tensor, state: State | None = None) -> Tensor:
        memory, frames = self.recall(state), query.shape[2]
        if frames == 0:
            return value
        if state is not None:
            return self._continue(query, key, value, memory)
        query, times, blocks = _scaled(query), torch.arange(frames, device=query.device), []
        for start in range(0, frames, _BLOCK):
            asking = slice(start, start + _BLOCK)
            seen = slice(max(start - (self.window or frames) + 1, 0), asking.stop if self.causal else frames)
            scores = matmul(query[:, :, asking], key[:, :, seen].transpose(2, 3))
            blocks.append(matmul(self._weights(scores, times[asking], times[seen]), value[:, :, seen]))
        return torch.cat(blocks, 2) if len(blocks) > 1 else blocks[0]

    def _weights(self, scores: Tensor, asking: Tensor, seen: Tensor) -> Tensor:
        if self.causal:
            age = asking[:, None] - seen
            scores = scores.masked_fill((age < 0) | (age >= self.window) if self.window else age < 0, -torch.inf)
        return scores.softmax(-1)

    def _continue(self, query: Tensor, key: Tensor, value: Tensor, memory: Memory) -> Tensor:
        """Attend to the chunk and to a ring of earlier frames, then overwrite the oldest of those."""
        window = self.window or 0
        if not memory:
            memory["keys"] = key.new_zeros(*key.shape[:2], window, key.shape[3])
            memory["values"] = value.new_zeros(*value.shape[:2], window, value.shape[3])
            memory["times"] = torch.full((window,), -window, device=query.device)
            memory["clock"] = torch.zeros(1, dtype=torch.long, device=query.device)
        if query.shape[2] <= _FEW and suits_chunk_kernels(value):
            return attend_to_ring(query, key, value, memory)
        query, times = _scaled(query), memory["clock"] + torch.arange(int(query.shape[2]), device=query.device)
        scores = torch.cat([query @ memory["keys"].transpose(2, 3), query @ key.transpose(2, 3)], 3)
        weights = self._weights(scores, times, torch.cat([memory["times"], times]))
        result = weights[..., :window] @ memory["values"] + weights[..., window:] @ value
        slots = times[-window:] % window
        memory["keys"] = memory["keys"].index_copy_(2, slots, key[:, :, -window:])
        memory["values"] = memory["values"].index_copy_(2, slots, value[:, :, -window:])
        memory["times"] = memory["times"].index_copy_(0, slots, times[-window:])
        memory["clock"] = times[-1:] + 1
        return result


class HeadMaps(nn.Module):
    """For each head, a linear map, a PReLU and LN_cf: a map → batch × heads × frames × (bins · width)."""

    def __init__(self, channels: int, bins: int, heads: int, width: int) -> None:
        super().__init__()
        self.heads, self.width, self.features = heads, width, bins * width
        self.linear = Linear(channels, heads * width)
        self.slope = nn.Parameter(torch.full((heads,), 0.25))
        self.weight = nn.Parameter(torch.ones(heads, 1, self.features))
        self.bias = nn.Parameter(torch.zeros(heads, 1, self.features))

    def forward(self, x: Tensor) -> Tensor:
        y = self.linear(x)
        if suits_chunk_kernels(y):
            return split_heads(y, self.slope, self.weight, self.bias)
        y = y.view(*x.shape[:3], self.heads, self.width).permute(0, 3, 1, 2, 4).flatten(3)
        y = functional.layer_norm(prelu(y, self.slope), (self.features,))
        return torch.addcmul(self.bias, y, self.weight)


class FrameAttention(Stateful):
    """The attention of TF-GridNet, added to its input. Queries and keys have `key_width` channels per head."""

    def __init__(
        self,
        channels: int,
        bins: int,
        *,
        heads: int = 4,
        key_width: int = 4,
        causal: bool = True,
        window: int | None = None,
    ) -> None:
        super().__init__()
        self.query = HeadMaps(channels, bins, heads, key_width)
        self.key = HeadMaps(channels, bins, heads, key_width)
        self.value = HeadMaps(channels, bins, heads, channels // heads)
        self.attend = Attend(causal=causal, window=window)
        self.output = nn.Sequential(Linear(channels, channels), PReLU(), LayerNorm(channels, bins))

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        if x.shape[1] == 0:
            return x
        y = self.attend(self.query(x), self.key(x), self.value(x), state)
        y = y.view(*y.shape[:3], x.shape[2], self.value.width).permute(0, 2, 3, 1, 4).flatten(3)
        return x + self.output(y)
