"""From what the user asked for to a checked plan. Every refusal happens here, before anything is written."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
import torch

from realssa import models
from realssa.datasets import Dataset, load
from realssa.datasets.overlap import Digests, trained_on
from realssa.errors import RealssaError
from realssa.media.degradation import degrade
from realssa.provenance import code_digests
from realssa.storage.settings import overridden, validated
from realssa.training import lipcoder
from realssa.training.budget import Budget
from realssa.training.crops import ExampleStream
from realssa.training.devices import Devices, choose_devices, training_devices
from realssa.training.lip_features import has_passing_lips, weights_digest
from realssa.training.logs import require_loggers
from realssa.training.objective import Objective
from realssa.training.optimising import Optimisation
from realssa.training.recipe import CIRCUMSTANCES, Hook, TrainingRecipe
from realssa.training.runs import Identity, run_of
from realssa.training.separation import Separation
from realssa.training.team import process_left_as_found, seed_everything

DEMO_BUDGET = Budget(seconds=60)
_FRESH_SAMPLE = 64


@dataclass(frozen=True)
class TrainingRequest:
    """The options of `realssa train`. `overrides` holds recipe keys, and the model's as `model.KEY`."""

    model: str
    data: Path
    budget: str | None = None
    lip_encoder: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    device: str = "auto"
    init: str | None = None
    scenes: tuple[str, ...] = ()


class TrainingPlan(NamedTuple):
    """A run that is ready to start. `changed` are the recipe's keys that the request set; `notes` are for the user."""

    request: TrainingRequest
    identity: Identity
    recipe: TrainingRecipe
    changed: frozenset[str]
    budget: Budget
    devices: Devices
    train: Dataset
    val: Dataset | None
    objective: Objective
    factory: Any
    hooks: dict[str, Hook]
    start: models.Start | None
    notes: list[str]

    @property
    def init_history_unknown(self) -> bool:
        """Whether `--init` gave weights that were trained on more than their file says."""
        if self.start is None or self.start.seen is None:
            return self.start is not None
        earlier = run_of(models.checkpoint_file(str(self.request.init)))
        return earlier is not None and earlier.progress.init_history_unknown

    def seen(self) -> Digests:
        """The clips and speakers that the weights will have been trained on, with those of `--init`."""
        own = trained_on(self.train)
        return own | Digests.from_text(self.start.seen) if self.start and self.start.seen else own

    def options(self) -> list[str]:
        """The request as words for the command line, without the data, the budget and any folder."""
        request, identity = self.request, self.identity
        words = ["--model", _bare(request.model), "--seed", str(request.seed), "--device", self.devices.kind]
        if lips := identity.settings.get("lip_encoder") or request.lip_encoder:
            words += ["--lip-encoder", lips]
        words += [word for scene in identity.scenes for word in ("--scene", scene)]
        words += ["--init", _bare(request.init)] if request.init else []
        settings = tomlkit.inline_table()
        for key, value in request.overrides.items():
            if key.removeprefix("training.") not in ("batch_size", *CIRCUMSTANCES):  # the run adds these itself
                settings[key] = _bare(value) if key.endswith(("lip_weights", "teacher")) else value
        return words + [f"--set={key}={tomlkit.item(settings[key]).as_string()}" for key in settings]


class NothingToTrain(RealssaError):
    """The `model` has no trainable weights."""

    def __init__(self, model: Any) -> None:
        super().__init__(f"{model.blueprint.name} has no weights to train. `realssa bench` scores it as it is.")
        self.model = model


def plan_training(request: TrainingRequest) -> TrainingPlan:
    """Check the request, and build the model with its first weights. Nothing is written or printed."""
    with process_left_as_found():
        pretraining = models.canonical(request.model) == lipcoder.NAME
        described = None if pretraining else models.describe(request.model)
        name = described.name if described else lipcoder.NAME
        changes, settings = _routed(request, described)
        table = overridden(described.training if described else lipcoder.RECIPE, changes)
        recipe = validated(TrainingRecipe, table, f"{name}'s training settings")
        changed = frozenset(key.partition(".")[0] for key in changes)
        kind = choose_devices(request.device).kind
        _refuse_unused(recipe, changed, kind, pretraining)
        train, val, fingerprint, scenes = _splits(request, recipe)
        budget = _budget(request.budget, train, kind)
        notes: list[str] = []
        recipe = _with_batch(recipe, changed, bool(budget.seconds) and kind == "cpu", notes)
        recipe = recipe if pretraining else _fitted_to(train, recipe, changed, notes)
        devices = training_devices(request.device, recipe.devices, recipe.batch_size)
        hooks = recipe.hooks(described.folder if described else None)

        seed_everything(request.seed, torch.device("cpu"))
        if described:
            model, start = _model(described, settings, request.init, recipe, train, notes)
            recipe = _with_variation(model, recipe, changed)
            objective: Objective = Separation(model, recipe, hooks, _most_near(train) if recipe.contrastive else 0)
        else:
            objective = model = _lip_pretraining(settings, recipe, notes)
            start = models.start_from(model, request.init) if request.init else None
        if changed & {"optimizer_args", "scheduler_args"} or ":" in recipe.optimizer + recipe.scheduler:
            Optimisation(objective.parameters(), recipe, hooks)  # refuses their arguments now
        for data in filter(None, (train, val)):
            objective.check(data)

    encoder = models.lip_encoder_of(model)
    identity = Identity(
        model=name,
        architecture=model.blueprint.architecture,
        settings=model.blueprint.settings,
        recipe=recipe.shaping,
        data=fingerprint,
        scenes=scenes,
        seed=request.seed,
        budget=str(budget),
        init=start.sha256 if start else None,
        frozen_lips=weights_digest(encoder) if encoder and encoder.frozen else None,
        code=_code(model, hooks, recipe),
    )
    identity = Identity.model_validate_json(identity.model_dump_json())
    factory = described.factory if described else type(model)
    return TrainingPlan(
        request, identity, recipe, changed, budget, devices, train, val, objective, factory, hooks, start, notes
    )


