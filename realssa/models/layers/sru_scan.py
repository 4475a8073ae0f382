"""The element-wise recurrence of an SRU layer: compiled for the CPU, and in plain torch for everything else.

Both forms take the same arrays. With G groups, and D channels that hold the directions side by side:

    products  [G, 3, D, steps, sequences]   W x, W_f x, W_r x
    highway   [G, D, steps, sequences]      x′
    gates     [G, 4, D]                     v_f, v_r, b_f, b_r
    start     [G, D, sequences]             c₀

The sequences come last because they are the one long axis without a dependency, so they fill the vector lanes.
"""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float32]
ONE = np.float32(1)
LOG2_E = np.float32(np.log2(np.e))
EXP2 = tuple(
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, domain=[0, 1])
    .convert(kind=np.polynomial.Polynomial)
    .coef.astype(np.float32)
)
kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "nnan", "nsz"})


def scan(products: Tensor, highway: Tensor, gates: Tensor, start: Tensor, directions: int) -> tuple[Tensor, Tensor]:
    """The outputs h and the cells c, each shaped like `highway`."""
    products, highway, start = (tensor.to(gates.dtype) for tensor in (products, highway, start))  # under autocast
    compiled = products.device.type == "cpu" and products.dtype == torch.float32
    if compiled and not (torch.compiler.is_exporting() or torch.jit.is_tracing()):
        return _CompiledScan.apply(products, highway, gates, start, directions)
    return scan_in_torch(products, highway, gates, start, directions)


def scan_in_torch(
    products: Tensor, highway: Tensor, gates: Tensor, start: Tensor, directions: int
) -> tuple[Tensor, Tensor]:
    """Three small operations a step, for all groups and directions together. The rest is done for all steps at once."""

    def in_step_order(x: Tensor) -> Tensor:
        if directions == 1:
            return x
        ahead, back = x.chunk(2, 1)
        return torch.cat([ahead, back.flip(2)], 1)

    value, forget, reset = products.unbind(1)
    v_f, v_r, b_f, b_r = gates[..., None, None].unbind(1)
    cells, peephole = [start], v_f[:, :, 0]
    for u, f in zip(in_step_order(value).unbind(2), in_step_order(forget + b_f).unbind(2), strict=True):
        cells.append(torch.lerp(u, cells[-1], torch.addcmul(f, peephole, cells[-1]).sigmoid()))
    history = torch.stack(cells, 2)
    before, after = in_step_order(history[:, :, :-1]), in_step_order(history[:, :, 1:])
    return torch.lerp(highway, after, torch.addcmul(reset + b_r, v_r, before).sigmoid()), after


class _CompiledScan(torch.autograd.Function):
    """Keeps only the cells for the backward pass, which works the gates out again. The cells carry no gradient."""

    @staticmethod
    def forward(
        ctx: Any, products: Tensor, highway: Tensor, gates: Tensor, start: Tensor, directions: int
    ) -> tuple[Tensor, Tensor]:
        inputs = [tensor.contiguous() for tensor in (products, highway, gates, start)]
        outputs, cells = torch.empty_like(inputs[1]), torch.empty_like(inputs[1])
        _forward(*_arrays(*inputs, cells, outputs), directions)
        ctx.save_for_backward(*inputs, cells)
        ctx.mark_non_differentiable(cells)
        ctx.set_materialize_grads(False)
        ctx.directions = directions
        return outputs, cells

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor, _: None) -> tuple[Tensor | None, ...]:
        *inputs, cells = ctx.saved_tensors
        gradients = [torch.empty_like(tensor) for tensor in inputs]
        _backward(*_arrays(*inputs, cells, d_outputs.contiguous(), *gradients), ctx.directions)
        return *gradients, None


def _arrays(*tensors: Tensor) -> list[Floats]:
    return [tensor.detach().numpy() for tensor in tensors]


@kernel
def sigmoid(x: np.float32) -> np.float32:
    """The logistic function to 1e-7. Unlike one built on `exp`, it compiles to vector instructions."""
    power = min(max(-x * LOG2_E, np.float32(-60)), np.float32(60))
    whole = np.floor(power)
    r = power - whole
    mantissa = EXP2[0] + r * (EXP2[1] + r * (EXP2[2] + r * (EXP2[3] + r * (EXP2[4] + r * EXP2[5]))))
    return ONE / (ONE + mantissa * np.int32((np.int32(whole) + 127) << 23).view(np.float32))


@kernel
def _forward(
    products: Floats, highway: Floats, gates: Floats, start: Floats, cells: Floats, outputs: Floats, directions: int
) -> None:
    groups, width, steps, sequences = highway.shape
    for g, k in np.ndindex(groups, width):
        u, u_f, u_r = products[g, 0, k], products[g, 1, k], products[g, 2, k]
        v_f, v_r, b_f, b_r = gates[g, :, k]
        x, c, h, cell = highway[g, k], cells[g, k], outputs[g, k], start[g, k].copy()
        for step in range(steps):
            t = np.uint64(step if k < width // directions else steps - 1 - step)
            for n in range(sequences):
                f = sigmoid(u_f[t, n] + v_f * cell[n] + b_f)
                r = sigmoid(u_r[t, n] + v_r * cell[n] + b_r)
                cell[n] = c[t, n] = u[t, n] + f * (cell[n] - u[t, n])
                h[t, n] = x[t, n] + r * (cell[n] - x[t, n])


@kernel
def _backward(
    products: Floats,
    highway: Floats,
    gates: Floats,
    start: Floats,
    cells: Floats,
    d_outputs: Floats,
    d_products: Floats,
    d_highway: Floats,
    d_gates: Floats,
    d_start: Floats,
    directions: int,
) -> None:
    groups, width, steps, sequences = highway.shape
    for g, k in np.ndindex(groups, width):
        u, u_f, u_r = products[g, 0, k], products[g, 1, k], products[g, 2, k]
        d_u, d_u_f, d_u_r = d_products[g, 0, k], d_products[g, 1, k], d_products[g, 2, k]
        v_f, v_r, b_f, b_r = gates[g, :, k]
        x, c, d_h, d_x, d_cell = highway[g, k], cells[g, k], d_outputs[g, k], d_highway[g, k], d_start[g, k]
        d_cell[:] = 0
        d_v_f, d_v_r = np.zeros(sequences, np.float32), np.zeros(sequences, np.float32)
        forwards = k < width // directions
        for step in range(steps - 1, -1, -1):
            t = np.uint64(step if forwards else steps - 1 - step)
            before = c[step - 1 if forwards else steps - step] if step else start[g, k]
            for n in range(sequences):
                f = sigmoid(u_f[t, n] + v_f * before[n] + b_f)
                r = sigmoid(u_r[t, n] + v_r * before[n] + b_r)
                d_c = d_cell[n] + d_h[t, n] * r
                d_f = d_c * (before[n] - u[t, n]) * f * (ONE - f)
                d_r = d_h[t, n] * (c[t, n] - x[t, n]) * r * (ONE - r)
                d_x[t, n] = d_h[t, n] * (ONE - r)
                d_u[t, n], d_u_f[t, n], d_u_r[t, n] = d_c * (ONE - f), d_f, d_r
                d_v_f[n] += d_f * before[n]
                d_v_r[n] += d_r * before[n]
                d_cell[n] = d_c * f + d_f * v_f + d_r * v_r
        d_gates[g, :, k] = _total(d_v_f), _total(d_v_r), _total(d_u_f.ravel()), _total(d_u_r.ravel())


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def _total(values: Floats) -> np.float32:
    total = np.float32(0)
    for index in range(len(values)):
        total += values[index]
    return total
