"""Models by name. The registry is the folder `baselines/`: one TOML file for each name."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import Field
from torch import nn

from realssa.errors import RealssaError
from realssa.models.lips import create_lip_encoder
from realssa.storage.folders import bundled
from realssa.storage.settings import Strict, overridden, read_toml, validated


class Entry(Strict):
    """A file of `baselines/`, with what it inherits from its `base`."""

    description: str
    architecture: str
    causal: bool
    lip_encoder: str = "resnet"
    released: str | None = None
    """The authors' weights on Hugging Face, as owner/model/file. Never inherited."""
    model: dict[str, Any] = Field(default_factory=dict)
    training: dict[str, Any] = Field(default_factory=dict)


class Blueprint(Strict):
    """What builds a model again: `create(name, **settings)`. Every created model has one as `.blueprint`."""

    name: str
    settings: dict[str, Any]


def names() -> list[str]:
    return sorted(path.stem for path in bundled("baselines").glob("*.toml"))


def is_users(name: str) -> bool:
    """Whether `name` has the form package.module:factory."""
    return ":" in name


def canonical(name: str) -> str:
    """One of our names however it was typed; a user's `package.module:factory` as it is."""
    return name.strip() if is_users(name) else name.strip().lower().replace("_", "-")


def listed(typed: Iterable[str]) -> list[str]:
    """Each name once, from lists with commas in which `all` stands for every model of ours."""
    asked = [canonical(name) for text in typed for name in text.split(",") if name.strip()] or [""]
    return list(dict.fromkeys(each for name in asked for each in (names() if name == "all" else [name])))


def entry(name: str) -> Entry:
    return validated(Entry, _table(name), f"baselines/{name}.toml")


def _table(name: str) -> dict[str, Any]:
    if name not in names():
        raise RealssaError(
            f"There is no model {name!r}. Choose from {', '.join(names())}, or give package.module:factory."
        )
    own = read_toml(bundled("baselines") / f"{name}.toml")
    base = _table(own.pop("base")) if "base" in own else {}
    base.pop("released", None)
    return base | own | {group: base.get(group, {}) | own.get(group, {}) for group in ("model", "training")}


def create(name: str, **settings: Any) -> Any:
    """A `torch.nn.Module` with random weights, in evaluation mode. Nothing is downloaded.

    `settings` replace those of the model's file, `lip_encoder` among them; a user's factory gets them as arguments.
    """
    if is_users(name := canonical(name)):
        model = _users_model(name, settings)
    else:
        found = entry(name)
        lip_encoder = canonical(str(settings.pop("lip_encoder", None) or found.lip_encoder))
        kind = importlib.import_module(f"realssa.models.{found.architecture}").MODEL
        checked = validated(kind.Settings, overridden({"causal": found.causal} | found.model, settings), name)
        model = kind(checked, create_lip_encoder(lip_encoder))
        settings = checked.model_dump(mode="json") | {"lip_encoder": lip_encoder}
    model.blueprint = Blueprint(name=name, settings=settings)
    return model.eval()


def _users_model(name: str, settings: dict[str, Any]) -> Any:
    module, _, factory = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        model = getattr(importlib.import_module(module), factory)(**settings)
    except Exception as error:  # the user's code may raise anything
        raise RealssaError(
            f"Could not build {name}: {type(error).__name__}: {error}. The module must be installed or in the "
            "working folder, and the factory must return a torch.nn.Module."
        ) from error
    if not isinstance(model, nn.Module):
        raise RealssaError(f"{name} returned {type(model).__name__}. It must return a torch.nn.Module.")
    return model