def _bare(name: Any) -> str:
    """A file or folder without the path to it."""
    is_local = "://" not in str(name) and Path(str(name)).expanduser().exists()
    return Path(str(name)).expanduser().resolve().name if is_local else str(name)


def _routed(request: TrainingRequest, described: models.ModelDescription | None) -> tuple[dict[str, Any], ...]:
    """The recipe's overrides and the model's. `model.` may be left out where the key is plainly the model's."""
    own = {name.lower() for name in described.setting_names} | {"microphones"} if described else set()
    recipe: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    for key, value in request.overrides.items():
        is_models = key.startswith("model.") or (key in own and key not in TrainingRecipe.model_fields)
        table, short = (settings, key.removeprefix("model.")) if is_models else (recipe, key.removeprefix("training."))
        if table.setdefault(short, value) != value:
            raise RealssaError(f"--set gives {short} twice, as {table[short]!r} and {value!r}. Keep one.")
    if request.lip_encoder:
        key, lips = "lip_encoder" if described else "encoder", models.canonical(request.lip_encoder)
        if models.canonical(settings.setdefault(key, lips)) != lips:
            raise RealssaError(f"--lip-encoder is {lips}, and --set makes it {settings[key]}. Keep one.")
    return recipe, settings


def _refuse_unused(recipe: TrainingRecipe, changed: frozenset[str], kind: str, pretraining: bool) -> None:
    """A setting that was typed, and would do nothing."""
    ours = recipe.scheduler == "halve_on_plateau"
    reasons = {
        "halve_patience": None if ours else "with a scheduler of your own",
        "scheduler_interval": "without a scheduler of your own" if ours else None,
        "trial_batch_size": "beside batch_size" if "batch_size" in changed else None,
    } | dict.fromkeys(lipcoder.NOT_USED if pretraining else (), f"in training {lipcoder.NAME}")
    for key in sorted(changed & reasons.keys()):
        if reasons[key]:
            raise RealssaError(f"{key} does nothing {reasons[key]}. Leave it out.")
    if recipe.speedup == "graphs" and kind == "cpu":
        raise RealssaError("speedup=graphs needs a GPU. Leave it out.")
    if "lr" in recipe.optimizer_args:
        raise RealssaError("optimizer_args.lr is the setting learning_rate. Give it under that name.")
    require_loggers(recipe.loggers)


def _splits(request: TrainingRequest, recipe: TrainingRecipe) -> tuple[Dataset, Dataset | None, str, tuple[str, ...]]:
    """The train and val items of the chosen scenes, the whole set's fingerprint, and the scenes' own names."""
    whole = load(request.data)
    if not whole.trainable or "train" not in whole.splits:
        why = "has no train split" if whole.has_reference else "holds real recordings, which have no clean target"
        raise RealssaError(
            f"{request.data} {why}, so it is only for testing. Train on another set, "
            "and score on this one with `realssa bench --checkpoint`."
        )
    train, val = load(request.data, "train"), load(request.data, "val") if "val" in whole.splits else None
    fingerprint = train.fingerprint
    scenes: tuple[str, ...] = ()
    if request.scenes:
        train = train.of_scenes(request.scenes)
        scenes = tuple(sorted(train.table["scene"].unique()))
        val = val[val.table["scene"].isin(scenes)] if val else None
    if recipe.mixing == "fresh":  # refuses now if the set has no recipes, or its corpora are gone
        ExampleStream(train, 0, fresh=True)[0][0].cropped("mixture", 0, 1)
    return train, val or None, fingerprint, scenes


def _budget(text: str | None, data: Dataset, kind: str) -> Budget:
    if text is not None:
        return Budget.parse(text)
    if data.demo:
        return DEMO_BUDGET
    if kind == "cpu":
        raise RealssaError(
            "Without a GPU, the paper's schedule would take months. Give a --budget, such as 10m, 8h or 2000steps; "
            "`--budget full` runs the schedule anyway."
        )
    return Budget()


