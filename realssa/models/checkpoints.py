"""Checkpoints: one safetensors file whose header holds the format version, the blueprint and a checksum."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from realssa.errors import RealssaError
from realssa.models.registry import Blueprint, canonical, create, entry, is_users, names
from realssa.models.released import assign, is_safetensors, read_released
from realssa.storage.atomic import write_atomically
from realssa.storage.weights import hub_file

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
"""The checkpoint in a run's folder."""
_VERSION_KEY = "realssa_checkpoint"


def checksum(model: nn.Module) -> str:
    """The SHA-256 of a created model's name, settings and weights, as its checkpoint records it."""
    return _checksum(_blueprint_json(model), model.state_dict())


def _blueprint_json(model: nn.Module) -> str:
    blueprint = getattr(model, "blueprint", None)
    if not isinstance(blueprint, Blueprint):
        raise RealssaError(f"This {type(model).__name__} has no name to save. Build it with realssa.models.create.")
    return blueprint.model_dump_json()


def _checksum(blueprint: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(blueprint.encode())
    for key, tensor in sorted(tensors.items()):
        digest.update(f"{key} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save(model: nn.Module, path: Path | str) -> str:
    """Write a model that `create` or `load` made, atomically, and return its checksum."""
    blueprint = _blueprint_json(model)
    tensors = {key: value.cpu().contiguous().clone() for key, value in model.state_dict().items()}
    header = {_VERSION_KEY: str(FORMAT_VERSION), "blueprint": blueprint, "sha256": _checksum(blueprint, tensors)}
    write_atomically(Path(path), safetensors.torch.save(tensors, header))
    return header["sha256"]


def is_released(checkpoint: Path | str) -> bool:
    return isinstance(checkpoint, str) and checkpoint.strip().lower() == "released"


def checkpoint_file(checkpoint: Path | str, option: str = "The checkpoint") -> Path:
    """The file itself, or the one in a run's folder."""
    path = Path(checkpoint).expanduser()
    if not (file := path / MODEL_FILE if path.is_dir() else path).is_file():
        raise RealssaError(f"{option} {file} is not a file. Give the file or the folder that realssa train wrote.")
    return file


def load(name: str, checkpoint: Path | str) -> Any:
    """The model `name` in evaluation mode, from our checkpoint or run, the authors' file, or "released" for theirs.

    A user's model also takes a plain file of its own tensors.
    """
    name = canonical(name)
    released = None if is_users(name) else entry(name).released
    if is_released(checkpoint):
        if released is None:
            raise RealssaError(f"{name} has no released weights. {_who_has_released()}")
        path = hub_file(*released.rsplit("/", 1))
    else:
        path = checkpoint_file(checkpoint)
    tensors = read_released(path)
    blueprint = _verified_blueprint(path, tensors)
    if blueprint and blueprint.name != name:
        raise RealssaError(f"{path} holds the model {blueprint.name}, not {name}. Use --model {blueprint.name}.")
    if not (blueprint or released or is_users(name)):
        raise RealssaError(f"{path} was not written by realssa train, so {name} cannot use it. {_who_has_released()}")
    model = create(name, **(blueprint.settings if blueprint else {}))
    if released and not blueprint:
        try:
            tensors = model.from_released(tensors)
        except (KeyError, RuntimeError) as error:
            raise RealssaError(f"{path} is not laid out like {released} ({error}). Check --checkpoint.") from None
    assign(model, tensors, path)
    return model


def _who_has_released() -> str:
    return f"The authors' weights are for {', '.join(name for name in names() if entry(name).released)}."


def _verified_blueprint(path: Path, tensors: Mapping[str, Tensor]) -> Blueprint | None:
    """The blueprint of one of our checkpoints; None for anyone else's file."""
    if not is_safetensors(path):
        return None
    with safetensors.safe_open(path, "pt") as file:
        header = file.metadata() or {}
    if _VERSION_KEY not in header:
        return None
    if header[_VERSION_KEY] != str(FORMAT_VERSION):
        raise RealssaError(
            f"{path} has checkpoint format {header[_VERSION_KEY]}; this version reads {FORMAT_VERSION}. "
            "Upgrade realssa."
        )
    if _checksum(header.get("blueprint", ""), tensors) != header.get("sha256"):
        raise RealssaError(f"{path} is damaged: its checksum does not match. Copy it again, or train again.")
    return Blueprint.model_validate_json(header["blueprint"])
