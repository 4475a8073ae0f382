"""Compiled forms of some layers for the few frames of a stream's chunk, on the CPU and without gradients.

At that size PyTorch spends most of its time on setting an operation up. The layers' plain code defines the result.
"""

import numba
import numpy as np
import torch
from torch import Tensor, nn

from realssa.models.layers.cpu import linear, takes_fast_route
from realssa.models.layers.resampling import Index, nearest_index
from realssa.models.layers.sru_scan import Floats, kernel, sigmoid
from realssa.models.layers.state import Memory

_SMALL = 2**17  # elements
ONE, TWO = np.float32(1), np.float32(2)
summing_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})


def suits_chunk_kernels(x: Tensor) -> bool:
    return not torch.is_grad_enabled() and takes_fast_route(x, least=1) and x.numel() < _SMALL


def _array(x: Tensor) -> Floats:
    return np.ascontiguousarray((x.detach() if x.requires_grad else x).numpy())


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


@summing_kernel
def _score(query: Floats, keys: Floats, asking: Index, seen: Index, window: int) -> Floats:
    scores = np.full((len(query), len(keys)), -1e30, np.float32)
    scale = np.float32(query.shape[1] ** -0.5)
    for u in range(len(keys)):
        for t in range(len(query)):
            if 0 <= asking[t] - seen[u] < window:
                total = np.float32(0)
                for d in range(query.shape[1]):
                    total += query[t, d] * keys[u, d]
                scores[t, u] = total * scale
    return scores


@kernel
def _attend(
    query: Floats, key: Floats, value: Floats, keys: Floats, values: Floats, seen: Index, clock: Index
) -> Floats:
    window, times = len(seen), np.arange(clock[0], clock[0] + query.shape[2])
    out = np.zeros_like(value)
    for item, head in np.ndindex(query.shape[:2]):
        old = _score(query[item, head], keys[item, head], times, seen, window)
        new = _score(query[item, head], key[item, head], times, times, window)
        for t in range(len(times)):
            top, total = max(old[t].max(), new[t].max()), 0.0
            for weights in (old[t], new[t]):
                for u in range(len(weights)):
                    weights[u] = np.exp(weights[u] - top)
                    total += weights[u]
            for weights in (old[t], new[t]):
                for u in range(len(weights)):
                    weights[u] /= total
        _add_product(out[item, head], old, values[item, head])
        _add_product(out[item, head], new, value[item, head])
        for t in range(len(times)):
            _copy(key[item, head, t], keys[item, head, times[t] % window])
            _copy(value[item, head, t], values[item, head, times[t] % window])
    for time in times:
        seen[time % window] = time
    clock[0] += len(times)
    return out


@kernel
def _copy(source: Floats, target: Floats) -> None:
    for j in range(len(source)):
        target[j] = source[j]


def attend_to_ring(query: Tensor, key: Tensor, value: Tensor, memory: Memory) -> Tensor:
    ring = (memory[name].numpy() for name in ("keys", "values", "times", "clock"))
    return torch.from_numpy(_attend(_array(query), _array(key), _array(value), *ring))


@summing_kernel
def _split_heads(x: Floats, slopes: Floats, gain: Floats, bias: Floats) -> Floats:
    items, frames, bins, channels = x.shape
    heads, width = len(slopes), channels // len(slopes)
    out = np.empty((items, heads, frames, bins * width), np.float32)
    for item, head, t in np.ndindex(items, heads, frames):
        y, frame = out[item, head, t], x[item, t].reshape(bins, heads, width)
        grid = y.reshape(bins, width)
        for f in range(bins):
            for c in range(width):
                grid[f, c] = frame[f, head, c]
        mean, variance = np.float32(0), np.float32(0)
        for j in range(len(y)):
            y[j] *= ONE if y[j] > 0 else slopes[head]
            mean += y[j]
        mean /= np.float32(len(y))
        for j in range(len(y)):
            variance += (y[j] - mean) ** 2
        scale = np.float32((variance / len(y) + 1e-5) ** -0.5)
        for j in range(len(y)):
            y[j] = (y[j] - mean) * scale * gain[head, 0, j] + bias[head, 0, j]
    return out


