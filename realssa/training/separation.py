"""The objective of every extractor: reconstruct the target, and optionally keep its voice apart from the others."""

import traceback
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from realssa import models
from realssa.datasets import Example
from realssa.errors import RealssaError
from realssa.models.acceleration import Accelerated, accelerate
from realssa.models.lips import CROP_PX
from realssa.training.contrastive import SpeakerContrast, temperature
from realssa.training.crops import augment, cut_audio, cut_frames, spoken_window
from realssa.training.lip_features import LipCache
from realssa.training.losses import negative_si_snr, reconstruction
from realssa.training.objective import Batch, Objective
from realssa.training.recipe import TrainingRecipe
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME, first_microphone


@dataclass(frozen=True)
class SeparationCut:
    """A crop of sound with its lips; for validation, the whole clip. `whole_frames` keeps them 96 pixels wide."""

    recipe: TrainingRecipe
    cache: LipCache | None = None
    whole_frames: bool = False

    def __call__(self, example: Example, rng: np.random.Generator | None) -> dict[str, Any]:
        target = first_microphone(example.target)
        signals = {"mixture": first_microphone(example.mixture), "target": target}
        start, length, gain = 0, -(-len(target) // SAMPLES_PER_FRAME), 1.0
        if rng is not None:
            length = self.recipe.crop_frames
            start = spoken_window(target, length, rng)
            gain = 10 ** (float(rng.uniform(-1, 1)) * self.recipe.gain_db / 20)
            if self.recipe.contrastive:
                signals["near"] = first_microphone(example.near, 2)
        item: dict[str, Any] = {name: cut_audio(signal, start, length) * gain for name, signal in signals.items()}
        if "near" in item:
            item["near"] = item["near"][item["near"].any(axis=1)]
        return item | self._lips(example, start, length, rng if self.recipe.augment else None)

    def _lips(self, example: Example, start: int, length: int, rng: np.random.Generator | None) -> dict[str, Any]:
        if self.cache:
            return {"lips": self.cache.look_up(example, start, length, rng is not None and rng.random() < 0.5)}
        frames = cut_frames(example.mouth, start, length)
        if rng is not None:
            frames = augment(frames, rng)
            if self.whole_frames:
                border = ((MOUTH_PX - CROP_PX) // 2,) * 2
                frames = np.pad(frames, ((0, 0), border, border), "edge")
        return {"mouth": frames}


def collate(items: list[dict[str, Any]]) -> Batch:
    """Stack the items. Near talkers, whose number varies, are listed in one tensor with the item that owns each."""
    stacked = [name for name in ("mixture", "target", "mouth") if name in items[0]]
    batch: Batch = {name: torch.from_numpy(np.stack([item[name] for item in items])) for name in stacked}
    if "near" in items[0]:
        batch["near"] = torch.from_numpy(np.concatenate([item["near"] for item in items]))
        batch["owners"] = torch.repeat_interleave(torch.tensor([len(item["near"]) for item in items]))
    if "lips" in items[0]:
        batch["lips"] = [item["lips"] for item in items]
    return batch


class Separation(Objective):
    """With `frozen_lips`, the lip encoder keeps its weights and its batch statistics."""

    collate = staticmethod(collate)

    def __init__(self, model: nn.Module, recipe: TrainingRecipe, frozen_lips: bool = False) -> None:
        super().__init__()
        self.model: Any = model
        self.recipe, self.frozen_lips = recipe, frozen_lips
        self.contrast = SpeakerContrast(model) if recipe.contrastive else None
        if frozen_lips:
            self.model.lip_encoder.requires_grad_(False)
        cache = LipCache(model.get_submodule("lip_encoder")) if frozen_lips and recipe.cache_lips else None
        self.cut = SeparationCut(recipe, cache, whole_frames=not isinstance(model, models.Extractor))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen_lips:
            self.model.lip_encoder.eval()
        return self

    @cached_property
    def _accelerated(self) -> Accelerated:
        return accelerate(self.model, compiled=self.recipe.speedup == "compiled")

    def _outputs(self, batch: Batch) -> models.Outputs:
        mixture, model = batch["mixture"], self.model
        if not isinstance(model, models.Extractor):
            return models.Outputs(users_estimate(model, mixture, batch["mouth"]))
        if "lips" in batch:
            lips = LipCache.complete(batch["lips"], model.lip_encoder, mixture.device)
        else:
            lips = model.lip_encoder(batch["mouth"])
        plain = mixture.is_cuda and self.recipe.speedup == "none"  # CUDA graphs only on request
        return (model if plain else self._accelerated).outputs(mixture, lips)

    def losses(self, batch: Batch, epoch: int) -> dict[str, Tensor]:
        outputs, target, recipe = self._outputs(batch), batch["target"], self.recipe
        auxiliary = [] if outputs.auxiliary is None else list(outputs.auxiliary.float())
        estimate = outputs.estimate.float()
        with torch.autocast(target.device.type, enabled=False):
            loss = reconstruction(recipe.loss, estimate, target, auxiliary, epoch)
        losses = {"loss": loss, "si_snri": _improvement(estimate.detach(), batch)}
        if self.contrast is None:
            return losses
        tau = temperature(epoch, recipe.temperature_epochs)
        speaker = self.contrast(self.model, outputs, target, batch["near"], batch["owners"], tau)
        return losses | {"loss": loss + recipe.contrastive * speaker, "reconstruction": loss, "contrastive": speaker}

    def validate(self, batch: Batch) -> dict[str, Tensor]:
        estimate = self._outputs(batch).estimate.float()
        return {"loss": negative_si_snr(estimate, batch["target"]).mean(), "si_snri": _improvement(estimate, batch)}

    def save(self, path: Path) -> None:
        models.save(self.model, path)


def _improvement(estimate: Tensor, batch: Batch) -> Tensor:
    return (negative_si_snr(batch["mixture"], batch["target"]) - negative_si_snr(estimate, batch["target"])).mean()


def users_estimate(model: Any, mixture: Tensor, mouth: Tensor) -> Tensor:
    """Call a user's model. A failure, or an output of the wrong shape, becomes an error that says where."""
    name = model.blueprint.name if hasattr(model, "blueprint") else type(model).__name__
    promise = "forward(mixture[B, L], mouth[B, F, 96, 96] uint8) must return a tensor [B, L]."
    try:
        estimate = model(mixture, mouth)
    except Exception as error:  # the user's code may raise anything
        frames = traceback.extract_tb(error.__traceback__)
        place = [frame for frame in frames if not frame.filename.startswith(torch.__path__[0])][-1]
        raise RealssaError(f"{name} failed at {place.filename}:{place.lineno} with {error!r}. Its {promise}") from error
    if not isinstance(estimate, Tensor) or estimate.shape != mixture.shape:
        returned = tuple(estimate.shape) if isinstance(estimate, Tensor) else type(estimate).__name__
        raise RealssaError(f"{name} returned {returned} for {tuple(mixture.shape)}. Its {promise}")
    return estimate
