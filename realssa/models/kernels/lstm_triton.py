# mypy: disable-error-code="no-untyped-def"
"""The LSTM's recurrence for a GPU. `lstm` describes the arrays, and calls these two functions.

A program takes a few sequences in one direction through all steps. Products have the type of the weights, and all else
is in float32. Units are padded with zeros to a power of two.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from realssa.models.kernels.lstm import SEQUENCES, padded_units, pipeline_stages

_SIZES = ["steps", "sequences"]  # one compilation serves all


def forward(*tensors: Tensor) -> None:
    """From gates, recurrent, h₀ and c₀, fill in all h, the last h and c, all c, and the whole gates."""
    _launch(_forward, tensors)


def backward(*tensors: Tensor) -> None:
    """From whole gates, recurrent, c₀, all c and the gradients of the results, fill in those of gates, h₀ and c₀."""
    _launch(_backward, tensors)


def _launch(kernel: triton.JITFunction, tensors: tuple[Tensor, ...]) -> None:
    steps, sequences, directions, four_times_units = tensors[0].shape
    units = four_times_units // 4
    padded, stages = padded_units(units), pipeline_stages(units, tensors[0].dtype.itemsize, tensors[0].device)
    with torch.cuda.device_of(tensors[0]):
        kernel[triton.cdiv(sequences, SEQUENCES), directions](
            *tensors, steps, sequences, WAYS=directions, UNITS=units, PADDED=padded, ROWS=SEQUENCES,
            STAGES=stages, num_warps=min(padded // 8, 8),
        )  # fmt: skip


@triton.jit
def _tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _read(pointer, inside):
    return tl.load(pointer, inside, 0.0).to(tl.float32)


@triton.jit
def _four(pointer, apart, inside):
    """One tile for each gate."""
    i, f = tl.load(pointer, inside, 0.0), tl.load(pointer + apart, inside, 0.0)
    return i, f, tl.load(pointer + 2 * apart, inside, 0.0), tl.load(pointer + 3 * apart, inside, 0.0)


@triton.jit
def _store_four(pointer, apart, inside, i, f, g, o):
    tl.store(pointer, i, inside)
    tl.store(pointer + apart, f, inside)
    tl.store(pointer + 2 * apart, g, inside)
    tl.store(pointer + 3 * apart, o, inside)


@triton.jit
def _rows(step, steps, sequences, sequence, WAYS: tl.constexpr):
    """Where this program's sequences are at its `step`, among steps × sequences × directions."""
    way = tl.program_id(1)
    time = tl.where(way == 0, step, steps - 1 - step).to(tl.int64)
    return (time * sequences + sequence) * WAYS + way


@triton.jit(do_not_specialize=_SIZES)
def _forward(
    gates, recurrent, first_hidden, first_cell, outputs, last_hidden, last_cell, cells, whole_gates,
    steps, sequences, WAYS: tl.constexpr, UNITS: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr,
    STAGES: tl.constexpr,
):  # fmt: skip
    way, sequence = tl.program_id(1), tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    unit, source = tl.arange(0, PADDED)[None, :], tl.arange(0, PADDED)[:, None]
    inside, own = (sequence < sequences) & (unit < UNITS), (way * sequences + sequence) * UNITS + unit
    transposed = recurrent + (way * 4 * UNITS + unit) * UNITS + source
    w_i, w_f, w_g, w_o = _four(transposed, UNITS * UNITS, (unit < UNITS) & (source < UNITS))
    hidden, cell = _read(first_hidden + own, inside), _read(first_cell + own, inside)
    for step in tl.range(steps, num_stages=STAGES):
        rows = _rows(step, steps, sequences, sequence, WAYS)
        i, f, g, o = _four(gates + rows * 4 * UNITS + unit, UNITS, inside)
        before = hidden.to(w_i.dtype)
        i, f = tl.dot(before, w_i) + i.to(tl.float32), tl.dot(before, w_f) + f.to(tl.float32)
        g, o = tl.dot(before, w_g) + g.to(tl.float32), tl.dot(before, w_o) + o.to(tl.float32)
        cell = tl.sigmoid(f) * cell + tl.sigmoid(i) * _tanh(g)
        hidden = tl.sigmoid(o) * _tanh(cell)
        _store_four(whole_gates + rows * 4 * UNITS + unit, UNITS, inside, i, f, g, o)
        tl.store(cells + rows * UNITS + unit, cell, inside)
        tl.store(outputs + rows * UNITS + unit, hidden, inside)
    tl.store(last_hidden + own, hidden, inside)
    tl.store(last_cell + own, cell, inside)


@triton.jit(do_not_specialize=_SIZES)
def _backward(
    whole_gates, recurrent, first_cell, cells, d_outputs, d_last_hidden, d_last_cell, d_gates, d_hidden, d_cell,
    steps, sequences, WAYS: tl.constexpr, UNITS: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr,
    STAGES: tl.constexpr,
):  # fmt: skip
    way, sequence = tl.program_id(1), tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    unit, target = tl.arange(0, PADDED)[None, :], tl.arange(0, PADDED)[:, None]
    inside, own = (sequence < sequences) & (unit < UNITS), (way * sequences + sequence) * UNITS + unit
    matrix = recurrent + (way * 4 * UNITS + target) * UNITS + unit
    w_i, w_f, w_g, w_o = _four(matrix, UNITS * UNITS, (unit < UNITS) & (target < UNITS))
    d_h, d_c = _read(d_last_hidden + own, inside), _read(d_last_cell + own, inside)
    cell = _read(cells + _rows(steps - 1, steps, sequences, sequence, WAYS) * UNITS + unit, inside)
    start = _read(first_cell + own, inside)
    for from_end in tl.range(steps, num_stages=STAGES):
        step = steps - 1 - from_end
        rows = _rows(step, steps, sequences, sequence, WAYS)
        earlier = _rows(tl.maximum(step - 1, 0), steps, sequences, sequence, WAYS)
        before = tl.where(step > 0, _read(cells + earlier * UNITS + unit, inside), start)
        i, f, g, o = _four(whole_gates + rows * 4 * UNITS + unit, UNITS, inside)
        i, f = tl.sigmoid(i.to(tl.float32)), tl.sigmoid(f.to(tl.float32))
        g, o = _tanh(g.to(tl.float32)), tl.sigmoid(o.to(tl.float32))
        squashed = _tanh(cell)
        d_h += _read(d_outputs + rows * UNITS + unit, inside)
        d_c += d_h * o * (1 - squashed * squashed)
        d_i, d_f = (d_c * g * i * (1 - i)).to(w_i.dtype), (d_c * before * f * (1 - f)).to(w_i.dtype)
        d_g, d_o = (d_c * i * (1 - g * g)).to(w_i.dtype), (d_h * squashed * o * (1 - o)).to(w_i.dtype)
        _store_four(d_gates + rows * 4 * UNITS + unit, UNITS, inside, d_i, d_f, d_g, d_o)
        d_h = tl.dot(d_i, w_i) + tl.dot(d_f, w_f) + tl.dot(d_g, w_g) + tl.dot(d_o, w_o)
        d_c, cell = d_c * f, before
    tl.store(d_hidden + own, d_h, inside)
    tl.store(d_cell + own, d_c, inside)
