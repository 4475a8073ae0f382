"""The one way in: a built-in name, a model file and `MODULE:FACTORY` all become a `ModelDescription`."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field
from torch import nn

from realssa import provenance
from realssa.errors import RealssaError
from realssa.models import lips
from realssa.models.base import Extractor, ModelSettings, lip_encoder_of, microphones_of
from realssa.plugins import importing_from, resolve, users_code
from realssa.storage.folders import bundled
from realssa.storage.settings import Strict, overridden, read_toml, validated

_USUAL_LIP_ENCODER = "resnet"


class ModelFile(Strict):
    """A model's TOML file, such as those in `baselines/`. What it leaves out comes from its `base`."""

    base: str | None = None
    description: str = ""
    architecture: str | None = None
    causal: bool | None = None
    lip_encoder: str | None = None
    released: str | None = Field(default=None, pattern=r"^[^/]+/[^/]+/.+$")
    """The authors' weights on Hugging Face, as owner/model/file. Never inherited."""
    model: dict[str, Any] = Field(default_factory=dict)
    training: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class ModelDescription:
    """All that is known of a model before it is built. `describe` makes one."""

    name: str
    """What rows and folders are called. It is never a path."""
    reference: str
    """What names this model after `--model`."""
    architecture: str
    """`factory`, as MODULE:NAME."""
    factory: Callable[..., Any]
    folder: Path | None
    """Where the model's file lies. Code that the file names is also looked for there."""
    description: str
    causal: bool | None
    lip_encoder: str | None
    """The default. None for a model that is not given one."""
    released: str | None
    model: dict[str, Any]
    training: dict[str, Any]

    @property
    def setting_names(self) -> list[str]:
        """The keys that `[model]` may have."""
        kind = _extractor_class(self.factory)
        return [*kind.Settings.model_fields, "lip_encoder"] if kind else list(_arguments(self.factory))


class Blueprint(Strict):
    """What builds a model again. Every created model has one as `.blueprint`, and its checkpoint stores it."""

    name: str
    settings: dict[str, Any]
    architecture: str | None = None
    """MODULE:NAME, for a model whose name does not say it."""


def names() -> list[str]:
    """The built-in models.

    >>> "falcon" in names()
    True
    """
    return sorted(path.stem for path in bundled("baselines").glob("*.toml"))


def canonical(name: str | Path) -> str:
    """A built-in name however it was typed. A file or MODULE:FACTORY stays as it is."""
    name = str(name).strip()
    return name if _is_file(name) or ":" in name else name.lower().replace("_", "-")


def listed(typed: Iterable[str]) -> list[str]:
    """Each name once, from lists with commas in which `all` stands for every built-in model."""
    asked = [canonical(name) for text in typed for name in text.split(",") if name.strip()] or [""]
    return list(dict.fromkeys(each for name in asked for each in (names() if name == "all" else [name])))


def describe(name: str | Path) -> ModelDescription:
    """The description of a built-in name, a TOML file or MODULE:FACTORY. The code that it names is imported.

    >>> describe("dolphin-causal").lip_encoder
    'resnet'
    """
    return _describe(canonical(name), Path(), ())


def _describe(reference: str, within: Path, heirs: tuple[Path, ...]) -> ModelDescription:
    """`heirs` are the files that have this one as their base, and `within` is the folder of the last of them."""
    if reference in names():
        path, name = bundled("baselines") / f"{reference}.toml", reference
    elif _is_file(reference):
        path = (within / Path(reference).expanduser()).resolve()
        name = path.name if canonical(path.stem) in names() else path.stem
        if not path.is_file():
            raise RealssaError(f"There is no model file {path}. Check the path.")
    elif ":" in reference and not heirs:
        return _joined(reference, reference, ModelFile(architecture=reference), None, None)
    else:
        problem = f"{heirs[-1]}: base: there" if heirs else "There"
        others = "FILE.toml" if heirs else "FILE.toml or MODULE:FACTORY"
        raise RealssaError(f"{problem} is no model {reference!r}. Choose from {', '.join(names())}, or give {others}.")
    if path in heirs:
        raise RealssaError(f"{path} is its own base, through {heirs[-1].name}. Remove one `base`.")
    own = validated(ModelFile, read_toml(path), str(path))
    base = _describe(canonical(own.base), path.parent, (*heirs, path)) if own.base else None
    return _joined(name, reference, own, base, path)


def _joined(
    name: str, reference: str, own: ModelFile, base: ModelDescription | None, path: Path | None
) -> ModelDescription:
    folder, option = (path.parent, f"{path}: architecture") if path else (None, "--model")
    if own.architecture and canonical(own.architecture) in names():
        built_in = describe(own.architecture)
        architecture, factory = built_in.architecture, built_in.factory
    elif own.architecture:
        architecture, factory = own.architecture.strip(), resolve(own.architecture, option, folder)
    elif base:
        architecture, factory = base.architecture, base.factory
    else:
        raise RealssaError(f'{path} names no code. Add architecture = "MODULE:NAME", or a base such as "falcon".')
    if not callable(factory) or isinstance(factory, nn.Module):
        raise RealssaError(f"{option}: {architecture} builds no model. Name a class, or a function that returns one.")
    settings = dict(own.model)
    causal = settings.pop("causal", own.causal)
    lip_encoder = settings.pop("lip_encoder", own.lip_encoder)
    kind = _extractor_class(factory)
    if base and causal is None:
        causal = base.causal
    if base and (kind or "lip_encoder" in _arguments(factory) or factory is base.factory):
        lip_encoder = lip_encoder or base.lip_encoder
    return ModelDescription(
        name=name,
        reference=reference,
        architecture=architecture,
        factory=factory,
        folder=folder,
        description=own.description,
        causal=causal,
        lip_encoder=lip_encoder or (_USUAL_LIP_ENCODER if kind else None),
        released=own.released,
        model=(base.model if base else {}) | settings,
        training=(base.training if base else {}) | own.training,
    )


