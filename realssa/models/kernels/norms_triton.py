# mypy: disable-error-code="no-untyped-def"
"""The norms for a GPU. `gpu_norms` describes the arrays, and calls these two functions.

Each way takes three launches. The first sums every row of channels into a pair of numbers. The second pools the pairs
along the steps, in float64, and overwrites them. The third applies them to the rows.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE, _POOLED_TILE = 4096, 1024
_MOST_PARTS = 1024
"""Programs that each add up a part of the gradients of the weight and the bias."""


def forward(x: Tensor, weight: Tensor, bias: Tensor, y: Tensor, moments: Tensor, eps: float, whole: bool) -> None:
    """Fill in `y`, and the mean and scale of each row."""
    tiles, rows, tile = _row_tiles(x)
    with torch.cuda.device_of(x):
        _row_moments[(tiles,)](x, moments, rows, **tile)
        _pool(_pool_moments, x, whole, moments, eps)
        _normalise[(tiles,)](x, moments, weight, bias, y, rows, **tile)


def backward(x: Tensor, weight: Tensor, moments: Tensor, d_y: Tensor, whole: bool) -> tuple[Tensor, Tensor]:
    """The gradient of `x`, and those of the weight and the bias, stacked."""
    tiles, rows, tile = _row_tiles(x)
    d_x, pairs = torch.empty_like(x), torch.empty_like(moments)
    parts = moments.new_empty(min(tiles, _MOST_PARTS), 2, x.shape[3])
    with torch.cuda.device_of(x):
        _row_gradients[(len(parts),)](x, moments, weight, d_y, pairs, parts, rows, **tile)
        _pool(_pool_gradients, x, whole, pairs, moments)
        _input_gradient[(tiles,)](x, moments, weight, d_y, pairs, d_x, rows, **tile)
    return d_x, parts.sum(0)


def _row_tiles(x: Tensor) -> tuple[int, int, dict[str, int]]:
    """The number of tiles, the number of rows, and a tile's sizes."""
    rows, padded = x.shape[:3].numel(), triton.next_power_of_2(x.shape[3])
    return triton.cdiv(rows, _TILE // padded), rows, {"WIDTH": x.shape[3], "PADDED": padded, "ROWS": _TILE // padded}


def _pool(kernel: triton.JITFunction, x: Tensor, whole: bool, *arguments: Tensor | float) -> None:
    items, steps, columns, _ = x.shape
    across = _POOLED_TILE if steps == 1 else 1 if columns == 1 else 8
    kernel[(items * triton.cdiv(columns, across),)](
        *arguments, steps, columns, WHOLE=whole, STEPS=_POOLED_TILE // across, COLUMNS=across, num_warps=8
    )


@triton.jit
def _tile(number, rows, WIDTH: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr):
    """A tile's rows, its channels, its places in a map, and which of those exist."""
    row, channel = number.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, PADDED)[None, :]
    return row, channel, row * WIDTH + channel, (row < rows) & (channel < WIDTH)


@triton.jit
def _read(pointer, inside):
    return tl.load(pointer, inside, 0.0).to(tl.float32)


@triton.jit
def _pair(pairs, row, inside):
    return tl.load(pairs + 2 * row, inside, 0.0), tl.load(pairs + 2 * row + 1, inside, 0.0)


@triton.jit
def _store_pair(pairs, row, inside, first, second):
    tl.store(pairs + 2 * row, first.to(tl.float32), inside)
    tl.store(pairs + 2 * row + 1, second.to(tl.float32), inside)


@triton.jit(do_not_specialize=["rows"])
def _row_moments(x, moments, rows, WIDTH: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr):
    row, _, place, inside = _tile(tl.program_id(0), rows, WIDTH, PADDED, ROWS)
    values = _read(x + place, inside)
    mean = tl.sum(values, 1, keep_dims=True) / WIDTH
    centred = tl.where(inside, values - mean, 0.0)
    _store_pair(moments, row, row < rows, mean, tl.sum(centred * centred, 1, keep_dims=True) / WIDTH)


@triton.jit(do_not_specialize=["rows"])
def _normalise(x, moments, weight, bias, y, rows, WIDTH: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr):
    row, channel, place, inside = _tile(tl.program_id(0), rows, WIDTH, PADDED, ROWS)
    mean, scale = _pair(moments, row, row < rows)
    gain, shift = _read(weight + channel, channel < WIDTH), _read(bias + channel, channel < WIDTH)
    tl.store(y + place, (_read(x + place, inside) - mean) * scale * gain + shift, inside)


@triton.jit(do_not_specialize=["rows"])
def _row_gradients(
    x, moments, weight, d_y, pairs, parts, rows, WIDTH: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr
):
    """A row's pair is the mean gradient of its normed values, plain and weighted by them."""
    channel = tl.arange(0, PADDED)[None, :]
    gain = _read(weight + channel, channel < WIDTH)
    d_gain, d_shift = tl.zeros((ROWS, PADDED), tl.float32), tl.zeros((ROWS, PADDED), tl.float32)
    for turn in range(tl.cdiv(rows, ROWS * tl.num_programs(0))):
        row, _, place, inside = _tile(tl.program_id(0) + turn * tl.num_programs(0), rows, WIDTH, PADDED, ROWS)
        mean, scale = _pair(moments, row, row < rows)
        plain = _read(d_y + place, inside)
        weighted = plain * (_read(x + place, inside) - mean) * scale
        d_gain, d_shift = d_gain + weighted, d_shift + plain
        first, second = tl.sum(plain * gain, 1, keep_dims=True), tl.sum(weighted * gain, 1, keep_dims=True)
        _store_pair(pairs, row, row < rows, first / WIDTH, second / WIDTH)
    own = parts + tl.program_id(0) * 2 * WIDTH + channel
    tl.store(own, tl.sum(d_gain, 0, keep_dims=True), channel < WIDTH)
    tl.store(own + WIDTH, tl.sum(d_shift, 0, keep_dims=True), channel < WIDTH)


