"""The SRU's recurrence as one operator, which `torch.compile` and CUDA graphs take: numba on a CPU, Triton on a GPU."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from realssa.models.kernels import sru_numba
from realssa.models.layers.sru import Scan


class FusedScan(Scan):
    """Keeps only the cells for the backward pass, which works the gates out again."""

    def forward(self, products: Tensor, highway: Tensor, gates: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        dtype = products.dtype
        if products.is_cpu:  # numba has no 16-bit floats
            products, highway = products.float(), highway.float()
        outputs, last, _ = scan(products.contiguous(), highway.contiguous(), gates, start, self.directions)
        return outputs.to(dtype), last


def _backend(x: Tensor) -> ModuleType:
    if x.is_cpu:
        return sru_numba
    from realssa.models.kernels import sru_triton  # only PyTorch's builds for GPUs bring Triton

    return sru_triton


@torch.library.custom_op("realssa::sru_scan", mutates_args=())
def scan(
    products: Tensor, highway: Tensor, gates: Tensor, start: Tensor, directions: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The outputs, the last cells and all cells."""
    results = _empty_results(products, highway, gates, start, directions)
    given = [tensor.contiguous() for tensor in (products, highway, gates, start)]
    _backend(products).forward(*given, *results, directions=directions)
    return results


@scan.register_fake
def _empty_results(
    products: Tensor, highway: Tensor, gates: Tensor, start: Tensor, directions: int
) -> tuple[Tensor, Tensor, Tensor]:
    return products.new_empty(highway.shape), start.new_empty(start.shape), start.new_empty(highway.shape)


@torch.library.custom_op("realssa::sru_scan_backward", mutates_args=())
def scan_backward(saved: list[Tensor], d_outputs: Tensor, d_last: Tensor, directions: int) -> list[Tensor]:
    """The gradients of the four inputs, from those and the cells. That of the gates has one for each sequence."""
    gradients = _empty_gradients(saved, d_outputs, d_last, directions)
    given = [tensor.contiguous() for tensor in (*saved, d_outputs, d_last)]
    _backend(d_last).backward(*given, *gradients, directions=directions)
    return gradients


@scan_backward.register_fake
def _empty_gradients(saved: list[Tensor], d_outputs: Tensor, d_last: Tensor, directions: int) -> list[Tensor]:
    products, highway, gates, start, _ = saved
    d_gates = gates.new_empty(*gates.shape, start.shape[-1])
    return [products.new_empty(products.shape), highway.new_empty(highway.shape), d_gates, start.new_empty(start.shape)]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    *tensors, ctx.directions = inputs
    ctx.save_for_backward(*tensors, output[2])
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)  # or zeros would be made for all cells


def _differentiate(
    ctx: Any, d_outputs: Tensor | None, d_last: Tensor | None, d_cells: None
) -> tuple[Tensor | None, ...]:
    products, highway, _, start, _ = saved = list(ctx.saved_tensors)
    d_outputs = products.new_zeros(highway.shape) if d_outputs is None else d_outputs
    d_last = torch.zeros_like(start) if d_last is None else d_last
    d_products, d_highway, d_gates, d_start = scan_backward(saved, d_outputs, d_last, ctx.directions)
    return d_products, d_highway, d_gates.sum(-1), d_start, None


scan.register_autograd(_differentiate, setup_context=_remember)
