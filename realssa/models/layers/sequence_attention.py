"""Multi-head attention over a sequence of vectors."""

import torch
from torch import Tensor
from torch.nn import functional

from realssa.models.layers.attention import Attend
from realssa.models.layers.cpu import Linear
from realssa.models.layers.state import State, Stateful

HEADS = 8


class SequenceAttention(Stateful):
    """Eight heads, with biases and no residual, on batch × steps × `width`.

    Step t sees steps t − window + 1 … t; with `window=None` it sees the whole sequence, future included.
    """

    def __init__(self, width: int, window: int | None, dropout: float = 0.0) -> None:
        super().__init__()
        self.window, self.dropout = window, dropout
        self.query, self.key, self.value, self.output = (Linear(width, width) for _ in range(4))
        self.attend = Attend(causal=window is not None, window=window)

    def forward(self, x: Tensor, state: State | None = None, asking: Tensor | None = None) -> Tensor:
        """Keys and values come from `x`, and queries from `asking` if it is given."""
        maps = self.query(x if asking is None else asking), self.key(x), self.value(x)
        query, key, value = (y.unflatten(2, (HEADS, -1)).transpose(1, 2) for y in maps)
        steps, dropout = x.shape[1], self.dropout * self.training
        if state is None and steps <= (self.window or steps):
            y = functional.scaled_dot_product_attention(query, key, value, None, dropout, self.window is not None)
        elif state is None and self.window and dropout:
            band = torch.ones(steps, steps, dtype=torch.bool, device=x.device).tril().triu(1 - self.window)
            y = functional.scaled_dot_product_attention(query, key, value, band, dropout)
        else:
            y = self.attend(query, key, value, state)
        return self.output(y.transpose(1, 2).flatten(2))
