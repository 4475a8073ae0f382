"""Trading time for memory in training."""

from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from realssa.models.layers.state import State, Stateful


class Recomputed(Stateful):
    """Once `recompute` has switched it on, training keeps only the inputs of `layer` and runs it again going backward.

    The layer must hold no batch norm, whose running statistics would count each batch twice, and must draw random
    numbers only if it holds an `nn.Dropout`.
    """

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer, self.recomputes = layer, False
        self.is_random = any(isinstance(part, nn.Dropout) and part.p > 0 for part in layer.modules())

    def forward(self, *inputs: Any) -> Any:
        streaming = any(isinstance(argument, State) for argument in inputs)
        if self.recomputes and self.training and torch.is_grad_enabled() and not streaming:
            return checkpoint(self.layer, *inputs, use_reentrant=False, preserve_rng_state=self.is_random)
        return self.layer(*inputs)


def recompute(model: nn.Module, on: bool = True) -> bool:
    """Switch every `Recomputed` block of `model`. The gradients stay the same. Returns whether it has any.

    >>> recompute(nn.Sequential(Recomputed(nn.Linear(2, 2))))
    True
    """
    blocks = [layer for layer in model.modules() if isinstance(layer, Recomputed)]
    for block in blocks:
        block.recomputes = on
    return bool(blocks)
