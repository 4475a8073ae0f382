"""Keeping a computation out of autocast."""

import torch
from torch import Tensor


def full_precision(x: Tensor) -> torch.autocast:
    """A block in which operations on the device of `x` keep the types of their inputs."""
    return torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False)  # the meta device has no autocast
