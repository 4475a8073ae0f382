# mypy: disable-error-code="no-untyped-def"
"""The SRU's recurrence for a GPU. `layers.sru.Scan` describes the arrays, and `sru` calls these two functions.

A lane takes one channel of one sequence through all steps, in float32. Neighbouring lanes have neighbouring sequences.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_LANES = 128
_SIZES = ["width", "forward_width", "sequences", "steps"]  # one compilation serves all


def forward(*tensors: Tensor, directions: int) -> None:
    """From products, highway, gates and start, fill in outputs, last and cells."""
    _launch(_forward, tensors, directions)


def backward(*tensors: Tensor, directions: int) -> None:
    """From those four inputs, the cells and the gradients of outputs and last, fill in the inputs' gradients."""
    _launch(_backward, tensors, directions)


def _launch(kernel: triton.JITFunction, tensors: tuple[Tensor, ...], directions: int) -> None:
    groups, _, width, steps, sequences = tensors[0].shape
    grid = (triton.cdiv(width * sequences, _LANES), groups)
    with torch.cuda.device_of(tensors[0]):
        kernel[grid](*tensors, width, width // directions, sequences, steps, LANES=_LANES)


@triton.jit
def _lanes(width, forward_width, sequences, steps, LANES: tl.constexpr):
    """For each lane: its number in the group, its channel, its first step's place in a plane, and its stride.

    A plane is channels × steps × sequences.
    """
    lane = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    channel = lane // sequences
    goes_forward = channel < forward_width
    first = (channel * steps + tl.where(goes_forward, 0, steps - 1)) * sequences + lane % sequences
    return lane, channel, first, tl.where(goes_forward, sequences, -sequences)


@triton.jit
def _read(pointer, inside):
    return tl.load(pointer, inside, 0.0).to(tl.float32)


@triton.jit
def _gate_weights(gates, width, inside):
    v_f, v_r = _read(gates, inside), _read(gates + width, inside)
    return v_f, v_r, _read(gates + 2 * width, inside), _read(gates + 3 * width, inside)


@triton.jit(do_not_specialize=_SIZES)
def _forward(
    products, highway, gates, start, outputs, last, cells,
    width, forward_width, sequences, steps, LANES: tl.constexpr,
):  # fmt: skip
    lane, channel, first, stride = _lanes(width, forward_width, sequences, steps, LANES)
    group, inside = tl.program_id(1).to(tl.int64), channel < width
    plane = steps.to(tl.int64) * width * sequences
    v_f, v_r, b_f, b_r = _gate_weights(gates + group * 4 * width + channel, width, inside)
    own = group * width * sequences + lane
    cell = _read(start + own, inside)
    for step in range(steps):
        place = group * plane + first + step * stride
        product = products + 2 * group * plane + place
        u, x = _read(product, inside), _read(highway + place, inside)
        f = tl.sigmoid(_read(product + plane, inside) + v_f * cell + b_f)
        r = tl.sigmoid(_read(product + 2 * plane, inside) + v_r * cell + b_r)
        cell = u + f * (cell - u)
        tl.store(cells + place, cell, inside)
        tl.store(outputs + place, x + r * (cell - x), inside)
    tl.store(last + own, cell, inside)


@triton.jit(do_not_specialize=_SIZES)
def _backward(
    products, highway, gates, start, cells, d_outputs, d_last, d_products, d_highway, d_gates, d_start,
    width, forward_width, sequences, steps, LANES: tl.constexpr,
):  # fmt: skip
    lane, channel, first, stride = _lanes(width, forward_width, sequences, steps, LANES)
    group, inside = tl.program_id(1).to(tl.int64), channel < width
    plane = steps.to(tl.int64) * width * sequences
    v_f, v_r, b_f, b_r = _gate_weights(gates + group * 4 * width + channel, width, inside)
    own = group * width * sequences + lane
    first_cell, d_cell = _read(start + own, inside), _read(d_last + own, inside)
    cell = _read(cells + group * plane + first + (steps - 1) * stride, inside)
    d_v_f, d_v_r = tl.zeros_like(cell), tl.zeros_like(cell)
    d_b_f, d_b_r = tl.zeros_like(cell), tl.zeros_like(cell)
    for from_end in range(steps):
        step = steps - 1 - from_end
        place = group * plane + first + step * stride
        product = 2 * group * plane + place
        before = tl.where(step > 0, _read(cells + place - tl.minimum(step, 1) * stride, inside), first_cell)
        u, x, d_h = _read(products + product, inside), _read(highway + place, inside), _read(d_outputs + place, inside)
        f = tl.sigmoid(_read(products + product + plane, inside) + v_f * before + b_f)
        r = tl.sigmoid(_read(products + product + 2 * plane, inside) + v_r * before + b_r)
        d_c = d_cell + d_h * r
        d_f = d_c * (before - u) * f * (1 - f)
        d_r = d_h * (cell - x) * r * (1 - r)
        tl.store(d_highway + place, d_h * (1 - r), inside)
        tl.store(d_products + product, d_c * (1 - f), inside)
        tl.store(d_products + product + plane, d_f, inside)
        tl.store(d_products + product + 2 * plane, d_r, inside)
        d_v_f, d_v_r, d_b_f, d_b_r = d_v_f + d_f * before, d_v_r + d_r * before, d_b_f + d_f, d_b_r + d_r
        d_cell = d_c * f + d_f * v_f + d_r * v_r
        cell = before
    tl.store(d_start + own, d_cell, inside)
    d_gate = d_gates + group * 4 * width * sequences + lane
    tl.store(d_gate, d_v_f, inside)
    tl.store(d_gate + width * sequences, d_v_r, inside)
    tl.store(d_gate + 2 * width * sequences, d_b_f, inside)
    tl.store(d_gate + 3 * width * sequences, d_b_r, inside)