def split_heads(x: Tensor, slopes: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    """What `HeadMaps` does after its linear map."""
    return torch.from_numpy(_split_heads(*map(_array, (x, slopes, gain, bias))))


@kernel
def _inject(local: Floats, gate: Floats, shift: Floats, frames: Index, bins: Index) -> Floats:
    out = np.empty_like(local)
    for item, t in np.ndindex(local.shape[:2]):
        u = frames[t]
        for f in range(len(bins)):
            y, x, a, b = out[item, t, f], local[item, t, f], gate[item, u, bins[f]], shift[item, u, bins[f]]
            for c in range(len(y)):
                y[c] = x[c] * a[c] + b[c]
    return out


def inject(local: Tensor, gate: Tensor, shift: Tensor, frames: Index) -> Tensor:
    """local ⊙ ↑gate + ↑shift on maps, where fine frame t takes coarse frame `frames[t]`."""
    bins = nearest_index(gate.shape[2], local.shape[2])
    return torch.from_numpy(_inject(_array(local), _array(gate), _array(shift), frames, bins))


@kernel
def _lstm(gates: Floats, recurrent: Floats, state: Floats, out: Floats, way: int) -> None:
    """`gates` is steps × sequences × (i, f, g, o) from the inputs. Direction `way` updates its part of `state`."""
    steps, sequences, _, width = out.shape
    hidden, cell, recurrent = state[0, way], state[1, way], recurrent.T.copy()
    for step in range(steps):
        t = steps - 1 - step if way else step
        z = gates[t]
        _add_product(z, hidden, recurrent)
        parts = z.reshape(sequences, 4, width)
        for n in range(sequences):
            for j in range(width):
                parts[n, 2, j] *= TWO  # tanh(x) = 2σ(2x) − 1
        flat = z.reshape(-1)
        for j in range(len(flat)):
            flat[j] = sigmoid(flat[j])
        for n in range(sequences):
            for j in range(width):
                cell[n, j] = parts[n, 1, j] * cell[n, j] + parts[n, 0, j] * (TWO * parts[n, 2, j] - ONE)
        cells, squashed = cell.reshape(-1), hidden.reshape(-1)
        for j in range(len(cells)):
            squashed[j] = TWO * sigmoid(TWO * cells[j]) - ONE
        for n in range(sequences):
            for j in range(width):
                hidden[n, j] *= parts[n, 3, j]
                out[t, n, way, j] = hidden[n, j]


def run_lstm(lstm: nn.LSTM, x: Tensor, start: tuple[Tensor, Tensor] | None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """`lstm(x, start)` on steps × sequences × inputs."""
    if not suits_chunk_kernels(x) or lstm.num_layers > 1:
        return lstm(x, start)
    x, weights, steps, sequences = x.contiguous(), lstm.all_weights, x.shape[0], x.shape[1]
    state = np.zeros((2, len(weights), sequences, lstm.hidden_size), np.float32)
    if start:
        state[0], state[1] = map(_array, start)
    out = np.empty((steps, sequences, len(weights), lstm.hidden_size), np.float32)
    for way, (inputs, recurrent, bias, other_bias) in enumerate(weights):
        _lstm(_array(linear(x, inputs, bias + other_bias)), _array(recurrent), state, out, way)
    return torch.from_numpy(out.reshape(steps, sequences, -1)), (torch.from_numpy(state[0]), torch.from_numpy(state[1]))


@kernel
def _depthwise_5(x: Floats, weight: Floats, stride: int) -> Floats:
    items, channels, filters = len(x), len(weight), weight.reshape(len(weight), -1).T.copy().reshape(-1, 5, len(weight))
    frames, bins = (x.shape[1] - len(filters)) // stride + 1, -(-x.shape[2] // stride)
    out = np.zeros((items, frames, bins, channels), np.float32)
    padded = np.zeros((x.shape[2] + 4, channels), np.float32)
    inside = padded[2:-2].reshape(-1)
    for item, u in np.ndindex(items, x.shape[1]):
        _copy(x[item, u].reshape(-1), inside)
        for t in range(frames):
            if 0 <= u - t * stride < len(filters):
                w, y = filters[u - t * stride], out[item, t]
                for f in range(bins):
                    p = padded[f * stride :]
                    for c in range(channels):
                        near = y[f, c] + w[0, c] * p[0, c] + w[1, c] * p[1, c]
                        y[f, c] = near + (w[2, c] * p[2, c] + w[3, c] * p[3, c] + w[4, c] * p[4, c])
    return out


def depthwise_5(x: Tensor, filters: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """A depthwise convolution of a map with filters five bins wide: centred in frequency, unpadded in time."""
    out = torch.from_numpy(_depthwise_5(_array(x), _array(filters), stride))
    return out if bias is None else out.add_(bias)
