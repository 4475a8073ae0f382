"""The simple recurrent unit of Lei et al. (2018), without tanh, dropout or rescaling.

f_t = σ(W_f x_t + v_f ⊙ c_{t−1} + b_f)      c_t = f_t ⊙ c_{t−1} + (1 − f_t) ⊙ W x_t
r_t = σ(W_r x_t + v_r ⊙ c_{t−1} + b_r)      h_t = r_t ⊙ c_t + (1 − r_t) ⊙ x′_t
"""

import torch
from torch import Tensor, nn

from realssa.models.layers.attention import MatrixProduct
from realssa.models.layers.state import State, Stateful


class SRU(Stateful):
    """Stacked SRU layers along axis 1 of batch × steps × `inputs`.

    The channels are cut into `groups`, each with an SRU of its own. `outputs` counts all groups and directions.
    """

    def __init__(
        self, inputs: int, outputs: int, *, layers: int = 4, groups: int = 1, bidirectional: bool = False
    ) -> None:
        super().__init__()
        self.outputs, self.groups, self.streams = outputs, groups, not bidirectional
        self.layers = nn.ModuleList(
            _Layer(groups, (outputs if layer else inputs) // groups, outputs // groups, 1 + bidirectional)
            for layer in range(layers)
        )

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        memory, (batch, steps, _) = self.recall(state), x.shape
        if steps == 0:
            return x.new_zeros(batch, 0, self.outputs)
        x = x.transpose(0, 1).reshape(steps, batch, self.groups, -1).permute(2, 3, 0, 1)
        at_rest = x.new_zeros(self.groups, self.outputs // self.groups, batch)
        for index, layer in enumerate(self.layers):
            x, memory[f"cell{index}"] = layer(x, memory.get(f"cell{index}", at_rest))
        return x.flatten(0, 1).permute(2, 1, 0)


class _Layer(nn.Module):
    """One layer on groups × channels × steps × sequences. x′ is x where the widths agree, and W_h x otherwise."""

    def __init__(self, groups: int, inputs: int, outputs: int, directions: int) -> None:
        super().__init__()
        self.directions, self.product, self.scan = directions, MatrixProduct(), Scan(directions)
        bound = (3 / inputs) ** 0.5
        matrices = torch.empty(groups, 3, outputs, inputs).uniform_(-bound, bound)
        matrices[:, 1:] *= 0.5**0.5
        gates = torch.zeros(groups, 4, outputs)
        gates[:, :2].uniform_(-(1.5**0.5), 1.5**0.5)
        self.weight, self.gates = nn.Parameter(matrices), nn.Parameter(gates)
        self.highway = (
            None if inputs == outputs else nn.Parameter(torch.empty(groups, outputs, inputs).uniform_(-bound, bound))
        )

    def forward(self, x: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        columns, (groups, _, steps, sequences) = x.flatten(2), x.shape
        products = self.product(self.weight.flatten(1, 2), columns).view(groups, 3, -1, steps, sequences)
        highway = x if self.highway is None else self.product(self.highway, columns).view(groups, -1, steps, sequences)
        return self.scan(products, highway, self.gates, start.to(self.gates.dtype))


class Scan(nn.Module):
    """The element-wise recurrence. With G groups, and D channels that hold the directions side by side, it takes

        products  [G, 3, D, steps, sequences]   W x, W_f x, W_r x
        highway   [G, D, steps, sequences]      x′
        gates     [G, 4, D]                     v_f, v_r, b_f, b_r
        start     [G, D, sequences]             c₀

    and gives h, shaped like `highway`, and the last cells, shaped like `start`. Cells have the precision of `gates`.
    The sequences come last because they are the one long axis without a dependency, so they fill the vector lanes.
    """

    def __init__(self, directions: int) -> None:
        super().__init__()
        self.directions = directions

    def forward(self, products: Tensor, highway: Tensor, gates: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        value, forget, reset = products.to(gates.dtype).unbind(1)
        v_f, v_r, b_f, b_r = gates[..., None, None].unbind(1)
        cells, peephole = [start], v_f[:, :, 0]
        for u, f in zip(self._in_step_order(value).unbind(2), self._in_step_order(forget + b_f).unbind(2), strict=True):
            cells.append(torch.lerp(u, cells[-1], torch.addcmul(f, peephole, cells[-1]).sigmoid()))
        history = torch.stack(cells, 2)
        before, after = self._in_step_order(history[:, :, :-1]), self._in_step_order(history[:, :, 1:])
        outputs = torch.lerp(highway.to(gates.dtype), after, torch.addcmul(reset + b_r, v_r, before).sigmoid())
        return outputs.to(products.dtype), cells[-1]

    def _in_step_order(self, x: Tensor) -> Tensor:
        if self.directions == 1:
            return x
        ahead, back = x.chunk(2, 1)
        return torch.cat([ahead, back.flip(2)], 1)