def _with_batch(recipe: TrainingRecipe, changed: frozenset[str], is_trial: bool, notes: list[str]) -> TrainingRecipe:
    if not is_trial or "batch_size" in changed or recipe.trial_batch_size >= recipe.batch_size:
        return recipe
    notes.append(
        f"A timed run on a CPU takes batches of {recipe.trial_batch_size}, to have enough steps. "
        f"`--set batch_size={recipe.batch_size}` gives the recipe's."
    )
    return recipe.model_copy(update={"batch_size": recipe.trial_batch_size})


def _fitted_to(data: Dataset, recipe: TrainingRecipe, changed: frozenset[str], notes: list[str]) -> TrainingRecipe:
    """The recipe as this data set allows it. What was typed is kept or refused."""
    update: dict[str, Any] = {}
    if recipe.contrastive and not data.has_near:
        lack = f"{data.name} has no near talkers' audio for the negatives of the contrastive loss"
        if "contrastive" in changed:
            raise RealssaError(f"{lack}. Leave out the setting contrastive.")
        notes.append(f"{lack}, so that is off.")
        update["contrastive"] = 0.0
    stored_silence = "target_absent" in data.table and data.table["target_absent"].any()
    is_silent_at_times = stored_silence or (recipe.mixing == "fresh" and data.may_be_absent)
    if is_silent_at_times and "loss" not in changed and ":" not in recipe.loss:
        notes.append(f"Some targets of {data.name} are silent, so the loss is snr_with_silence.")
        update["loss"] = "snr_with_silence"
    fresh = data.fresh(0, _FRESH_SAMPLE) if recipe.mixing == "fresh" else ()
    if recipe.cache_lips and (recipe.transform or recipe.video or any(map(has_passing_lips, fresh))):
        recipe = _without_cache(recipe, changed)
    return recipe.model_copy(update=update)


def _with_variation(model: Any, recipe: TrainingRecipe, changed: frozenset[str]) -> TrainingRecipe:
    """Speakers are varied by default for a model that must learn to read lips itself."""
    encoder = models.lip_encoder_of(model)
    is_frozen = encoder is not None and encoder.frozen
    if recipe.vary_speakers is None:
        return recipe.model_copy(update={"vary_speakers": recipe.augment and not is_frozen})
    if recipe.vary_speakers and is_frozen:
        return _without_cache(recipe, changed)
    return recipe


def _without_cache(recipe: TrainingRecipe, changed: frozenset[str]) -> TrainingRecipe:
    if recipe.cache_lips and "cache_lips" in changed:
        raise RealssaError("Lips that may change with each crop cannot be cached. Leave out cache_lips.")
    return recipe.model_copy(update={"cache_lips": False})


def _most_near(data: Dataset) -> int:
    """The rows that a crop's near talkers are padded to."""
    if data.most_near is not None:
        return data.most_near
    return int(data.table["n_near"].max()) if "n_near" in data.table else len(data[0].near)


def _model(
    described: models.ModelDescription,
    settings: dict[str, Any],
    init: str | None,
    recipe: TrainingRecipe,
    data: Dataset,
    notes: list[str],
) -> tuple[Any, models.Start | None]:
    if described.lip_encoder and data.drawn_mouths and not recipe.lip_weights:
        settings = {"lip_encoder": "small"} | settings
    model = models.create(described, **settings)
    start = models.start_from(model, init) if init else None
    models.prepare_lips(model, recipe.lip_weights, loaded=bool(start and start.has_lips))
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise NothingToTrain(model)
    heard = models.microphones_of(model)
    if heard > 1 and heard != data.microphones:
        raise RealssaError(
            f"{described.name} is set to hear {heard} microphones, and {data.name} has {data.microphones}. "
            f"Use --set microphones={data.microphones}, or a set from `realssa generate --mics {heard}`."
        )
    if heard < data.microphones:
        notes.append(
            f"{described.name} hears only the first microphone. For all, --set microphones={data.microphones}."
        )
    return model, start


def _lip_pretraining(settings: dict[str, Any], recipe: TrainingRecipe, notes: list[str]) -> lipcoder.LipPretraining:
    checked = validated(lipcoder.PretrainingSettings, settings, lipcoder.NAME)
    if checked.teacher is None:
        notes.append("Distilling from the voice's spectrum. For a teacher such as AV-HuBERT, --set model.teacher=DIR.")
    return lipcoder.LipPretraining(checked, recipe)


def _code(model: Any, hooks: Mapping[str, Hook], recipe: TrainingRecipe) -> dict[str, str]:
    """Digests of the model's code, the hooks', the trainer's, and for fresh mixtures the renderer's."""
    named = [sys.modules[hook.reference.partition(":")[0].strip()] for hook in hooks.values()]
    roots = [sys.modules["realssa.training"], *named, *(hook.function for hook in hooks.values())]
    digests = models.code_digests(model) | code_digests(*roots, within=("training",))
    if recipe.video:
        digests |= code_digests(degrade, within=("media",))
    if recipe.mixing == "fresh":
        digests |= code_digests(
            sys.modules["realssa.datasets.simulated"], within=("datasets", "simulation", "acoustics")
        )
    return digests
