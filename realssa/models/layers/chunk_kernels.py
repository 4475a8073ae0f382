"""Compiled forms of three operations for the few frames of a stream's chunk, on the CPU and without gradients.

At that size PyTorch spends most of its time on setting an operation up.
"""

import numpy as np
import torch
from torch import Tensor, nn

from realssa.models.layers.cpu import linear, takes_fast_route
from realssa.models.layers.sru_scan import Floats, _sigmoid, kernel

_SMALL = 2**17  # elements
ONE, TWO = np.float32(1), np.float32(2)


def suits_chunk_kernels(x: Tensor) -> bool:
    return not torch.is_grad_enabled() and takes_fast_route(x, least=1) and x.numel() < _SMALL


def _array(x: Tensor) -> Floats:
    return x.detach().contiguous().numpy()


@kernel
def _add_product(out: Floats, a: Floats, b: Floats) -> None:
    """out += a @ b, eight rows of b at a time, so that b is read from memory once."""
    whole = len(b) - len(b) % 8
    for k in range(0, whole, 8):
        b0, b1, b2, b3, b4, b5, b6, b7 = b[k], b[k + 1], b[k + 2], b[k + 3], b[k + 4], b[k + 5], b[k + 6], b[k + 7]
        for n in range(len(out)):
            a0, a1, a2, a3 = a[n, k], a[n, k + 1], a[n, k + 2], a[n, k + 3]
            a4, a5, a6, a7 = a[n, k + 4], a[n, k + 5], a[n, k + 6], a[n, k + 7]
            for m in range(out.shape[1]):
                first = out[n, m] + a0 * b0[m] + a1 * b1[m] + a2 * b2[m] + a3 * b3[m]
                out[n, m] = first + (a4 * b4[m] + a5 * b5[m] + a6 * b6[m] + a7 * b7[m])
    for k in range(whole, len(b)):
        for n in range(len(out)):
            factor = a[n, k]
            for m in range(out.shape[1]):
                out[n, m] += factor * b[k, m]


@kernel
def _add_products(out: Floats, a: Floats, b: Floats) -> None:
    for item, head in np.ndindex(out.shape[:2]):
        _add_product(out[item, head], a[item, head], b[item, head])


def add_products(total: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """total + a @ b on batch × heads stacks, where `a` has few rows. `total` may be overwritten."""
    if not suits_chunk_kernels(a) or a.shape[2] > 8:
        return total + a @ b
    result = _array(total)
    _add_products(result, _array(a), _array(b))
    return torch.from_numpy(result)


@kernel
def _lstm(gates: Floats, recurrent: Floats, hidden: Floats, cell: Floats, out: Floats, reverse: bool) -> None:
    """`gates` is steps × sequences × (i, f, g, o) from the inputs. The other arguments hold the sequences' state."""
    steps, sequences, width = out.shape
    for step in range(steps):
        t = steps - 1 - step if reverse else step
        z = gates[t]
        _add_product(z, hidden, recurrent)
        parts = z.reshape(sequences, 4, width)
        for n in range(sequences):
            for j in range(width):
                parts[n, 2, j] *= TWO  # tanh(x) = 2σ(2x) − 1
        flat = z.reshape(-1)
        for j in range(len(flat)):
            flat[j] = _sigmoid(flat[j])
        for n in range(sequences):
            for j in range(width):
                cell[n, j] = parts[n, 1, j] * cell[n, j] + parts[n, 0, j] * (TWO * parts[n, 2, j] - ONE)
        cells, squashed = cell.reshape(-1), hidden.reshape(-1)
        for j in range(len(cells)):
            squashed[j] = TWO * _sigmoid(TWO * cells[j]) - ONE
        for n in range(sequences):
            for j in range(width):
                hidden[n, j] *= parts[n, 3, j]
                out[t, n, j] = hidden[n, j]


def run_lstm(lstm: nn.LSTM, x: Tensor, start: tuple[Tensor, Tensor] | None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """`lstm(x, start)` on steps × sequences × inputs."""
    if not suits_chunk_kernels(x) or lstm.num_layers > 1:
        return lstm(x, start)
    x, directions = x.contiguous(), len(lstm.all_weights)
    hidden, cell = torch.stack(start) if start else x.new_zeros(2, directions, x.shape[1], lstm.hidden_size)
    out = x.new_empty(directions, *x.shape[:2], lstm.hidden_size)
    for way, (inputs, recurrent, bias, other_bias) in enumerate(lstm.all_weights):
        gates = linear(x, inputs, bias + other_bias)
        _lstm(*map(_array, (gates, recurrent.T, hidden[way], cell[way], out[way])), way == 1)
    return torch.cat(out.unbind(), 2) if directions == 2 else out[0], (hidden, cell)


@kernel
def _depthwise_5(x: Floats, filters: Floats, stride: int, out: Floats) -> None:
    items, frames, bins, channels = out.shape
    padded = np.zeros((x.shape[2] + 4, channels), np.float32)
    inside = padded[2:-2].reshape(-1)
    for item, u in np.ndindex(items, x.shape[1]):
        source = x[item, u].reshape(-1)
        for j in range(len(source)):
            inside[j] = source[j]
        for t in range(frames):
            if 0 <= u - t * stride < len(filters):
                w, y = filters[u - t * stride], out[item, t]
                for f in range(bins):
                    p = padded[f * stride :]
                    for c in range(channels):
                        near = y[f, c] + w[0, c] * p[0, c] + w[1, c] * p[1, c]
                        y[f, c] = near + (w[2, c] * p[2, c] + w[3, c] * p[3, c] + w[4, c] * p[4, c])


def depthwise_5(x: Tensor, filters: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """A depthwise convolution of a map with filters five bins wide: centred in frequency, unpadded in time."""
    items, frames, bins, channels = x.shape
    out = np.zeros((items, (frames - filters.shape[2]) // stride + 1, -(-bins // stride), channels), np.float32)
    _depthwise_5(_array(x), _array(filters[:, 0].permute(1, 2, 0)), stride, out)
    return torch.from_numpy(out) if bias is None else torch.from_numpy(out).add_(bias)
