"""A narrow LSTM on a GPU as one operator, which `torch.compile` takes where it stops at `nn.LSTM`.

cuDNN launches kernels at every step. Here one launch takes all steps, and the recurrent weights stay on the chip.
With D directions of H units, and PyTorch's order of the four gates:

    gates      [steps, sequences, D, 4H]   from the inputs, with both biases
    recurrent  [D, 4H, H]
    hidden     [D, sequences, H]           h₀, and `cell` is c₀, in float32
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

SEQUENCES = 16
"""How many one program takes: the fewest rows of a matrix product."""
_SHARED_BYTES_OF_AN_H100 = 227 * 1024


def padded_units(units: int) -> int:
    """The next power of two that a matrix product takes."""
    return max(2 ** (units - 1).bit_length(), 16)


def pipeline_stages(units: int, itemsize: int, device: torch.device) -> int:
    """How many steps' inputs fit in a multiprocessor's shared memory beside the weights: 3, 1, or 0 if those do not."""
    capacity, padded = _SHARED_BYTES_OF_AN_H100, padded_units(units)
    if device.type == "cuda":
        capacity = getattr(torch.cuda.get_device_properties(device), "shared_memory_per_block_optin", 0)
    weights_and_operands = 4 * (padded + SEQUENCES) * padded * itemsize
    one_step_ahead = SEQUENCES * padded * (5 * itemsize + 4)
    if weights_and_operands + 2 * one_step_ahead <= capacity:
        return 3
    return 1 if weights_and_operands <= capacity else 0


class FusedLSTM(nn.Module):
    """Called like `nn.LSTM`. An H100 has room for 128 units in 16 bits, or 64 in float32; wider ones run plainly."""

    hidden_size: int
    num_layers: int
    bidirectional: bool

    def adopt(self, plain: nn.LSTM) -> None:
        """Keep the plain layer out of sight, as `torch.compile` stops at any use of one."""
        self.plain, device = (copy.copy(plain),), next(plain.parameters()).device
        self.itemsizes = [size for size in (2, 4) if pipeline_stages(self.hidden_size, size, device)]

    def forward(self, x: Tensor, start: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        if x.dtype.itemsize not in self.itemsizes:
            return self.plain[0].train(self.training)(x, start)
        x = x.contiguous()  # or the bias is added to the wide gates in a pass of its own
        directions, hiddens, cells = 1 + self.bidirectional, [], []
        if start is None:
            zeros = x.new_zeros(self.num_layers * directions, x.shape[1], self.hidden_size, dtype=torch.float32)
            start = zeros, zeros
        for layer, (hidden, cell) in enumerate(zip(*(each.split(directions) for each in start), strict=True)):
            bias = self._stacked("bias_ih", layer) + self._stacked("bias_hh", layer)
            weight = self._stacked("weight_ih", layer).flatten(0, 1)
            gates = functional.linear(x, weight.to(x.dtype), bias.flatten().to(x.dtype)).unflatten(2, (directions, -1))
            y, hidden, cell, _, _ = scan(gates, self._stacked("weight_hh", layer).to(gates.dtype), hidden, cell)
            x = y.flatten(2)
            hiddens.append(hidden)
            cells.append(cell)
        return x, (torch.cat(hiddens), torch.cat(cells))

    def _stacked(self, name: str, layer: int) -> Tensor:
        suffixes = ("", "_reverse") if self.bidirectional else ("",)
        return torch.stack([getattr(self, f"{name}_l{layer}{suffix}") for suffix in suffixes])


Results = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]


@torch.library.custom_op("realssa::lstm_scan", mutates_args=())
def scan(gates: Tensor, recurrent: Tensor, hidden: Tensor, cell: Tensor) -> Results:
    """All h, the last h and c, and for the backward pass all c and the gates with their recurrent part."""
    from realssa.models.kernels import lstm_triton  # only PyTorch's builds for GPUs bring Triton

    results = _empty_results(gates, recurrent, hidden, cell)
    lstm_triton.forward(*(tensor.contiguous() for tensor in (gates, recurrent, hidden, cell)), *results)
    return results


@scan.register_fake
def _empty_results(gates: Tensor, recurrent: Tensor, hidden: Tensor, cell: Tensor) -> Results:
    shape = (*gates.shape[:3], cell.shape[2])
    last_hidden, last_cell = hidden.new_empty(hidden.shape), cell.new_empty(cell.shape)
    return gates.new_empty(shape), last_hidden, last_cell, cell.new_empty(shape), gates.new_empty(gates.shape)


@torch.library.custom_op("realssa::lstm_scan_backward", mutates_args=())
def scan_backward(saved: list[Tensor], gradients: list[Tensor]) -> list[Tensor]:
    """The gradients of gates, h₀ and c₀, from whole gates, `recurrent`, c₀, all c, and those of the three results."""
    from realssa.models.kernels import lstm_triton

    results = _empty_gradients(saved, gradients)
    lstm_triton.backward(*(tensor.contiguous() for tensor in (*saved, *gradients)), *results)
    return results


@scan_backward.register_fake
def _empty_gradients(saved: list[Tensor], gradients: list[Tensor]) -> list[Tensor]:
    whole_gates, _, cell, _ = saved
    return [whole_gates.new_empty(whole_gates.shape), cell.new_empty(cell.shape), cell.new_empty(cell.shape)]


def _remember(ctx: Any, inputs: tuple[Tensor, ...], output: Results) -> None:
    (_, recurrent, hidden, cell), (y, _, _, cells, whole_gates) = inputs, output
    ctx.save_for_backward(whole_gates, recurrent, cell, cells, hidden, y)
    ctx.mark_non_differentiable(cells, whole_gates)


def _differentiate(ctx: Any, d_y: Tensor, d_hidden: Tensor, d_cell: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
    *saved, hidden, y = ctx.saved_tensors
    d_gates, d_hidden, d_cell = scan_backward(saved, [d_y, d_hidden, d_cell])
    d_recurrent = [
        _recurrent_gradient(d_gates[:, :, way], y[:, :, way], hidden[way], way) for way in range(len(hidden))
    ]
    return d_gates, torch.stack(d_recurrent), d_hidden, d_cell


def _recurrent_gradient(d_gates: Tensor, y: Tensor, start: Tensor, way: int) -> Tensor:
    """Each step's gates were fed by the output of the step before in their direction, and the first by `start`."""
    first, others, feeding = (d_gates[-1], d_gates[:-1], y[1:]) if way else (d_gates[0], d_gates[1:], y[:-1])
    return first.T @ start.to(y.dtype) + others.flatten(0, 1).T @ feeding.flatten(0, 1)


scan.register_autograd(_differentiate, setup_context=_remember)
