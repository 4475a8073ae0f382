"""The objective of every extractor: reconstruct the target, and optionally keep its voice apart from the others."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from realssa import models
from realssa.datasets import Example
from realssa.errors import RealssaError
from realssa.media.degradation import degrade
from realssa.models import Outputs
from realssa.models.layers import full_precision
from realssa.plugins import users_code
from realssa.training import losses
from realssa.training.contrastive import SpeakerContrast, temperature
from realssa.training.crops import augment, cut_frames, cut_stems, spoken_window
from realssa.training.lip_features import LipCache
from realssa.training.objective import Batch, Objective, Pause
from realssa.training.recipe import Hook, TrainingRecipe
from realssa.training.varying import restyled, varied_crop
from realssa.units import Audio

_VALIDATED_BY_SI_SNR = ("si_snr", "snr", "dolphin")
"""As in the papers that use these losses. Any other loss also validates."""


@dataclass(frozen=True)
class SeparationCut:
    """`mixture`, `target`, and `mouth` or cached `lips`. Training crops have `near` too, if `most_near` is given."""

    recipe: TrainingRecipe
    microphones: int = 1
    most_near: int | None = None
    cache: LipCache | None = None
    transform: Hook | None = None

    def __call__(self, example: Example, frames: int, rng: np.random.Generator | None) -> dict[str, Any]:
        stems = ["mixture", "target", *(["near"] if rng and self.most_near is not None else [])]
        if rng and self.recipe.vary_speakers:
            sound, mouth = varied_crop(example, stems, frames, self.microphones, rng)
            item = self._finished(sound, rng) | {"mouth": restyled(mouth, rng)}
        else:
            start = spoken_window(example.voice, frames, rng)
            sound = cut_stems(example, stems, start, frames, self.microphones)
            if rng is None:
                return sound | self._lips(example, start, frames, None)
            item = self._finished(sound, rng) | self._lips(example, start, frames, rng if self.recipe.augment else None)
        if self.recipe.video:
            seed = int(rng.integers(2**62))
            item["mouth"] = degrade(item["mouth"], self.recipe.video.draw(seed), seed)
        return self._transformed(item, rng) if self.transform else item

    def _finished(self, sound: dict[str, Audio], rng: np.random.Generator) -> dict[str, Any]:
        """With the same number of near talkers in every crop, and at a random level."""
        if self.most_near is not None:
            talkers = sound["near"][: self.most_near]
            sound["near"] = np.pad(talkers, ((0, self.most_near - len(talkers)), (0, 0)))
        gain = 10 ** (float(rng.uniform(-1, 1)) * self.recipe.gain_db / 20)
        return {name: audio * gain for name, audio in sound.items()}

    def _lips(self, example: Example, start: int, frames: int, rng: np.random.Generator | None) -> dict[str, Any]:
        if self.cache:
            return self.cache.look_up(example, start, frames, rng is not None and rng.random() < 0.5)
        mouth = cut_frames(example.mouth, start, frames)
        return {"mouth": augment(mouth, rng) if rng else mouth}

    def _transformed(self, item: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        """The user's transform may add entries. Those that it was given keep their shapes, and get their types back."""
        assert self.transform is not None
        given = {name: (array.shape, array.dtype) for name, array in item.items()}
        changed = self.transform(item, rng)
        if not isinstance(changed, Mapping):
            raise RealssaError(f"{self.transform.title} returned {type(changed).__name__}. It must return the item.")
        with users_code(f"Reading what {self.transform.reference} returned"):
            item = {name: np.array(value) for name, value in changed.items()}
        for name, (shape, dtype) in given.items():
            if name not in item or item[name].shape != shape:
                raise RealssaError(f"{self.transform.title} must return the item with its {name}, still {shape}.")
            item[name] = (item[name].clip(0, 255) if name == "mouth" else item[name]).astype(dtype)
        return item


class Separation(Objective):
    """`most_near` is how many near talkers a crop can have. A frozen lip encoder's features are cached."""

    cut: SeparationCut

    def __init__(self, model: nn.Module, recipe: TrainingRecipe, hooks: Mapping[str, Hook], most_near: int = 0) -> None:
        super().__init__()
        self.model, self.recipe, self._loss = model, recipe, hooks["loss"]
        self.contrast = SpeakerContrast(model) if recipe.contrastive else None
        encoder, cache = models.lip_encoder_of(model), None
        if encoder and encoder.frozen and models.takes_features(model) and recipe.cache_lips:
            cache = LipCache(encoder, recipe.mixing == "fresh")
        near = most_near if recipe.contrastive else None
        self.cut = SeparationCut(recipe, models.microphones_of(model), near, cache, hooks.get("transform"))

    def complete(self, batch: Batch, pause: Pause) -> Batch:
        """Encode the lips that the cache lacked, off the clock."""
        if self.cut.cache is None:
            return batch
        if any(misses := batch.pop("miss")):
            with pause(sum(miss.read_s for miss in misses if miss)):
                self.cut.cache.fill(batch["lips"], misses, self.model.get_submodule("lip_encoder"))
        return batch | {"lips": batch["lips"].float()}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """`loss`, `si_snri` in dB, and with the contrastive loss the two terms."""
        outputs, target = self._outputs(batch), batch["target"]
        loss = self._reconstruction(outputs, batch)
        improvement = losses.mean_where(_improvement(outputs.estimate.detach(), batch), losses.speaks(target))
        if self.contrast is None:
            return {"loss": loss, "si_snri": improvement}
        tau = temperature(batch["epoch"], self.recipe.temperature_epochs)
        speaker = self.contrast(self.model, outputs, target, batch["near"], tau)
        total = loss + self.recipe.contrastive * speaker
        return {"loss": total, "si_snri": improvement, "reconstruction": loss, "contrastive": speaker}

    def validate(self, batch: Batch) -> dict[str, Tensor]:
        """`loss`, `si_snri` where the target speaks, and `suppression` in dB where it does not."""
        outputs, speaking = self._outputs(batch), losses.speaks(batch["target"])
        if self.recipe.loss in _VALIDATED_BY_SI_SNR:
            loss = losses.negative_si_snr(outputs.estimate, batch["target"])[speaking]
        else:
            loss = self._reconstruction(outputs, batch)
        leaked = losses.power_ratio(outputs.estimate, losses.reference_mixture(batch))[~speaking]
        improvement = _improvement(outputs.estimate, batch)[speaking]
        return {"loss": loss, "si_snri": improvement, "suppression": -10 * (leaked + 1e-10).log10()}

    def save(self, path: Path, seen: str) -> None:
        """The model alone, without what the contrastive loss added to it."""
        models.save(self.model, path, seen)

    def _outputs(self, batch: Batch) -> Outputs:
        outputs = models.run(self.model, batch["mixture"], batch["lips" if self.cut.cache else "mouth"])
        auxiliary = None if outputs.auxiliary is None else outputs.auxiliary.float()
        return Outputs(outputs.estimate.float(), outputs.encoding, auxiliary)

    def _reconstruction(self, outputs: Outputs, batch: Batch) -> Tensor:
        with full_precision(outputs.estimate):
            loss = self._loss(outputs, batch)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or (torch.is_grad_enabled() and not loss.requires_grad):
            returned = tuple(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            raise RealssaError(
                f"{self._loss.title} returned {returned}. "
                "It must return one number, as a tensor whose gradient reaches the model's weights."
            )
        return loss.reshape(())


def _improvement(estimate: Tensor, batch: Batch) -> Tensor:
    before = losses.negative_si_snr(losses.reference_mixture(batch), batch["target"])
    return before - losses.negative_si_snr(estimate, batch["target"])
