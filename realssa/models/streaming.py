"""Running a causal model on sound and video as they arrive."""

import copy

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from realssa.errors import RealssaError
from realssa.models.base import Extractor
from realssa.models.layers import Filterbank, State
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME, Audio

_FRAMES_AT_ONCE = 25
_LOUDEST = 1e6  # far beyond any recording; an overflow would spoil the state for good


def why_not_streaming(model: nn.Module) -> str | None:
    """Why `Stream` would refuse `model`, or None if it streams."""
    name = getattr(getattr(model, "blueprint", None), "name", type(model).__name__)
    if not isinstance(model, Extractor):
        reason = "it does not take a state, as a realssa.models.Extractor does"
    elif not model.causal:
        reason = "it reads the whole clip"
    elif blockers := [layer for layer in model.modules() if not getattr(layer, "streams", True)]:
        reason = f"its {type(blockers[0]).__name__} cannot run on chunks with a state of fixed size"
    elif not _filterbanks(model) or any(SAMPLES_PER_FRAME % bank.hop for bank in _filterbanks(model)):
        reason = f"it has no filterbank whose hop divides a video frame of {SAMPLES_PER_FRAME} samples"
    else:
        return None
    return f"{name} cannot stream: {reason}. Run it on whole clips, or use a model that streams, such as falcon."


def _filterbanks(model: nn.Module) -> list[Filterbank]:
    return [layer for layer in model.modules() if isinstance(layer, Filterbank)]


def streaming_copy(model: nn.Module) -> tuple[Extractor, int]:
    """A frozen copy of `model`, and how many samples its first chunk needs beyond whole frames."""
    if reason := why_not_streaming(model):
        raise RealssaError(reason)
    assert isinstance(model, Extractor)
    return copy.deepcopy(model).eval().requires_grad_(False), _filterbanks(model)[0].lookahead


def _shorten_calls(frozen: nn.Module) -> None:
    """A chunk calls some 400 layers. Without hooks to serve, skip `nn.Module`'s slow look-ups and call path."""
    for layer in frozen.modules():
        vars(layer).update(layer._parameters, **layer._buffers, **layer._modules, _compiled_call_impl=layer.forward)


