"""Attention along time: between vectors, between whole frames of a map, and in groups."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers.norms import LayerNorm
from realssa.models.layers.state import State, Stateful, advance_phase, with_past

HEADS = 8
"""Of a `SequenceAttention`."""
_QUERIES_AT_ONCE = 256  # keeps memory linear in the length of a clip


class MatrixProduct(nn.Module):
    """`a @ b` for two stacks of as many matrices. It is a layer so that a kernel can take its place."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


class Attend(Stateful):
    """Scaled dot-product attention on batch × heads × frames × features. It has no weights.

    Causal: frame t sees frames t − window + 1 … t. Only a bounded window can stream.
    """

    def __init__(self, *, causal: bool = True, window: int | None = None) -> None:
        super().__init__()
        self.causal, self.window, self.product = causal, window if causal else None, MatrixProduct()
        self.streams = self.window is not None

    def forward(self, query: Tensor, key: Tensor, value: Tensor, state: State | None = None) -> Tensor:
        memory, frames = self.recall(state), query.shape[2]
        if frames == 0:
            return value
        past = self.window - 1 if self.window and state is not None else 0
        key, value = with_past(key, past, memory, "keys", axis=2), with_past(value, past, memory, "values", axis=2)
        present = with_past(query.new_ones(frames), past, memory, "present", axis=0) > 0
        times = torch.arange(past + frames, device=query.device)
        query, window, blocks = query * int(query.shape[3]) ** -0.5, self.window or frames, []
        for start in range(0, frames, _QUERIES_AT_ONCE):
            stop = min(start + _QUERIES_AT_ONCE, frames)
            seen = slice(max(past + start - window + 1, 0), past + stop if self.causal else frames)
            scores = self.product(query[:, :, start:stop], key[:, :, seen].transpose(2, 3))
            if self.causal:
                age = times[past + start : past + stop, None] - times[seen]
                scores = torch.where((age >= 0) & (age < window) & present[seen], scores, -torch.inf)
            blocks.append(self.product(scores.softmax(-1), value[:, :, seen]))
        return torch.cat(blocks, 2) if len(blocks) > 1 else blocks[0]


class HeadMaps(nn.Module):
    """For each head, a linear map, a PReLU and a norm: a map → batch × heads × frames × (all bins · width).

    The norm covers `bins` neighbouring bins: a whole frame (LN_cf), or one.
    """

    def __init__(self, channels: int, bins: int, heads: int, width: int) -> None:
        super().__init__()
        self.heads, self.width, self.features = heads, width, bins * width
        self.linear = nn.Linear(channels, heads * width)
        self.slope = nn.Parameter(torch.full((heads,), 0.25))
        self.weight = nn.Parameter(torch.ones(heads, 1, self.features))
        self.bias = nn.Parameter(torch.zeros(heads, 1, self.features))

    def forward(self, x: Tensor) -> Tensor:
        batch, frames, bins, _ = x.shape
        y = self.linear(x).view(batch, frames, bins, self.heads, self.width).permute(0, 3, 1, 2, 4)
        y = functional.prelu(y.reshape(batch, self.heads, -1, self.features), self.slope)
        normed = torch.addcmul(self.bias, functional.layer_norm(y, (self.features,)), self.weight)
        return normed.to(y.dtype).view(batch, self.heads, frames, -1)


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
        self.output = nn.Sequential(nn.Linear(channels, channels), nn.PReLU(), LayerNorm(channels, bins))

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        if x.shape[1] == 0:
            return x
        y = self.attend(self.query(x), self.key(x), self.value(x), state)
        y = y.view(*y.shape[:3], x.shape[2], self.value.width).permute(0, 2, 3, 1, 4).flatten(3)
        return x + self.output(y)


class SequenceAttention(Stateful):
    """Eight heads, with biases and no residual, on batch × steps × `width`.

    Step t sees steps t − window + 1 … t; with `window=None` it sees the whole sequence, future included.
    """

    def __init__(self, width: int, window: int | None, dropout: float = 0.0) -> None:
        super().__init__()
        self.window, self.dropout = window, dropout
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.attend = Attend(causal=window is not None, window=window)

    def forward(self, x: Tensor, state: State | None = None, asking: Tensor | None = None) -> Tensor:
        """Keys and values come from `x`, and queries from `asking` if it is given."""
        maps = self.query(x if asking is None else asking), self.key(x), self.value(x)
        query, key, value = (y.unflatten(2, (HEADS, -1)).transpose(1, 2) for y in maps)
        steps, dropout = x.shape[1], self.dropout if self.training else 0.0
        if state is None and steps <= (self.window or steps):
            y = functional.scaled_dot_product_attention(query, key, value, None, dropout, self.window is not None)
        elif state is None and self.window and dropout:
            band = torch.ones(steps, steps, dtype=torch.bool, device=x.device).tril().triu(1 - self.window)
            y = functional.scaled_dot_product_attention(query, key, value, band, dropout)
        else:
            y = self.attend(query, key, value, state)
        return self.output(y.transpose(1, 2).flatten(2))


class GroupAttention(Stateful):
    """The attention of MossFormer: quadratic inside groups of frames, and linear across them.

    (𝒜w)_t = Σ_{j in t's group} ReLU(q_t·k_j / G)² w_j + (1/T) Σ_j (q′_t·k′_j) w_j, for groups of G frames.

    Causal: the first sum keeps j ≤ t, and the second covers the earlier groups only and is divided by G.
    """

    def __init__(self, group: int, *, causal: bool) -> None:
        super().__init__()
        self.group, self.causal, self.streams = group, causal, causal
        self.dropout, self.product = nn.Dropout(0.1), MatrixProduct()

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, state: State | None = None) -> Tensor:
        """All are batch × frames × channels; `queries` holds q then q′, and `keys` k then k′."""
        memory, group = self.recall(state), self.group
        begun = advance_phase(values.shape[1], group, memory)
        if state is not None:
            keys = with_past(keys, group, memory, "keys")[:, group - begun :]
            values = with_past(values, group, memory, "values")[:, group - begun :]
        width = keys.shape[2] // 2
        if self.causal:
            total = memory.get("total", values.new_zeros(len(values), width, values.shape[2]))
        else:
            total = self.product(keys[..., width:].mT / values.shape[1], values)
        sizes = [min(group, values.shape[1] - start) for start in range(0, values.shape[1], group)]
        asking, results = queries.split([sizes[0] - begun, *sizes[1:]], 1), []
        for query, key, value in zip(asking, keys.split(sizes, 1), values.split(sizes, 1), strict=True):
            weights = self.dropout((query[..., :width] @ key[..., :width].mT / group).relu().square())
            if self.causal:
                weights = weights.tril(key.shape[1] - query.shape[1])
            results.append(self.product(torch.cat([weights, query[..., width:]], 2), torch.cat([value, total], 1)))
            if self.causal and key.shape[1] == group:
                total = total + self.product(key[..., width:].mT / group, value)
        memory["total"] = total
        return torch.cat(results, 1)
