"""Self-attention with learned relative positions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.dolphin.settings import HEADS
from realssa.models.layers import LayerNorm, State, Stateful, with_past

FURTHEST = 2000
"""The table of positions has a row for each offset from −`FURTHEST` to `FURTHEST` − 1. Larger ones share the ends."""
INITIAL_GAIN = 1e-5
_QUERIES_AT_ONCE = 128  # keeps memory linear in the length of a clip


class SelfAttention(Stateful):
    """The logits are qᵢ·(kⱼ + r₍ᵢ₋ⱼ₎)/√d. There is no residual, and the result has a learned gain per channel.

    With a `window`, step i sees only the steps i − window + 1 … i.
    """

    def __init__(self, channels: int, window: int | None, dropout: float) -> None:
        super().__init__()
        self.window, self.streams, self.dropout = window, window is not None, dropout
        self.norm = LayerNorm(channels)
        self.query, self.key, self.value, self.output = (nn.Linear(channels, channels) for _ in range(4))
        self.gain = nn.Parameter(torch.full((channels,), INITIAL_GAIN))

    def forward(self, x: Tensor, positions: Tensor | None, state: State | None = None) -> Tensor:
        memory, steps = self.recall(state), x.shape[1]
        if steps == 0:
            return x
        x = self.norm(x)
        key, value, absent = self.key(x), self.value(x), None
        past = self.window - 1 if self.window and state is not None else 0
        if past:
            key, value = with_past(key, past, memory, "keys"), with_past(value, past, memory, "values")
            present = with_past(torch.ones_like(x[:1, :, 0]), past, memory, "present")
            absent = _as_logits(present > 0, x.dtype)
        query, key, value = (each.unflatten(2, (HEADS, -1)).transpose(1, 2) for each in (self.query(x), key, value))
        dropout, blocks = self.dropout if self.training else 0.0, []
        for start in range(0, steps, _QUERIES_AT_ONCE):
            asking = query[:, :, start : start + _QUERIES_AT_ONCE]
            first, last = past + start, past + start + asking.shape[2]
            seen = slice(max(first - self.window + 1, 0), last) if self.window else slice(0, steps)
            bias = self._bias(asking, positions, last - 1 - seen.start, seen.stop - seen.start)
            bias = bias if bias is None or absent is None else bias + absent[:, seen]
            attend = functional.scaled_dot_product_attention
            blocks.append(attend(asking, key[:, :, seen], value[:, :, seen], bias, dropout).transpose(1, 2))
        return functional.dropout(self.output(torch.cat(blocks, 1).flatten(2)), dropout) * self.gain

    def _bias(self, query: Tensor, positions: Tensor | None, oldest: int, keys: int) -> Tensor | None:
        """What positions and the window add to the logits, where the last query is `oldest` steps after the first key.

        Both depend on i − j alone. So they are made once for each offset, and row i of the result is a view of them
        that starts one place earlier than the row before.
        """
        if positions is None and self.window is None:
            return None
        queries = query.shape[2]
        offsets = oldest - torch.arange(queries + keys, device=query.device)
        if positions is None:
            by_offset = query.new_zeros(queries, len(offsets))
        else:
            rows = positions[offsets.clamp(-FURTHEST, FURTHEST - 1) + FURTHEST]
            by_offset = query @ (rows.T * int(query.shape[3]) ** -0.5)
        if self.window:
            by_offset = by_offset + _as_logits((offsets >= 0) & (offsets < self.window), by_offset.dtype)
        shifted = by_offset.flatten(-2)[..., queries - 1 : queries * len(offsets) - 1]
        return shifted.unflatten(-1, (queries, -1))[..., :keys]


def _as_logits(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.where(allowed, 0.0, -torch.inf).to(dtype)
