"""The SRU's recurrence for a CPU. `layers.sru.Scan` describes the arrays, and `sru` calls these two functions."""

import numpy as np
from torch import Tensor

from realssa.models.kernels.arrays import ONE, Floats, array, kernel, sigmoid


def forward(*tensors: Tensor, directions: int) -> None:
    """From products, highway, gates and start, fill in outputs, last and cells."""
    _forward(*map(array, tensors), directions)


def backward(*tensors: Tensor, directions: int) -> None:
    """From those four inputs, the cells and the gradients of outputs and last, fill in the inputs' gradients."""
    _backward(*map(array, tensors), directions)


@kernel
def _forward(
    products: Floats,
    highway: Floats,
    gates: Floats,
    start: Floats,
    outputs: Floats,
    last: Floats,
    cells: Floats,
    directions: int,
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
        for n in range(sequences):
            last[g, k, n] = cell[n]


@kernel
def _backward(
    products: Floats,
    highway: Floats,
    gates: Floats,
    start: Floats,
    cells: Floats,
    d_outputs: Floats,
    d_last: Floats,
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
        d_v_f, d_v_r, d_b_f, d_b_r = d_gates[g, 0, k], d_gates[g, 1, k], d_gates[g, 2, k], d_gates[g, 3, k]
        for n in range(sequences):
            d_cell[n] = d_last[g, k, n]
            d_v_f[n] = d_v_r[n] = d_b_f[n] = d_b_r[n] = 0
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
            for n in range(sequences):
                d_b_f[n] += d_u_f[t, n]
                d_b_r[n] += d_u_r[t, n]
