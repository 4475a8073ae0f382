"""Checkpoints: one safetensors file whose header says how to build the model, and what it was trained on."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pydantic
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from realssa.errors import RealssaError
from realssa.models.base import Extractor, lip_encoder_of, name_of
from realssa.models.layers import LayerNorm
from realssa.models.registry import Blueprint, ModelDescription, create, describe, names
from realssa.models.released import (
    assign,
    checkpoint_file,
    is_released,
    is_safetensors,
    misfits,
    read_released,
    unwrapped,
)
from realssa.storage.atomic import write_atomically
from realssa.storage.disk import file_sha256
from realssa.storage.weights import hub_file
from realssa.terminal import console

FORMAT_VERSION = 2
"""Format 2 added `seen` to the header, and `architecture` to the blueprint."""
_VERSION_KEY = "realssa_checkpoint"
_LONGEST_SEEN = 99_000_000  # safetensors reads headers of up to 100 MB: some nine million clips
_OUR_CODE = re.compile(r"realssa\.models(\.\w+)+:\w+")


class Checkpoint(NamedTuple):
    """A file of weights. `blueprint` is None unless realssa wrote it, and `seen` unless it knows its training clips."""

    path: Path
    tensors: dict[str, Tensor]
    blueprint: Blueprint | None = None
    seen: str | None = None


class Start(NamedTuple):
    """What `start_from` did. `fresh` says why each tensor of the model that keeps its value could not be had."""

    taken: list[str]
    fresh: dict[str, str]
    unused: list[str]
    has_lips: bool
    """Whether the whole lip encoder was taken."""
    seen: str | None
    sha256: str

    def report(self) -> str:
        """The counts, and every tensor that was not taken."""
        lines = [f"Took {len(self.taken)} of the model's {len(self.taken) + len(self.fresh)} tensors."]
        lines += [f"  starts afresh: {key}, which in the checkpoint {why}" for key, why in self.fresh.items()]
        return "\n".join(lines + [f"  not in the model: {key}" for key in self.unused])


def checksum(model: nn.Module) -> str:
    """The SHA-256 of a created model's name, settings and weights, as its checkpoint records it."""
    return _checksum(_blueprint_json(model), model.state_dict())


def save(model: nn.Module, path: Path | str, seen: str | None = None) -> str:
    """Write a model that `create` or `load` made, atomically, and return its checksum.

    `seen` holds the digests of its training clips and speakers, as text. A loaded model keeps those that it came with.

    >>> save(create("tiny"), "tiny.safetensors") == checksum(load("tiny.safetensors"))
    True
    """
    blueprint = _blueprint_json(model)
    tensors = {key: value.cpu().contiguous().clone() for key, value in model.state_dict().items()}
    header = {_VERSION_KEY: str(FORMAT_VERSION), "blueprint": blueprint, "sha256": _checksum(blueprint, tensors)}
    seen = seen or getattr(model, "seen_in_training", None)
    if seen and len(seen) > _LONGEST_SEEN:
        console.print(f"{path} has no room for so many training clips, so its rows cannot say which it has seen.")
    elif seen:
        header |= {"seen": seen, "seen_sha256": _checksum(seen, {})}
    write_atomically(Path(path), safetensors.torch.save(tensors, header))
    return header["sha256"]


def load(name: str | Path | None = None, checkpoint: Path | str | None = None) -> Any:
    """A trained model in evaluation mode: `load(checkpoint)`, or `load(name, checkpoint)`.

    `checkpoint` is a file, a run's folder, hf://owner/repo/file, or "released" for the authors' weights. A checkpoint
    of ours names its own model, but code from outside realssa runs only if `name` names it. Any other file of the
    model's tensors needs `name` too.

    >>> _ = save(create("tiny", hidden=32), "small.safetensors")
    >>> load("small.safetensors").blueprint.settings["hidden"]
    32
    """
    if checkpoint is None:
        name, checkpoint = None, name
    if checkpoint is None:
        raise RealssaError("load needs a checkpoint. For random weights, use realssa.models.create.")
    named = None if name is None else describe(name)
    if is_released(checkpoint):
        if named is None:
            raise RealssaError(f"Say whose released weights with --model. {_who_has_released()}")
        checkpoint = _released_file(named)
    stored = read_checkpoint(checkpoint)
    if stored.blueprint:
        model = _rebuilt(stored.blueprint, named, stored.path)
        assign(model, unwrapped(stored.tensors, model.state_dict()), stored.path)
        model.blueprint, model.seen_in_training = stored.blueprint, stored.seen
    elif named:
        model = create(named)
        tensors = _under_own_names(model, stored) if named.released else unwrapped(stored.tensors, model.state_dict())
        assign(model, tensors, stored.path, f"Check that these are weights of {named.name}. {_who_has_released()}")
    else:
        raise RealssaError(f"{stored.path} does not name its model, as realssa did not write it. Give --model too.")
    return model


