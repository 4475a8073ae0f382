"""The norms on a GPU, as one operator that reads and writes maps in their own precision.

PyTorch's layer norm gives each norm to one block of threads: too many threads for 64 channels, and too few for a whole
clip. Its cumulative sum takes one frame after another. `torch.compile` gets the plain layers, which it can fuse.

The operator takes items × steps × columns × channels. In each column, a step is normed by the channels of all steps so
far, or with `whole` by those of all steps.
"""

from typing import Any

import torch
from torch import Tensor

from realssa.models.layers import CumulativeNorm, GlobalNorm, LayerNorm, State

MOST_CHANNELS = 4096


def _suits(x: Tensor, weight: Tensor, state: State | None) -> bool:
    fits = weight.dim() == 1 and len(weight) <= MOST_CHANNELS and x.numel() > 0
    return fits and state is None and not torch.compiler.is_compiling()


def _normed(layer: Any, x: Tensor, items: int, steps: int, columns: int, whole: bool = False) -> Tensor:
    rows = x.contiguous().view(items, steps, columns, x.shape[-1])
    return norm(rows, layer.weight, layer.bias, layer.eps, whole)[0].view(x.shape)


class TiledLayerNorm(LayerNorm):
    """Each position is a column of one step."""

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return _normed(self, x, 1, 1, -1) if _suits(x, self.weight, state) else super().forward(x, state)


class TiledGlobalNorm(GlobalNorm):
    """An item is one column."""

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        if not _suits(x, self.weight, state):
            return super().forward(x, state)
        return _normed(self, x, len(x), -1, 1, whole=True)


class TiledCumulativeNorm(CumulativeNorm):
    """Each bin is a column. Bins that are normed together take the plain path."""

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        if not (_suits(x, self.weight, state) and (self.per_bin or x.dim() == 3)):
            return super().forward(x, state)
        return _normed(self, x, len(x), x.shape[1], -1)


@torch.library.custom_op("realssa::norm", mutates_args=())
def norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float, whole: bool) -> tuple[Tensor, Tensor]:
    """The result, and for the backward pass the mean and the scale of each row of channels."""
    from realssa.models.kernels import norms_triton  # only PyTorch's builds for GPUs bring Triton

    y, moments = _empty_results(x, weight, bias, eps, whole)
    norms_triton.forward(x.contiguous(), weight.contiguous(), bias.contiguous(), y, moments, eps, whole)
    return y, moments


@norm.register_fake
def _empty_results(x: Tensor, weight: Tensor, bias: Tensor, eps: float, whole: bool) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(*x.shape[:3], 2, dtype=torch.float32)


@torch.library.custom_op("realssa::norm_backward", mutates_args=())
def norm_backward(x: Tensor, weight: Tensor, moments: Tensor, d_y: Tensor, whole: bool) -> tuple[Tensor, Tensor]:
    """The gradient of `x`, and those of the weight and the bias, stacked."""
    from realssa.models.kernels import norms_triton

    return norms_triton.backward(x.contiguous(), weight.contiguous(), moments, d_y.contiguous(), whole)


@norm_backward.register_fake
def _empty_gradients(x: Tensor, weight: Tensor, moments: Tensor, d_y: Tensor, whole: bool) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), moments.new_empty(2, len(weight))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, _, _, ctx.whole = inputs
    ctx.save_for_backward(x, weight, output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, d_y: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if d_y is None:
        return (None,) * 5
    d_x, d_affine = norm_backward(*ctx.saved_tensors, d_y, ctx.whole)
    return d_x, *d_affine.unbind(), None, None


norm.register_autograd(_differentiate, setup_context=_remember)
