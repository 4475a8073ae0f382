"""From what the user asked for to a checked job. Every refusal happens here, before anything is written."""

import hashlib
import importlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from realssa import models
from realssa.datasets import Dataset, load
from realssa.errors import RealssaError
from realssa.models.released import assign, read_released, renamed
from realssa.storage.settings import validated
from realssa.terminal import console
from realssa.training import lipcoder
from realssa.training.budget import Budget
from realssa.training.devices import Devices, choose_devices
from realssa.training.lip_features import weights_digest
from realssa.training.objective import Objective
from realssa.training.recipe import TrainingRecipe
from realssa.training.runs import Identity
from realssa.training.separation import Separation

DEMO_BUDGET = Budget(seconds=60)


@dataclass(frozen=True)
class Request:
    """The options of `realssa train`. `overrides` holds recipe keys, and the model's as `model.KEY`."""

    model: str
    data: Path
    budget: str | None = None
    lip_encoder: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    device: str = "auto"


class Plan(NamedTuple):
    identity: Identity
    objective: Objective
    train: Dataset
    val: Dataset | None
    recipe: TrainingRecipe
    budget: Budget
    devices: Devices


class NothingToTrain(RealssaError):
    def __init__(self, model: Any) -> None:
        super().__init__(f"{model.blueprint.name} has no weights to train. `realssa bench` scores it as it is.")
        self.model = model


def plan(request: Request) -> Plan:
    name = models.canonical(request.model)
    pretraining = name == lipcoder.NAME
    defaults = lipcoder.RECIPE if pretraining else {} if models.is_users(name) else models.entry(name).training
    changes, settings = _routed(name, request.overrides)
    recipe = validated(TrainingRecipe, defaults | changes, f"{name}'s training settings")
    devices = choose_devices(request.device, recipe.devices)
    train, val = _splits(request.data, recipe)
    budget = _budget(request.budget, train, devices)
    if recipe.contrastive and not train.has_near:
        console.print(f"The contrastive loss is off: {request.data} has no near talkers' audio for its negatives.")
        recipe = recipe.model_copy(update={"contrastive": 0.0})
    torch.manual_seed(request.seed)
    known: dict[str, Any] = {"settings": settings}
    objective: Objective
    if pretraining:
        settings |= {"encoder": models.canonical(request.lip_encoder)} if request.lip_encoder else {}
        objective = lipcoder.objective(settings, recipe)
    else:
        objective, known = _separation(name, settings, request.lip_encoder, recipe, train)
    for data in filter(None, (train, val)):
        objective.check(data)
    identity = Identity(
        model=name,
        recipe=recipe.model_dump(exclude={"loaders", "threads"}) | {"devices": devices.size},
        data=train.fingerprint,
        seed=request.seed,
        budget=str(budget),
        **known,
    )
    return Plan(
        Identity.model_validate_json(identity.model_dump_json()), objective, train, val, recipe, budget, devices
    )


def _routed(name: str, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The recipe's overrides and the model's. `model.` may be left out where the key is plainly the model's."""
    recipe, settings = {}, {}
    for key, value in overrides.items():
        if key.startswith("model.") or (key not in TrainingRecipe.model_fields and _is_setting(name, key)):
            settings[key.removeprefix("model.")] = value
        else:
            recipe[key.removeprefix("training.")] = value
    return recipe, settings


def _is_setting(name: str, key: str) -> bool:
    return name in models.names() and key in models.create(name, lip_encoder="small").blueprint.settings


def _splits(path: Path, recipe: TrainingRecipe) -> tuple[Dataset, Dataset | None]:
    whole = load(path)
    if not whole.trainable or "train" not in whole.splits:
        why = "has no train split" if whole.has_reference else "holds real recordings, which have no clean target"
        raise RealssaError(
            f"{path} {why}, so it is only for testing. Train on another set, "
            "and score on this one with `realssa bench --checkpoint`."
        )
    train = load(path, "train")
    if recipe.mixing == "fresh":
        _ = train.fresh(0, 1)[0].mixture  # refuses now if the set has no recipes, or its corpora are gone
    return train, load(path, "val") if "val" in whole.splits else None


def _budget(text: str | None, data: Dataset, devices: Devices) -> Budget:
    if text is not None:
        return Budget.parse(text)
    if data.demo:
        return DEMO_BUDGET
    if devices.kind == "cpu":
        raise RealssaError(
            "Without a GPU, the paper's schedule would take months. Give a --budget, such as 10m, 8h or 2000steps; "
            "`--budget full` runs the schedule anyway."
        )
    return Budget()


def _separation(
    name: str, settings: dict[str, Any], lip_encoder: str | None, recipe: TrainingRecipe, data: Dataset
) -> tuple[Separation, dict[str, Any]]:
    """The objective, and what it adds to the run's identity."""
    users = models.is_users(name)
    if not users:
        usual = "small" if data.drawn_mouths and not recipe.lip_weights else None
        settings = settings | {"lip_encoder": lip_encoder or settings.get("lip_encoder") or usual}
    model = models.create(name, **settings)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise NothingToTrain(model)
    frozen = not users and _load_lips(model.lip_encoder, recipe.lip_weights)
    return Separation(model, recipe, frozen), {
        "settings": model.blueprint.settings,
        "frozen_lips": weights_digest(model.lip_encoder) if frozen else None,
        "source": source_digest(model) if users else None,
    }


def _load_lips(encoder: Any, weights: str | None) -> bool:
    """Whether the encoder now has pretrained weights. One that has none is trained with the separator."""
    if weights:
        path = models.checkpoint_file(weights, "lip_weights")
        assign(encoder, renamed(read_released(path), "lip_encoder.", []), path)
    elif encoder.has_pretrained:
        encoder.load_pretrained()
    return bool(weights or encoder.has_pretrained)


def source_digest(model: Any) -> str:
    """Of the files that define a user's factory and layers, so that an edited model is a new run."""
    homes = {inspect.getmodule(type(layer)) for layer in model.modules()}
    homes.add(importlib.import_module(model.blueprint.name.partition(":")[0]))
    digest = hashlib.sha256()
    for home in sorted(filter(None, homes), key=lambda module: module.__name__):
        if home.__name__.partition(".")[0] not in ("torch", "realssa") and (file := getattr(home, "__file__", None)):
            digest.update(Path(file).read_bytes())
    return digest.hexdigest()[:16]