def start_from(model: nn.Module, checkpoint: Path | str) -> Start:
    """Give `model` every tensor of `checkpoint` that has the name and shape of one of its own.

    The checkpoint may be of any model, and nothing that it names is run. "released" stands for the authors' weights
    of the same architecture, so that `falcon` starts from those of `falcon-release`. Where those have two norms in a
    row and the model has one `LayerNorm`, it takes the scale and shift of the second.

    >>> _ = save(create("tiny", layers=1), "shallow.safetensors")
    >>> len(start_from(create("tiny", layers=2), "shallow.safetensors").fresh)
    4
    """
    stored = read_checkpoint(
        _released_file(_nearest_release(model)) if is_released(checkpoint) else checkpoint, "--init"
    )
    own, tensors = model.state_dict(), _under_own_names(model, stored)
    for key in own.keys() - tensors.keys():
        place, _, part = key.rpartition(".")
        if isinstance(model.get_submodule(place), LayerNorm) and f"{place}.1.{part}" in tensors:
            tensors[key] = tensors.pop(f"{place}.1.{part}")
    fresh = misfits(own, tensors)
    unused = [key for key in tensors if key not in own]
    encoder = lip_encoder_of(model)
    places = tuple(f"{place}." for place, part in model.named_modules() if part is encoder)
    has_lips = bool(places) and not any(key.startswith(places) for key in (*fresh, *unused))
    # Translating a release fills its gaps with the model's own tensors.
    fresh |= {key: "is missing" for key in own if key in tensors and tensors[key].data_ptr() == own[key].data_ptr()}
    taken = {key: tensors[key].reshape(own[key].shape) for key in own if key not in fresh}
    if not taken:
        raise RealssaError(f"No tensor of {stored.path} fits {name_of(model)}. Check --init and --model.")
    model.load_state_dict(taken, strict=False)
    return Start(list(taken), fresh, unused, has_lips, stored.seen, file_sha256(stored.path))


def prepare_lips(model: nn.Module, weights: Path | str | None = None, loaded: bool = False) -> bool:
    """Before training, give the lip encoder `weights` or its pretrained ones, and freeze it. Returns whether it is.

    An encoder with neither is trained with the separator. `loaded` says that `start_from` has already filled it.
    """
    encoder = lip_encoder_of(model)
    if encoder is None:
        if weights:
            raise RealssaError(f"{name_of(model)} has none of our lip encoders to take lip_weights. Leave it out.")
        return False
    if weights:
        encoder.load_weights(weights)
    elif encoder.has_pretrained and loaded:
        encoder.freeze()
    elif encoder.has_pretrained and not encoder.frozen:
        encoder.load_weights("released")
    return encoder.frozen


def read_checkpoint(checkpoint: Path | str, option: str = "The checkpoint") -> Checkpoint:
    """Any file of weights. One of ours is checked against its checksums."""
    path = checkpoint_file(checkpoint, option)
    tensors = read_released(path)
    header: dict[str, str] = {}
    if is_safetensors(path):
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
    if _VERSION_KEY not in header:
        return Checkpoint(path, tensors)
    if header[_VERSION_KEY] not in ("1", "2"):
        raise RealssaError(
            f"{path} has checkpoint format {header[_VERSION_KEY]}; this version reads up to {FORMAT_VERSION}. "
            "Upgrade realssa."
        )
    blueprint, seen = header.get("blueprint", ""), header.get("seen")
    checksums = (_checksum(blueprint, tensors), seen and _checksum(seen, {}))
    if checksums != (header.get("sha256"), header.get("seen_sha256")):
        raise RealssaError(f"{path} is damaged: its checksum does not match. Copy it again, or train again.")
    try:
        return Checkpoint(path, tensors, Blueprint.model_validate_json(blueprint), seen)
    except pydantic.ValidationError:
        raise RealssaError(f"{path} is damaged: its header describes no model. Copy it again.") from None