def create(name: str | Path | ModelDescription, **settings: Any) -> Any:
    """A `torch.nn.Module` with random weights, in evaluation mode. Nothing is downloaded.

    `name` is a built-in name, a TOML file or MODULE:FACTORY. `settings` replace those of the file's `[model]` table,
    and its `lip_encoder`. The model is called as `model(mixture[B, L], mouth[B, F, 96, 96] uint8) → [B, L]`.

    >>> create("tiny", hidden=32).blueprint.settings["hidden"]
    32
    """
    found = name if isinstance(name, ModelDescription) else describe(name)
    known = found.setting_names
    defaults = found.model | ({"causal": found.causal} if found.causal is not None and "causal" in known else {})
    settings = overridden(_spelled_as(known, defaults), _spelled_as(known, settings))
    if lip_encoder := settings.pop("lip_encoder", None) or found.lip_encoder:
        settings["lip_encoder"] = lip_encoder
    with importing_from(*filter(None, (found.folder, Path.cwd()))), users_code(f"Building {found.name}"):
        kind = _extractor_class(found.factory)
        model, settings = _extractor(kind, settings, found.name) if kind else _from_factory(found, settings)
    architecture = None if found.name == found.reference and not _is_file(found.name) else found.architecture
    model.blueprint = Blueprint(name=found.name, settings=settings, architecture=architecture)
    model.seen_in_training = None
    return model.eval()


def _extractor(kind: type[Extractor], settings: dict[str, Any], name: str) -> tuple[Any, dict[str, Any]]:
    """The model, and all its settings."""
    lip_encoder = lips.lip_encoder(settings.pop("lip_encoder"))
    checked = validated(kind.Settings, settings, name)
    unsaid = {"microphones"} if checked.microphones == 1 else set()  # so that older runs keep their identity
    complete = checked.model_dump(mode="json", exclude=unsaid) | {"lip_encoder": lip_encoder.name}
    return kind(checked, lip_encoder), complete


def _from_factory(found: ModelDescription, settings: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The factory gets the settings as arguments. It need not take `microphones`, which also shapes its input."""
    arguments, named = dict(settings), _arguments(found.factory)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in _parameters(found.factory))
    if not (takes_any or "microphones" in named):
        arguments.pop("microphones", None)
    if not takes_any and (unknown := [key for key in arguments if key not in named]):
        raise RealssaError(
            f"{found.name}: {unknown[0]} is not a setting, as {found.architecture} takes "
            f"{', '.join(named) or 'no arguments'}. Leave it out, or add that argument."
        )
    model: Any = found.factory(**arguments)
    if not isinstance(model, nn.Module):
        raise RealssaError(f"{found.architecture} returned {type(model).__name__}. It must return a torch.nn.Module.")
    if "lip_encoder" in settings and "lip_encoder" not in named:
        encoder = lip_encoder_of(model)
        if encoder is None or encoder.name != canonical(settings["lip_encoder"]):
            raise RealssaError(f"{found.architecture} does not use lip_encoder. Leave it out, or add that argument.")
    asked = {"microphones": settings.get("microphones", microphones_of(model))}
    vars(model)["microphones"] = validated(ModelSettings, asked, found.name).microphones
    return model, settings


def code_digests(model: nn.Module) -> dict[str, str]:
    """Module name → digest, for the code that builds and runs `model` and all that it imports.

    >>> digests = code_digests(create("tiny"))
    >>> "realssa.models.tiny" in digests, "realssa.models.ctcnet" in digests
    (True, False)
    """
    roots: list[Any] = [Extractor, *{type(part) for part in model.modules()}]
    if blueprint := getattr(model, "blueprint", None):
        module, colon, _ = (blueprint.architecture or blueprint.name).partition(":")
        roots += [sys.modules[module.strip()]] if colon else []
    return provenance.code_digests(*roots, within=("models",))


def _is_file(reference: str) -> bool:
    return reference.lower().endswith(".toml")


def _extractor_class(factory: Any) -> type[Extractor] | None:
    """`factory`, if it is an `Extractor` that is built from settings and a lip encoder, and not by keywords alone."""
    if not (inspect.isclass(factory) and issubclass(factory, Extractor)):
        return None
    parameters = _parameters(factory)
    required = [each for each in parameters if each.default is each.empty and each.kind is not each.VAR_KEYWORD]
    takes_settings = len(required) > 1 or any(each.name in ("settings", "args") for each in required)
    return factory if takes_settings else None


def _parameters(factory: Any) -> list[inspect.Parameter]:
    if inspect.isclass(factory) and factory.__init__ is nn.Module.__init__:  # which refuses its own *args and **kwargs
        return []
    with users_code(f"Reading the arguments of {factory!r}"):
        return list(inspect.signature(factory).parameters.values())


def _arguments(factory: Any) -> list[str]:
    return [each.name for each in _parameters(factory) if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


def _spelled_as(known: list[str], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Files and `--set` give keys in lower case, and code may have capitals."""
    spellings = {key.lower(): key for key in known} | {key: key for key in known}
    return {spellings.get(key, key): value for key, value in settings.items()}
