"""Pre-training DP-LipCoder: reconstruct the mouths, commit to the codes, and predict a teacher's features from them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from realssa import models
from realssa.datasets import Dataset, Example
from realssa.models.lips import lip_encoder, normalised
from realssa.models.lips.tokeniser.paths import WIDTH, Decoder
from realssa.models.lips.tokeniser.quantiser import CODES
from realssa.models.registry import Blueprint
from realssa.storage.settings import Strict
from realssa.training.crops import augment, cut_frames, window
from realssa.training.objective import Batch, Objective
from realssa.training.recipe import TrainingRecipe
from realssa.training.teacher import SoundTeacher, StoredTeacher
from realssa.units import SAMPLES_PER_FRAME

NAME = "dp-lipcoder"
RECIPE = {"optimizer": "adam", "max_epochs": 500}
NOT_USED = (
    *("loss", "contrastive", "temperature_epochs"),
    *("vary_speakers", "gain_db", "video", "transform", "lip_weights", "cache_lips"),
)
"""The settings of a recipe that are about separating."""


class PretrainingSettings(Strict):
    """What `--set model.KEY` may change."""

    encoder: Literal["dp-lipcoder", "dp-lipcoder-causal", "lipcoder", "lip-autoencoder"] = "dp-lipcoder"
    teacher: str | None = None
    """A folder of features; see `StoredTeacher`. Without one, the teacher is the sound of the target's voice."""
    commitment: NonNegativeFloat = 1.0
    distillation: NonNegativeFloat = 1.0


@dataclass(frozen=True)
class MouthCut:
    """A window of the target's mouth, and the teacher's features for the same frames."""

    recipe: TrainingRecipe
    teacher: SoundTeacher | StoredTeacher

    def __call__(self, example: Example, frames: int, rng: np.random.Generator | None) -> dict[str, Any]:
        start = window(len(example.mouth), frames, rng)
        mouth = cut_frames(example.mouth, start, frames)
        return {
            "mouth": augment(mouth, rng) if rng and self.recipe.augment else mouth,
            "teacher": cut_frames(self.teacher.features(example), start, frames),
        }


class LipPretraining(Objective):
    """Each term is a mean squared error. An encoder without a quantiser distils from its one path."""

    def __init__(self, settings: PretrainingSettings, recipe: TrainingRecipe) -> None:
        super().__init__()
        self.weights = {"reconstruction": 1.0, "commitment": settings.commitment, "distillation": settings.distillation}
        self.teacher = StoredTeacher.open(Path(settings.teacher)) if settings.teacher else SoundTeacher()
        self.cut = MouthCut(recipe, self.teacher)
        self.lip_encoder: Any = lip_encoder(settings.encoder)
        self.decoder = Decoder()
        self.student = nn.Linear(WIDTH, self.teacher.width)
        self.blueprint = Blueprint(name=NAME, settings=settings.model_dump())

    def check(self, data: Dataset) -> None:
        """Refuse a data set for which the teacher lacks a file, or has one of the wrong shape."""
        if isinstance(self.teacher, StoredTeacher):
            for example, samples in zip(data, data.table["samples"], strict=True):
                self.teacher.find(example, round(samples / SAMPLES_PER_FRAME))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The weighted sum, its terms, and the use of the codebook."""
        frames = normalised(batch["mouth"])
        features = semantic = self.lip_encoder.reconstruction(frames)
        terms, usage = {}, {}
        if hasattr(self.lip_encoder, "quantiser"):
            semantic, tokens, terms["commitment"] = self.lip_encoder.quantise(frames)
            features = features + semantic
            usage = {
                "batch_codes": torch.bincount(tokens.flatten(), minlength=CODES).count_nonzero().float(),
                "perplexity": self.lip_encoder.quantiser.perplexity(),
            }
        terms["reconstruction"] = functional.mse_loss(self.decoder(features).float(), frames)
        terms["distillation"] = functional.mse_loss(self.student(semantic).float(), batch["teacher"])
        return {"loss": torch.stack([self.weights[name] * term for name, term in terms.items()]).sum()} | terms | usage

    def validate(self, batch: Batch) -> dict[str, Tensor]:
        """Adds `constant`, the error for distillation to beat: that of each clip's own mean. No constant has less."""
        return self.losses(batch) | {"constant": batch["teacher"].var(1, correction=0).mean(1)}

    def save(self, path: Path, seen: str) -> None:
        """The encoder with its decoder and student, as a checkpoint that `lip_weights` takes."""
        models.save(self, path, seen)