class Stream:
    """One stream through a causal model. Together, the samples it returns are the model's output for the whole clip.

    >>> stream = Stream(realssa.models.load("falcon", checkpoint))
    >>> pieces = [stream.push(audio, mouth) for audio, mouth in chunks] + [stream.flush()]

    Sound and video start at the same moment, and either may run ahead. The stream keeps its own copy of the weights.
    """

    delay_samples: int
    """No sample is held back longer than this, if each frame is pushed by the end of its 40 ms of sound."""

    def __init__(self, model: nn.Module) -> None:
        self._model, self._lookahead = streaming_copy(model)
        self._model.lip_encoder.specialise_for_streaming()
        _shorten_calls(self._model)
        self._like = next(self._model.parameters())
        waiting = max(self._model.lip_encoder.lookahead * SAMPLES_PER_FRAME, self._lookahead)
        self.delay_samples = waiting + SAMPLES_PER_FRAME
        self._start()
        self._warm_up()

    def _warm_up(self) -> None:
        """Compile and load the kernels now, so that the first chunks are not late."""
        for _ in range(self.delay_samples // SAMPLES_PER_FRAME + 1):
            self.push(np.zeros(SAMPLES_PER_FRAME), np.zeros((1, MOUTH_PX, MOUTH_PX), np.uint8))
        self._start()

    def _start(self) -> None:
        self._lip_state, self._state = State(), State()
        self._audio = self._like.new_zeros(1, 0)
        self._lips = self._last_lips = self._like.new_zeros(1, 0, self._model.lip_encoder.width)
        self._early_frames = self._model.lip_encoder.lookahead
        self._extra_samples = self._lookahead
        self._frames_seen = self._samples_owed = 0

    @torch.inference_mode()
    def push(self, audio: ArrayLike | None = None, mouth: ArrayLike | None = None) -> Audio:
        """Add any number of float samples and of uint8 frames × 96 × 96. Returns the samples that became final."""
        samples, frames = _checked_audio(audio), _checked_mouth(mouth)
        self._audio = torch.cat([self._audio, samples.to(self._like)], 1)
        self._samples_owed += samples.shape[1]
        self._frames_seen += frames.shape[1]
        self._encode(frames, None)
        return self._separate()

    @torch.inference_mode()
    def flush(self) -> Audio:
        """End the stream and return the rest; a later `push` starts a new one. Sound after the last frame keeps it."""
        if self._samples_owed and not self._frames_seen:
            raise RealssaError("The stream has sound but no mouth frame. Push at least one frame before flush().")
        frames = -(-self._samples_owed // SAMPLES_PER_FRAME)
        if frames:
            blank = torch.zeros(1, self._model.lip_encoder.lookahead, MOUTH_PX, MOUTH_PX, dtype=torch.uint8)
            self._encode(blank, self._like.new_zeros(()))
            missing = self._last_lips.expand(-1, max(frames - self._lips.shape[1], 0), -1)
            self._lips = torch.cat([self._lips, missing], 1)
            silence = frames * SAMPLES_PER_FRAME + self._extra_samples - self._audio.shape[1]
            self._audio = nn.functional.pad(self._audio, (0, silence))
        rest = self._separate()
        self._start()
        return rest

    def _encode(self, mouth: Tensor, present: Tensor | None) -> None:
        pieces = [self._lips]
        for start in range(0, mouth.shape[1], _FRAMES_AT_ONCE):
            frames = mouth[:, start : start + _FRAMES_AT_ONCE].to(self._like.device)
            lips = self._model.lip_encoder(frames, self._lip_state.next_chunk(), present)
            pieces.append(lips[:, self._early_frames :])
            self._early_frames = max(self._early_frames - lips.shape[1], 0)
            self._last_lips = lips[:, -1:]
        self._lips = torch.cat(pieces, 1)

    def _separate(self) -> Audio:
        pieces = [self._audio[0, :0]]
        while (frames := self._frames_ready()) > 0:
            samples = frames * SAMPLES_PER_FRAME + self._extra_samples
            estimate = self._model.separate(self._audio[:, :samples], self._lips[:, :frames], self._state.next_chunk())
            self._audio, self._lips, self._extra_samples = self._audio[:, samples:], self._lips[:, frames:], 0
            pieces.append(estimate[0, : self._samples_owed])
            self._samples_owed -= len(pieces[-1])
        return torch.cat(pieces).float().cpu().numpy()

    def _frames_ready(self) -> int:
        heard = (self._audio.shape[1] - self._extra_samples) // SAMPLES_PER_FRAME
        return min(heard, self._lips.shape[1], _FRAMES_AT_ONCE)


def _checked_audio(audio: ArrayLike | None) -> Tensor:
    samples = np.asarray([] if audio is None else audio)
    if samples.ndim != 1 or (samples.size and samples.dtype.kind != "f"):
        raise RealssaError(
            f"audio is {samples.dtype}, {samples.shape}. Give one channel of 16 kHz float samples, full scale 1."
        )
    if not (abs(samples) < _LOUDEST).all():
        raise RealssaError(
            f"audio holds NaN or values past {_LOUDEST:g}. Mend it and push again; the stream is intact."
        )
    return torch.from_numpy(samples.astype(np.float32))[None]


def _checked_mouth(mouth: ArrayLike | None) -> Tensor:
    frames = np.asarray([] if mouth is None else mouth)
    if frames.size and (frames.dtype != np.uint8 or frames.shape[1:] != (MOUTH_PX, MOUTH_PX)):
        raise RealssaError(
            f"mouth is {frames.dtype}, {frames.shape}. Give uint8 frames × {MOUTH_PX} × {MOUTH_PX}, even for one frame."
        )
    return torch.from_numpy(frames.astype(np.uint8).reshape(1, -1, MOUTH_PX, MOUTH_PX))
