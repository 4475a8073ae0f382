"""Trading time for memory in training."""

from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from realssa.models.layers.state import State, Stateful


class Recomputed(Stateful):
    """In training, keeps only the inputs of `layer` and runs it again in the backward pass.

    The layer must hold no batch norm, whose running statistics would count each batch twice.
    """

    def __init__(self, layer: nn.Module, enabled: bool) -> None:
        super().__init__()
        self.layer, self.recomputes = layer, enabled

    def forward(self, *inputs: Any) -> Any:
        streaming = any(isinstance(argument, State) for argument in inputs)
        if self.recomputes and self.training and torch.is_grad_enabled() and not streaming:
            return checkpoint(self.layer, *inputs, use_reentrant=False)
        return self.layer(*inputs)
