"""Running a model on test items: in batches of equal length, so that no item's estimate depends on another."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from realssa import extraction, models
from realssa.benchmark import lips
from realssa.benchmark.lip_reuse import LipFeatures
from realssa.datasets import Example
from realssa.errors import RealssaError, is_out_of_memory
from realssa.simulation.scene import LONGEST_MIXTURE_S
from realssa.units import MOUTH_PX, SAMPLE_RATE, SAMPLES_PER_FRAME, Audio, Mouth

_BATCH_S = {"cpu": 4, "cuda": 240}
"""Seconds of sound in a batch. A CPU gains only until its caches are full."""
_PROBE_FRAMES = 10


class ModelInput(NamedTuple):
    """A mixture, of samples or microphones × samples, and the lips that go with it."""

    mixture: Audio
    shown: lips.Shown


class Separator:
    """A model on a device, in float32. Called with an example, it gives the estimate for the target's own lips."""

    def __init__(self, model: Any, device: torch.device) -> None:
        self.model, self.device = model.to(device).eval(), device
        self._pass = models.accelerate(model).separate
        self._features = None
        if models.takes_features(model):
            encoder = models.accelerate(model.lip_encoder)
            self._features = LipFeatures(lambda mouth: encoder(self._put(mouth)[None])[0], model.lip_encoder.lookahead)

    @cached_property
    def batch_samples(self) -> int:
        """The most that a batch of several items holds."""
        return _BATCH_S[self.device.type] * SAMPLE_RATE if self._keeps_items_apart() else 0

    def __call__(self, example: Example) -> Audio | str:
        return self.estimates([ModelInput(example.mixture, lips.own(example))])[0]

    def estimates(self, inputs: Sequence[ModelInput]) -> list[Audio | str]:
        """For each input its estimate, or the reason why the model failed on it. Lack of memory is raised."""
        found: list[Audio | str] = []
        for (samples, _), group in itertools.groupby(inputs, lambda one: (one.mixture.shape[-1], len(one.shown.order))):
            alike = list(group)
            while alike:
                size = 1 if samples > LONGEST_MIXTURE_S * SAMPLE_RATE else max(1, self.batch_samples // samples)
                if (estimates := self._attempt(alike[:size])) is not None:
                    found += estimates
                    del alike[:size]
        return found

    def _attempt(self, batch: Sequence[ModelInput]) -> Sequence[Audio | str] | None:
        """None if the batch does not fit the memory; later ones are then half as large."""
        try:
            return self._separate(batch)
        except RealssaError as error:
            if isinstance(error.__cause__, OSError):
                raise
            if len(batch) == 1:
                return [_without_folders(error)]
        except Exception as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            self.batch_samples = len(batch) // 2 * batch[0].mixture.shape[-1]
            return None
        return [estimate for one in batch for estimate in self.estimates([one])]

    @torch.no_grad()
    def _separate(self, batch: Sequence[ModelInput]) -> list[Audio]:
        mixtures = np.stack([models.heard(one.mixture, models.microphones_of(self.model)) for one in batch])
        if mixtures.shape[-1] > LONGEST_MIXTURE_S * SAMPLE_RATE:  # in pieces, which bounds the memory
            seconds = extraction.in_seconds([mixtures[0]], [batch[0].shown.frames])
            return [np.concatenate(list(extraction.separate(self.model, seconds)))]
        if self._features:
            video = torch.stack([self._features(one.shown) for one in batch])
        else:
            video = self._put(np.stack([one.shown.frames for one in batch]))
        return list(self._pass(self._put(mixtures), video).float().cpu().numpy())

    def _put(self, array: Audio | Mouth) -> Tensor:
        return torch.tensor(array, device=self.device)

    def _keeps_items_apart(self) -> bool:
        """Measured, as a model may take statistics over its batch. Such a model gets one item at a time."""
        rng, microphones = np.random.default_rng(0), models.microphones_of(self.model)
        probes = []
        for level, brightest in ((0.02, 64), (0.2, 256)):
            sound = level * rng.standard_normal((microphones, _PROBE_FRAMES * SAMPLES_PER_FRAME), np.float32)
            mouth = rng.integers(brightest, size=(_PROBE_FRAMES, MOUTH_PX, MOUTH_PX), dtype=np.uint8)
            probes.append(ModelInput(sound, lips.Shown(mouth, np.arange(_PROBE_FRAMES))))
        try:
            together, apart = self._separate(probes), [self._separate([probe])[0] for probe in probes]
        except RealssaError:
            return False
        return all(np.abs(a - b).max() <= 1e-3 * np.abs(b).max() for a, b in zip(together, apart, strict=True))


def _without_folders(error: RealssaError) -> str:
    """The reason goes into a result, which may be published."""
    cause = error.__cause__
    reason = f"the model raised {type(cause).__name__}: {cause}" if cause else str(error)
    return " ".join(reason.split())[:240]
