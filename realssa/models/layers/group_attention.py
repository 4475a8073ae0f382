"""The attention of MossFormer: quadratic inside groups of frames, and linear across them."""

import torch
from torch import Tensor, nn

from realssa.models.layers.cpu import matmul
from realssa.models.layers.state import State, Stateful, advance_phase, with_past


def _product(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a[None], b[None]).squeeze(0)


class GroupAttention(Stateful):
    """(𝒜w)_t = Σ_{j in t's group} ReLU(q_t·k_j / G)² w_j + (1/T) Σ_j (q′_t·k′_j) w_j, for groups of G frames.

    Causal: the first sum keeps j ≤ t, and the second covers the earlier groups only and is divided by G.
    """

    def __init__(self, group: int, *, causal: bool) -> None:
        super().__init__()
        self.group, self.causal, self.streams = group, causal, causal
        self.dropout = nn.Dropout(0.1)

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
            total = _product(keys[..., width:].mT / values.shape[1], values)
        sizes = [min(group, values.shape[1] - start) for start in range(0, values.shape[1], group)]
        asking, results = queries.split([sizes[0] - begun, *sizes[1:]], 1), []
        for query, key, value in zip(asking, keys.split(sizes, 1), values.split(sizes, 1), strict=True):
            weights = self.dropout((query[..., :width] @ key[..., :width].mT / group).relu().square())
            if self.causal:
                weights = weights.tril(key.shape[1] - query.shape[1])
            results.append(_product(torch.cat([weights, query[..., width:]], 2), torch.cat([value, total], 1)))
            if self.causal and key.shape[1] == group:
                total = total + _product(key[..., width:].mT / group, value)
        memory["total"] = total
        return torch.cat(results, 1)
