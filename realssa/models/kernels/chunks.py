"""Kernels for the few frames of a stream's chunk, on a CPU and without gradients.

At that size PyTorch spends most of its time on setting an operation up, so each of these is one call to numba.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from realssa.models.kernels.arrays import ONE, Floats, Index, array, kernel, sigmoid, summing_kernel
from realssa.models.layers import Attend, Depthwise, State
from realssa.models.layers.recurrent import FullPrecisionLSTM
from realssa.models.lips.resnet import ResNet

TWO = np.float32(2)
_SMALL = 2**17  # elements
_MANY_FILTERS = 128  # the layers of the ResNet that see 11 × 11 pixels or fewer


def _is_small(x: Tensor) -> bool:
    return 0 < x.numel() < _SMALL and x.dtype == torch.float32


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
def _affine(rows: Floats, matrix: Floats, bias: Floats) -> Floats:
    size = len(rows) * len(bias)
    room = np.empty(size + 16, np.float32)
    skip = -np.int64(room.ctypes.data) % 64 // 4  # so that no vector straddles two cache lines
    out = room[skip : skip + size].reshape(len(rows), len(bias))
    for n in range(len(out)):
        _copy(bias, out[n])
    _add_product(out, rows, matrix)
    return out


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


class RingAttend(Attend):
    """Keeps the window's keys and values in a ring, so that a chunk overwrites the oldest and copies nothing."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor, state: State | None = None) -> Tensor:
        if state is None or self.window is None:
            return super().forward(query, key, value, state)
        memory, window = self.recall(state), self.window
        if not memory:
            memory["keys"] = key.new_zeros(*key.shape[:2], window, key.shape[3])
            memory["values"] = value.new_zeros(*value.shape[:2], window, value.shape[3])
            memory["times"], memory["clock"] = torch.full((window,), -window), torch.zeros(1, dtype=torch.long)
        ring = (memory[name].numpy() for name in ("keys", "values", "times", "clock"))
        return torch.from_numpy(_attend(array(query), array(key), array(value), *ring))


@kernel
def _lstm(gates: Floats, recurrent: Floats, state: Floats, out: Floats, way: int) -> None:
    """`gates` is steps × sequences × (i, f, g, o) from the inputs. Direction `way` updates its part of `state`."""
    steps, sequences, _, width = out.shape
    hidden, cell = state[0, way], state[1, way]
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


class ChunkLSTM(FullPrecisionLSTM):
    """One layer of an LSTM on a few steps or a few sequences."""

    def adopt(self, plain: nn.LSTM) -> None:
        """Copy the present weights of each direction, in the order in which they are read."""
        self.directions = [
            (array(inputs.T), array(recurrent.T), array(bias + other_bias))
            for inputs, recurrent, bias, other_bias in plain.all_weights
        ]

    def forward(self, x: Tensor, start: tuple[Tensor, Tensor] | None = None) -> Any:  # type: ignore[override]
        if self.num_layers > 1 or not _is_small(x):
            return super().forward(x, start)
        (steps, sequences, _), rows = x.shape, array(x).reshape(-1, self.input_size)
        state = np.zeros((2, len(self.directions), sequences, self.hidden_size), np.float32)
        if start:
            state[0], state[1] = map(array, start)
        out = np.empty((steps, sequences, len(self.directions), self.hidden_size), np.float32)
        for way, (inputs, recurrent, bias) in enumerate(self.directions):
            _lstm(_affine(rows, inputs, bias).reshape(steps, sequences, -1), recurrent, state, out, way)
        last = torch.from_numpy(state[0]), torch.from_numpy(state[1])
        return torch.from_numpy(out.reshape(steps, sequences, -1)), last


@kernel
def _depthwise_5(x: Floats, weight: Floats, stride: int) -> Floats:
    items, channels = len(x), len(weight)
    filters = weight.reshape(channels, -1).T.copy().reshape(-1, 5, channels)  # frames × bins × channels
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


class ChunkDepthwise(Depthwise):
    """A causal depthwise convolution of a map with filters five bins wide."""

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        suits = filters.shape[3] == 5 and self.dilation == 1 and self.past == self.reach < x.shape[1]
        if not (suits and _is_small(x)):
            return super().convolve(x, filters)
        out = torch.from_numpy(_depthwise_5(array(x), array(filters), self.stride))
        return out if self.bias is None else out.add_(self.bias)


class FoldedResNet(ResNet):
    """Each convolution and its batch norm as one, with the filters in the order in which they are read."""

    def adopt(self, plain: ResNet) -> None:
        """Fold the present weights."""
        for chain in [layer for layer in self.eval().modules() if isinstance(layer, nn.Sequential)]:
            for index, (first, second) in enumerate(pairwise(list(chain))):
                if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                    folded = fuse_conv_bn_eval(first, second).requires_grad_(False)
                    folded.weight.data = folded.weight.contiguous(memory_format=torch.channels_last)
                    chain[index] = _PatchConv(folded) if folded.out_channels >= _MANY_FILTERS else folded
                    chain[index + 1] = nn.Identity()


class _PatchConv(nn.Module):
    """Patches times a matrix. oneDNN reorders filters at every call, which on a small image is most of its time."""

    def __init__(self, convolution: Any) -> None:
        super().__init__()
        self.convolution, self.side, self.stride = convolution, convolution.kernel_size[0], convolution.stride[0]
        self.matrix, self.bias = array(convolution.weight.permute(2, 3, 1, 0).flatten(0, 2)), array(convolution.bias)

    def forward(self, images: Tensor) -> Tensor:
        if len(images) > 1:
            return self.convolution(images)
        patches = _patches(array(images.permute(0, 2, 3, 1))[0], self.side, self.stride)
        rows, columns = patches.shape[:2]
        out = _affine(patches.reshape(rows * columns, -1), self.matrix, self.bias)
        return torch.from_numpy(out.reshape(1, rows, columns, -1).transpose(0, 3, 1, 2))


@kernel
def _patches(image: Floats, side: int, stride: int) -> Floats:
    """rows × columns × channels → the centred square around every `stride`-th pixel, with zeros beyond the edges."""
    rows, columns, channels = image.shape
    patches = np.zeros((-(-rows // stride), -(-columns // stride), side, side, channels), np.float32)
    for row, column, down, right in np.ndindex(patches.shape[:4]):
        y, x = row * stride + down - side // 2, column * stride + right - side // 2
        if 0 <= y < rows and 0 <= x < columns:
            _copy(image[y, x], patches[row, column, down, right])
    return patches
