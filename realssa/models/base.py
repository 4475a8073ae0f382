"""The base of our models. A user's model needs only `forward(mixture, mouth)` and does not inherit from it."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from realssa.errors import RealssaError
from realssa.models.layers import State
from realssa.models.layers.resampling import take
from realssa.models.lips import LipEncoder
from realssa.storage.settings import Strict
from realssa.units import SAMPLES_PER_FRAME


class ModelSettings(Strict):
    """The `[model]` table of a file in `baselines/`, and that file's `causal`."""

    causal: bool = True


class Outputs(NamedTuple):
    """What one pass gives the trainer."""

    estimate: Tensor
    encoding: Tensor | None = None
    """The masked encoding of the mixture, in the space of `Extractor.encode`."""
    auxiliary: Tensor | None = None
    """A second estimate, for models whose loss has one."""


class Extractor(nn.Module):
    """A lip encoder and a separator. A subclass is built as `Model(settings, lip_encoder)`.

    It implements `outputs`, or just `separate` if the trainer needs nothing but the estimate.
    """

    Settings: ClassVar[type[ModelSettings]] = ModelSettings
    streams = True
    """A causal model clears this if it looks along time other than through layers that take the state."""
    encoding_width: int | None = None
    """The channels of `encode`, for a model that has one."""

    def __init__(self, settings: ModelSettings, lip_encoder: LipEncoder) -> None:
        super().__init__()
        self.settings: Any = settings
        self.causal = settings.causal
        self.lip_encoder = lip_encoder

    def forward(self, mixture: Tensor, mouth: Tensor) -> Tensor:
        """batch × samples, and uint8 batch × frames × 96 × 96 → the target's voice, batch × samples."""
        if mixture.dim() != 2 or not mixture.is_floating_point() or not mixture.numel() or len(mixture) != len(mouth):
            raise RealssaError(
                "mixture must be floating-point batch × samples, not empty, with as many items as mouth; "
                f"it is {mixture.dtype}, {tuple(mixture.shape)}, and mouth is {tuple(mouth.shape)}."
            )
        lips = self.lip_encoder(mouth)
        frames = -(-mixture.shape[1] // SAMPLES_PER_FRAME)
        # A non-causal network stretches the video over the sound, which is harmless only within a frame.
        if abs(frames - lips.shape[1]) > (0 if self.causal else 1):
            lips = take(lips, 1, np.arange(frames).clip(max=lips.shape[1] - 1))
        return self.separate(mixture.to(next(self.parameters()).dtype), lips)

    def separate(self, mixture: Tensor, lips: Tensor, state: State | None = None) -> Tensor:
        """The estimate, from lip features of batch × frames × `lip_encoder.width`."""
        return self.outputs(mixture, lips, state).estimate

    def outputs(self, mixture: Tensor, lips: Tensor, state: State | None = None) -> Outputs:
        """The estimate, with what the losses need from the same pass."""
        return Outputs(self.separate(mixture, lips, state))

    def encode(self, audio: Tensor) -> Tensor:
        """The audio encoder alone: batch × samples → batch × frames [× bins] × `encoding_width`."""
        raise NotImplementedError

    def from_released(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The authors' tensors under this model's names, for a model whose file in `baselines/` has `released`."""
        raise NotImplementedError