@triton.jit(do_not_specialize=["rows"])
def _input_gradient(
    x, moments, weight, d_y, pairs, d_x, rows, WIDTH: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr
):
    row, channel, place, inside = _tile(tl.program_id(0), rows, WIDTH, PADDED, ROWS)
    mean, scale = _pair(moments, row, row < rows)
    offset, slope = _pair(pairs, row, row < rows)
    direct = _read(d_y + place, inside) * _read(weight + channel, channel < WIDTH) * scale
    tl.store(d_x + place, direct + offset + slope * (_read(x + place, inside) - mean), inside)


@triton.jit
def _stretch(step, steps, columns, WHOLE: tl.constexpr, COLUMNS: tl.constexpr):
    """This program's rows at these steps, which of them exist, and over how many steps each is normed."""
    strips = tl.cdiv(columns, COLUMNS)
    item, column = tl.program_id(0) // strips, tl.program_id(0) % strips * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    count = tl.zeros_like(step) + steps if WHOLE else tl.maximum(step, 0) + 1
    inside = (step >= 0) & (step < steps) & (column < columns)
    return (item.to(tl.int64) * steps + step) * columns + column, inside, count.to(tl.float64)


@triton.jit
def _raw_moments(moments, row, inside):
    mean, variance = _pair(moments, row, inside)
    mean = mean.to(tl.float64)
    return mean, variance + mean * mean


@triton.jit(do_not_specialize=["steps", "columns"])
def _pool_moments(moments, eps, steps, columns, WHOLE: tl.constexpr, STEPS: tl.constexpr, COLUMNS: tl.constexpr):
    """Each row's own mean and variance become the mean and the scale that it is normed by."""
    ahead = tl.arange(0, STEPS)[:, None]
    total, squares = tl.zeros((1, COLUMNS), tl.float64), tl.zeros((1, COLUMNS), tl.float64)
    if WHOLE:
        for start in range(0, steps, STEPS):
            row, inside, count = _stretch(start + ahead, steps, columns, WHOLE, COLUMNS)
            first, second = _raw_moments(moments, row, inside)
            total, squares = total + tl.sum(first, 0, keep_dims=True), squares + tl.sum(second, 0, keep_dims=True)
    for start in range(0, steps, STEPS):
        row, inside, count = _stretch(start + ahead, steps, columns, WHOLE, COLUMNS)
        if WHOLE:
            mean, square = total / count, squares / count
        else:
            first, second = _raw_moments(moments, row, inside)
            mean, square = (total + tl.cumsum(first, 0)) / count, (squares + tl.cumsum(second, 0)) / count
            total, squares = total + tl.sum(first, 0, keep_dims=True), squares + tl.sum(second, 0, keep_dims=True)
        tl.debug_barrier()  # the pairs are overwritten
        _store_pair(moments, row, inside, mean, 1 / tl.sqrt(tl.maximum(square - mean * mean, 0.0) + eps))


@triton.jit
def _raw_gradients(pairs, moments, row, inside, count):
    """What a row adds to the gradients of the sum and of half the sum of squares that it is normed by."""
    plain, weighted = _pair(pairs, row, inside)
    mean, scale = _pair(moments, row, inside)
    d_squares = -scale.to(tl.float64) * scale * weighted / count
    return -scale.to(tl.float64) * plain / count - mean * d_squares, d_squares


@triton.jit(do_not_specialize=["steps", "columns"])
def _pool_gradients(pairs, moments, steps, columns, WHOLE: tl.constexpr, STEPS: tl.constexpr, COLUMNS: tl.constexpr):
    """From the last step back, each pair becomes the offset and the slope that the moments add to a row's gradient."""
    behind = steps - 1 - tl.arange(0, STEPS)[:, None]
    total, squares = tl.zeros((1, COLUMNS), tl.float64), tl.zeros((1, COLUMNS), tl.float64)
    if WHOLE:
        for start in range(0, steps, STEPS):
            row, inside, count = _stretch(behind - start, steps, columns, WHOLE, COLUMNS)
            first, second = _raw_gradients(pairs, moments, row, inside, count)
            total, squares = total + tl.sum(first, 0, keep_dims=True), squares + tl.sum(second, 0, keep_dims=True)
    for start in range(0, steps, STEPS):
        row, inside, count = _stretch(behind - start, steps, columns, WHOLE, COLUMNS)
        if WHOLE:
            offset, slope = total, squares
        else:
            first, second = _raw_gradients(pairs, moments, row, inside, count)
            offset, slope = total + tl.cumsum(first, 0), squares + tl.cumsum(second, 0)
            total, squares = total + tl.sum(first, 0, keep_dims=True), squares + tl.sum(second, 0, keep_dims=True)
        mean, _ = _pair(moments, row, inside)
        tl.debug_barrier()
        _store_pair(pairs, row, inside, offset + mean * slope, slope)
