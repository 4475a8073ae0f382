"""What a model is, and `run`, the one way to call any of them."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from realssa.errors import RealssaError
from realssa.models.layers import State
from realssa.models.lips import LipEncoder
from realssa.plugins import users_code
from realssa.storage.settings import Strict
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME, Audio


class ModelSettings(Strict):
    """The `[model]` table of a model file, and that file's `causal`. A subclass adds the architecture's own."""

    causal: bool = True
    microphones: int = Field(1, ge=1, le=16)
    """Above one, the mixture is batch × microphones × samples. The estimate is the target at the first."""


class OneMicrophoneSettings(ModelSettings):
    """The settings of an architecture that cannot use an array."""

    @field_validator("microphones")
    @classmethod
    def _only_one(cls, microphones: int) -> int:
        if microphones > 1:
            raise ValueError("this architecture hears one microphone; falcon and tiny take several")
        return microphones


class Outputs(NamedTuple):
    """What one pass gives: `estimate`, batch × samples, and what the losses need beside it.

    >>> Outputs(torch.zeros(2, 640)).encoding is None
    True
    """

    estimate: Tensor
    encoding: Tensor | None = None
    """The masked encoding of the mixture, in the space of `Extractor.encode`."""
    auxiliary: Tensor | None = None
    """A second estimate, for models whose loss has one."""


class Extractor(nn.Module):
    """A lip encoder and a separator. A subclass is built as `Model(settings, lip_encoder)`.

    It implements `separate`, or `outputs` if its losses need more than the estimate. One that overrides `forward` is
    always called whole, so its lip features are not cached and it does not stream.

    >>> class Gate(Extractor):
    ...     def separate(self, mixture, lips, state=None):
    ...         return mixture * lips.mean(-1).sigmoid().repeat_interleave(640, 1)
    >>> from realssa.models import lip_encoder
    >>> Gate(ModelSettings(), lip_encoder("small"))(torch.ones(1, 1280), torch.zeros(1, 2, 96, 96).byte()).shape
    torch.Size([1, 1280])
    """

    Settings: ClassVar[type[ModelSettings]] = ModelSettings
    streams = True
    """A causal model clears this if it looks along time other than through layers that take the state."""
    encoding_width: int | None = None
    """The channels of `encode`, for a model that has one."""

    def __init__(self, settings: ModelSettings, lip_encoder: LipEncoder) -> None:
        super().__init__()
        if not any(_overrides(self, method) for method in ("separate", "outputs", "forward")):
            raise RealssaError(f"{type(self).__name__} computes nothing. Define separate(self, mixture, lips, state).")
        self.settings: Any = settings
        self.causal, self.microphones = settings.causal, settings.microphones
        self.lip_encoder = lip_encoder

    def forward(self, mixture: Tensor, mouth: Tensor) -> Tensor:
        """batch × samples, and uint8 batch × frames × 96 × 96 → the target's voice, batch × samples."""
        _check_inputs(self, mixture, mouth)
        return _from_features(self, mixture, self.lip_encoder(mouth), None).estimate

    def separate(self, mixture: Tensor, lips: Tensor, state: State | None = None) -> Tensor:
        """The estimate, from lip features of batch × frames × `lip_encoder.width`. `state` is None for a whole clip."""
        if not _overrides(self, "outputs"):
            raise RealssaError(f"{type(self).__name__} has only forward. Define separate(self, mixture, lips, state).")
        return self.outputs(mixture, lips, state).estimate

    def outputs(self, mixture: Tensor, lips: Tensor, state: State | None = None) -> Outputs:
        """The estimate, with what the losses need from the same pass."""
        return Outputs(self.separate(mixture, lips) if state is None else self.separate(mixture, lips, state))

    def encode(self, audio: Tensor) -> Tensor:
        """The audio encoder alone: batch × samples → batch × frames [× bins] × `encoding_width`."""
        raise NotImplementedError

    def from_released(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The authors' tensors under this model's names, for an architecture whose authors released weights."""
        raise NotImplementedError


def run(model: nn.Module, mixture: Tensor, video: Tensor, state: State | None = None) -> Outputs:
    """One pass of any model. A wrong shape, or an exception in the model, becomes an error that says where.

    `mixture` is batch × samples, or batch × microphones × samples for a model that hears several. `video` is uint8
    batch × frames × 96 × 96, or, where `takes_features(model)`, its lip encoder's features. `state` is a stream's.

    >>> from realssa.models import create
    >>> run(create("tiny"), torch.ones(1, 1280), torch.zeros(1, 2, 96, 96).byte()).estimate.shape
    torch.Size([1, 1280])
    """
    _check_inputs(model, mixture, video)
    mixture, video = mixture.clone(), video.clone()  # a model may change its inputs in place
    with users_code(name_of(model)):
        if isinstance(model, Extractor) and takes_features(model):
            lips = video if video.dim() == 3 else model.lip_encoder(video)
            outputs = _from_features(model, mixture, lips, state)
        else:
            outputs = Outputs(model(mixture, video))
    estimate, wanted = outputs.estimate, (mixture.shape[0], mixture.shape[-1])
    if not isinstance(estimate, Tensor) or (state is None and estimate.shape != wanted):
        returned = tuple(estimate.shape) if isinstance(estimate, Tensor) else type(estimate).__name__
        raise RealssaError(
            f"{name_of(model)} returned {returned} for a mixture of {tuple(mixture.shape)}. "
            f"It must return a tensor of batch × samples, {wanted}."
        )
    return outputs


def name_of(model: nn.Module) -> str:
    """The name that a model was created under, or else its class's."""
    return getattr(getattr(model, "blueprint", None), "name", type(model).__name__)


def takes_features(model: nn.Module) -> bool:
    """Whether the lip encoder can run apart from the rest, so that its features can be cached, reused or streamed."""
    return isinstance(model, Extractor) and not _overrides(model, "forward")


def lip_encoder_of(model: nn.Module) -> LipEncoder | None:
    """The model's lip encoder, if it holds one of ours."""
    return next((part for part in model.modules() if isinstance(part, LipEncoder)), None)


def microphones_of(model: nn.Module) -> int:
    """How many microphones the model hears."""
    return getattr(model, "microphones", 1)


def heard(mixture: Audio, microphones: int) -> Audio:
    """What a model with so many microphones hears of samples, or of microphones × samples. With one, the first.

    >>> import numpy as np
    >>> heard(np.zeros((4, 640), np.float32), 1).shape
    (640,)
    """
    recorded = 1 if mixture.ndim == 1 else len(mixture)
    if microphones == 1:
        return mixture if mixture.ndim == 1 else mixture[0]
    if recorded != microphones:
        raise RealssaError(
            f"The model hears {microphones} microphones, and the sound has {recorded}. "
            f"Use sound with {microphones}, or a model with model.microphones={recorded}."
        )
    return mixture


def noise_clip(frames: int, microphones: int = 1) -> tuple[Tensor, Tensor]:
    """A batch of one to try a model on: seeded noise at the level of speech, and frames of grey blocks."""
    generator = torch.Generator().manual_seed(0)
    mixture = 0.05 * torch.randn(1, microphones, frames * SAMPLES_PER_FRAME, generator=generator)
    blocks = torch.randint(64, 192, (1, frames, 12, 12), generator=generator, dtype=torch.uint8)
    return mixture.squeeze(1), nn.functional.interpolate(blocks, MOUTH_PX)


def _overrides(model: Extractor, method: str) -> bool:
    return getattr(type(model), method) is not getattr(Extractor, method)


def _check_inputs(model: nn.Module, mixture: Tensor, video: Tensor) -> None:
    microphones = microphones_of(model)
    between = (microphones,) if microphones > 1 else ()
    is_sound = mixture.is_floating_point() and mixture.dim() > 1 and mixture.numel() > 0
    if not is_sound or mixture.shape[1:-1] != between or mixture.shape[:1] != video.shape[:1]:
        layout = f"batch × {microphones} microphones × samples" if between else "batch × samples"
        raise RealssaError(
            f"mixture must be floating-point {layout}, not empty, with as many items as mouth; "
            f"it is {mixture.dtype}, {tuple(mixture.shape)}, and mouth is {tuple(video.shape)}."
        )


def _from_features(model: Extractor, mixture: Tensor, lips: Tensor, state: State | None) -> Outputs:
    frames = -(-mixture.shape[-1] // SAMPLES_PER_FRAME)
    # A non-causal network stretches the video over the sound, which is harmless only within a frame.
    if state is None and abs(frames - lips.shape[1]) > (0 if model.causal else 1):
        lips = lips[:, torch.arange(frames, device=lips.device).clamp(max=lips.shape[1] - 1)]
    outputs = model.outputs(mixture.to(next(model.parameters()).dtype), lips, state)
    if not isinstance(outputs, Outputs):
        raise RealssaError(f"{name_of(model)}: outputs must return realssa.models.Outputs(estimate).")
    return outputs
