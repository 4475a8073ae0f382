"""Files of weights, whoever wrote them: finding one, reading it safely, and fitting its tensors to a module."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from realssa.errors import RealssaError, is_out_of_memory
from realssa.storage.torch_files import OldFormatError, read_torch_file
from realssa.storage.weights import hub_file

MODEL_FILE = "model.safetensors"
"""The checkpoint in a run's folder."""
_WRAPPERS = ("module.", "_orig_mod.")
"""What DistributedDataParallel and torch.compile put into the names of tensors."""


def is_released(checkpoint: Path | str) -> bool:
    """Whether `checkpoint` is the word that stands for the authors' weights."""
    return isinstance(checkpoint, str) and checkpoint.strip().lower() == "released"


def checkpoint_file(checkpoint: Path | str, option: str = "The checkpoint") -> Path:
    """The file itself, the one in a run's folder, or hf://owner/repo/file, which is downloaded once."""
    if address := re.fullmatch(r"hf:/+(.*)", str(checkpoint).strip(), re.IGNORECASE):
        parts = address[1].split("/")
        if len(parts) < 3 or any(part in ("", ".", "..") for part in parts):
            raise RealssaError(f"{option} {checkpoint} names no file. Give hf://owner/repo/file.")
        return hub_file("/".join(parts[:2]), "/".join(parts[2:]), by_bare_name=False)
    path = Path(checkpoint).expanduser()
    if not (file := path / MODEL_FILE if path.is_dir() else path).is_file():
        raise RealssaError(f"{option} {file} is not a file. Give the file or the folder that realssa train wrote.")
    return file


def is_safetensors(path: Path) -> bool:
    """Whether the file starts as a safetensors file does."""
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def read_released(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file, or of a PyTorch file through the weights-only loader."""
    try:
        if is_safetensors(path):
            return safetensors.torch.load_file(path)
        with path.open("rb") as file:
            content = read_torch_file(file)
        inner = [key for key in ("state_dict", "model_state_dict", "model") if isinstance(content.get(key), dict)]
        return {key: value.detach() for key, value in (content[inner[0]] if inner else content).items()}
    except OldFormatError as error:
        raise RealssaError(f"{path} {error}.") from None
    except Exception as error:  # a damaged archive can fail in any layer of either reader
        if is_out_of_memory(error):
            raise
        raise RealssaError(
            f"{path} is damaged or is not a file of weights ({type(error).__name__}). Copy or download it again."
        ) from None


def unwrapped(tensors: Mapping[str, Tensor], own: Iterable[str] = ()) -> dict[str, Tensor]:
    """The tensors without the names of wrappers, unless the model, whose names are `own`, has such a part itself.

    >>> import torch
    >>> list(unwrapped({"module._orig_mod.gain": torch.ones(1)}))
    ['gain']
    """
    own_names = {_bare(key): key for key in own}
    if set(tensors) == set(own_names.values()):
        return dict(tensors)
    return {own_names.get(_bare(key), _bare(key)): value for key, value in tensors.items()}


def _bare(key: str) -> str:
    key = key.replace("._orig_mod.", ".")
    while key.startswith(_WRAPPERS):
        key = key.partition(".")[2]
    return key


def renamed(tensors: Mapping[str, Tensor], prefix: str, rules: Iterable[tuple[str, Any]]) -> dict[str, Tensor]:
    """The tensors under `prefix`, without it, after each `re.sub(pattern, replacement)` in turn."""
    result = {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
    for pattern, replacement in rules:
        result = {re.sub(pattern, replacement, key): value for key, value in result.items()}
    return result


def misfits(own: Mapping[str, Tensor], tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """Why each of a module's `own` tensors cannot be had from `tensors`. Shapes may differ in axes of length 1."""
    problems = {}
    for key, mine in own.items():
        if key not in tensors:
            problems[key] = "is missing"
        elif tensors[key].squeeze().shape != mine.squeeze().shape:
            problems[key] = f"is {tuple(tensors[key].shape)}, not {tuple(mine.shape)}"
        elif tensors[key].isnan().any():
            problems[key] = "holds NaN"
    return problems


def assign(
    module: nn.Module, tensors: Mapping[str, Tensor], origin: Path, way_out: str = "Check --model and --checkpoint."
) -> None:
    """Load exactly the module's tensors, or refuse with the first that do not fit."""
    own = module.state_dict()
    problems = [f"{key} {problem}" for key, problem in misfits(own, tensors).items()]
    problems += [f"{key} is unknown" for key in tensors if key not in own]
    if problems:
        more = f", and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise RealssaError(f"{origin} does not fit this model: {'; '.join(problems[:3])}{more}. {way_out}")
    module.load_state_dict({key: value.reshape(own[key].shape) for key, value in tensors.items()})