def _blueprint_json(model: nn.Module) -> str:
    blueprint = getattr(model, "blueprint", None)
    if not isinstance(blueprint, Blueprint):
        raise RealssaError(f"This {type(model).__name__} has no name to save. Build it with realssa.models.create.")
    return blueprint.model_dump_json(exclude_defaults=True)


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for key, tensor in sorted(tensors.items()):
        digest.update(f"{key} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _rebuilt(blueprint: Blueprint, named: ModelDescription | None, path: Path) -> Any:
    """The checkpoint's settings alone shape the model, whatever its file says by now."""
    built_in = blueprint.architecture is None and blueprint.name in names()
    architecture = describe(blueprint.name).architecture if built_in else blueprint.architecture or blueprint.name
    settings = dict(blueprint.settings)
    if built_in:
        settings.pop("recompute", None)  # a setting in format 1; the trainer now decides
    named = named or _our_architecture(architecture, blueprint.name, path)
    same_name = named.name == blueprint.name or architecture in (named.name, blueprint.name)
    if named.architecture != architecture or not same_name:
        way_out = blueprint.name if built_in else architecture
        raise RealssaError(f"{path} holds the model {blueprint.name}, not {named.name}. Use --model {way_out}.")
    return create(replace(named, model=settings, causal=None, lip_encoder=None))


def _our_architecture(architecture: str, name: str, path: Path) -> ModelDescription:
    """A checkpoint is data: on its word alone, nothing is built but one of our own architectures."""
    if _OUR_CODE.fullmatch(architecture):
        found = describe(architecture)
        if isinstance(found.factory, type) and issubclass(found.factory, Extractor):
            return found
    if ":" not in architecture:
        raise RealssaError(f"{path} holds {name!r}, which is not one of the models that `realssa models` lists.")
    raise RealssaError(
        f"{path} holds a model that {architecture!r} builds. That code is not part of realssa, so it runs only if you "
        "name it: give it, or the model's TOML file, as --model."
    )


def _under_own_names(model: nn.Module, stored: Checkpoint) -> dict[str, Tensor]:
    """The file's tensors, translated if they are laid out as the authors' release is."""
    own = model.state_dict()
    layouts = [unwrapped(stored.tensors, own)]
    if isinstance(model, Extractor) and not stored.blueprint:
        try:
            layouts.append(model.from_released(unwrapped(stored.tensors)))
        except (KeyError, RuntimeError):  # another layout, or an architecture with no release
            return layouts[0]
    return max(layouts, key=lambda tensors: len(own.keys() & tensors.keys()))


def _released_file(found: ModelDescription) -> Path:
    if found.released is None:
        raise RealssaError(f"{found.name} has no released weights. {_who_has_released()}")
    owner, repository, file = found.released.split("/", 2)
    return hub_file(f"{owner}/{repository}", file)


def _releases() -> list[ModelDescription]:
    return [found for found in map(describe, names()) if found.released]


def _who_has_released() -> str:
    return f"The authors' weights are for {', '.join(found.name for found in _releases())}."


def _nearest_release(model: Any) -> ModelDescription:
    """Of the releases of this architecture, the one with which the model shares the most settings."""

    def shared(found: ModelDescription) -> int:
        theirs = type(model).Settings(causal=found.causal, **found.model)
        return sum(getattr(model.settings, key) == value for key, value in theirs)

    releases = [found for found in _releases() if found.factory in type(model).__mro__]
    if not releases:
        raise RealssaError(f"{name_of(model)} has no released weights to start from. {_who_has_released()}")
    return max(releases, key=shared)
