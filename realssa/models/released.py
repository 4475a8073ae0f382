"""Reading the checkpoints that the papers' authors released, and strict loading of tensors into a model."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from realssa.errors import RealssaError


def is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def read_released(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file, or of a PyTorch file through the weights-only loader."""
    try:
        if is_safetensors(path):
            return safetensors.torch.load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
        return {key: value.detach() for key, value in content.get("state_dict", content).items()}
    except Exception as error:  # a damaged archive can fail in any layer of either reader
        raise RealssaError(
            f"{path} is damaged or is not a file of weights ({type(error).__name__}). Copy or download it again."
        ) from None


def renamed(tensors: Mapping[str, Tensor], prefix: str, rules: Iterable[tuple[str, Any]]) -> dict[str, Tensor]:
    """The tensors under `prefix`, without it, after each `re.sub(pattern, replacement)` in turn."""
    result = {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
    for pattern, replacement in rules:
        result = {re.sub(pattern, replacement, key): value for key, value in result.items()}
    return result


def assign(module: nn.Module, tensors: Mapping[str, Tensor], origin: Path) -> None:
    """Load exactly the module's tensors. Shapes may differ only in axes of length 1."""
    own = module.state_dict()
    problems = [f"{key} is missing" for key in own if key not in tensors]
    for key, value in tensors.items():
        if key not in own:
            problems.append(f"{key} is unknown")
        elif value.squeeze().shape != own[key].squeeze().shape:
            problems.append(f"{key} is {tuple(value.shape)}, not {tuple(own[key].shape)}")
        elif value.isnan().any():
            problems.append(f"{key} holds NaN")
    if problems:
        more = f", and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise RealssaError(
            f"{origin} does not fit this model: {'; '.join(problems[:3])}{more}. Check --model and --checkpoint."
        )
    module.load_state_dict({key: value.reshape(own[key].shape) for key, value in tensors.items()})
