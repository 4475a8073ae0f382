"""Running a causal model on sound and video as they arrive."""

import copy

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from realssa.errors import RealssaError
from realssa.models.acceleration import with_kernels
from realssa.models.base import Extractor, name_of, noise_clip, run, takes_features
from realssa.models.layers import Filterbank, State
from realssa.plugins import users_code
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME, Audio

_FRAMES_AT_ONCE = 25
_LOUDEST = 1e6  # far beyond any recording; an overflow would spoil the state for good
_CHECKED_CHUNKS = (1, 1, 1, 1, 1, 3)
"""The frames in each chunk of the clip on which a stream checks itself. That also compiles and loads its kernels."""


class CannotStream(RealssaError):
    """The model can run on whole clips only."""

    def __init__(self, model: nn.Module, reason: str) -> None:
        way_out = "Run it on whole clips, or use a model that streams, such as falcon."
        super().__init__(f"{name_of(model)} cannot stream: {reason.rstrip('.')}. {way_out}")


def why_not_streaming(model: nn.Module) -> str | None:
    """Why `Stream` would refuse `model`, or None if it streams. It finds out by making one."""
    try:
        Stream(model)
    except CannotStream as refusal:
        return str(refusal)
    return None


class Stream:
    """One stream through a causal model. Together, the samples it returns are the model's output for the whole clip.

    Sound and video start at the same moment, and either may run ahead. The stream keeps its own copy of the weights.
    It first tries the model on a short clip, and refuses one whose chunks do not add up to that clip's output.

    >>> from realssa.models import create
    >>> stream = Stream(create("tiny"))
    >>> len(stream.push(np.zeros(3200), np.zeros((5, 96, 96), np.uint8))), len(stream.flush())
    (1920, 1280)
    """

    delay_samples: int
    """No sample is held back longer than this, if each frame is pushed by the end of its 40 ms of sound."""

    def __init__(self, model: nn.Module) -> None:
        plain, self._lookahead = streaming_copy(model)
        self._model = with_kernels(plain, streaming=True)
        self._like = next(plain.parameters())
        self._channels = (plain.microphones,) if plain.microphones > 1 else ()
        waiting = max(plain.lip_encoder.lookahead * SAMPLES_PER_FRAME, self._lookahead)
        self.delay_samples = waiting + SAMPLES_PER_FRAME
        self._start()
        try:
            self._check_against(plain)
        except RealssaError as error:
            raise CannotStream(model, str(error)) from None

    def _start(self) -> None:
        self._lip_state, self._state = State(), State()
        self._audio = self._like.new_zeros(1, *self._channels, 0)
        self._lips = self._last_lips = self._like.new_zeros(1, 0, self._model.lip_encoder.width)
        self._early_frames = self._model.lip_encoder.lookahead
        self._extra_samples = self._lookahead
        self._frames_seen = self._samples_owed = 0

    @torch.inference_mode()
    def push(self, audio: ArrayLike | None = None, mouth: ArrayLike | None = None) -> Audio:
        """Add any number of float samples and of uint8 frames × 96 × 96. Returns the samples that became final.

        For a model that hears several microphones, `audio` is microphones × samples.
        """
        samples, frames = _checked_audio(audio, self._channels), _checked_mouth(mouth)
        self._audio = torch.cat([self._audio, samples.to(self._like)], -1)
        self._samples_owed += samples.shape[-1]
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
            silence = frames * SAMPLES_PER_FRAME + self._extra_samples - self._audio.shape[-1]
            self._audio = nn.functional.pad(self._audio, (0, silence))
        rest = self._separate()
        self._start()
        return rest

    @torch.inference_mode()
    def _check_against(self, plain: Extractor) -> None:
        mixture, mouth = noise_clip(sum(_CHECKED_CHUNKS), plain.microphones)
        whole = run(plain, mixture.to(self._like.device), mouth.to(self._like.device)).estimate[0].float().cpu().numpy()
        sounds = mixture[0].split([frames * SAMPLES_PER_FRAME for frames in _CHECKED_CHUNKS], -1)
        chunked = np.concatenate([*map(self.push, sounds, mouth[0].split(_CHECKED_CHUNKS)), self.flush()])
        if not np.isfinite(whole).all():
            raise RealssaError("its output is not finite for a clip of noise")
        # A GPU convolves float32 with a mantissa of ten bits.
        rounding = max(1e-3 if self._like.is_cpu else 1e-2, 20 * torch.finfo(self._like.dtype).eps)
        if chunked.shape != whole.shape or not np.linalg.norm(chunked - whole) <= rounding * np.linalg.norm(whole):
            raise RealssaError(
                "its output in chunks differs from its output for the whole clip. Whatever looks along time must be "
                "given the state, as the layers of realssa.models.layers are; a plain nn.GRU or nn.Conv1d forgets"
            )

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
        pieces = [self._like.new_zeros(0)]
        while (frames := self._frames_ready()) > 0:
            samples = frames * SAMPLES_PER_FRAME + self._extra_samples
            outputs = run(self._model, self._audio[..., :samples], self._lips[:, :frames], self._state.next_chunk())
            self._audio, self._lips, self._extra_samples = self._audio[..., samples:], self._lips[:, frames:], 0
            pieces.append(outputs.estimate[0, : self._samples_owed])
            self._samples_owed -= len(pieces[-1])
        return torch.cat(pieces).float().cpu().numpy()

    def _frames_ready(self) -> int:
        heard = (self._audio.shape[-1] - self._extra_samples) // SAMPLES_PER_FRAME
        return min(heard, self._lips.shape[1], _FRAMES_AT_ONCE)


def streaming_copy(model: nn.Module) -> tuple[Extractor, int]:
    """A frozen copy of `model`, and how many samples its first chunk needs beyond whole frames."""
    filterbanks = [layer for layer in model.modules() if isinstance(layer, Filterbank)]
    if not isinstance(model, Extractor):
        raise CannotStream(model, "it does not take a state, as a realssa.models.Extractor does")
    if not model.causal:
        raise CannotStream(model, "it reads the whole clip")
    if not takes_features(model):
        raise CannotStream(model, "its own forward takes no state. Move that code to separate(mixture, lips, state)")
    if blockers := [layer for layer in model.modules() if not getattr(layer, "streams", True)]:
        raise CannotStream(model, f"its {type(blockers[0]).__name__} cannot run on chunks with a state of fixed size")
    if any(SAMPLES_PER_FRAME % bank.hop for bank in filterbanks):
        raise CannotStream(model, f"its filterbank's hop does not divide a video frame of {SAMPLES_PER_FRAME} samples")
    try:
        with users_code("copying it"):
            frozen = copy.deepcopy(model).eval().requires_grad_(False)
    except RealssaError as error:
        raise CannotStream(model, str(error)) from None
    return frozen, filterbanks[0].lookahead if filterbanks else 0


def _checked_audio(audio: ArrayLike | None, channels: tuple[int, ...]) -> Tensor:
    samples = np.asarray([] if audio is None else audio)
    if samples.size and (samples.ndim == 0 or samples.shape[:-1] != channels or samples.dtype.kind != "f"):
        layout = f"{channels[0]} microphones × samples" if channels else "one channel"
        raise RealssaError(
            f"audio is {samples.dtype}, {samples.shape}. Give {layout} of 16 kHz float samples, full scale 1."
        )
    if not (abs(samples) < _LOUDEST).all():
        raise RealssaError(
            f"audio holds NaN or values past {_LOUDEST:g}. Mend it and push again; the stream is intact."
        )
    return torch.from_numpy(samples.astype(np.float32).reshape(1, *channels, -1))


def _checked_mouth(mouth: ArrayLike | None) -> Tensor:
    frames = np.asarray([] if mouth is None else mouth)
    if frames.size and (frames.dtype != np.uint8 or frames.shape[1:] != (MOUTH_PX, MOUTH_PX)):
        raise RealssaError(
            f"mouth is {frames.dtype}, {frames.shape}. Give uint8 frames × {MOUTH_PX} × {MOUTH_PX}, even for one frame."
        )
    return torch.from_numpy(frames.astype(np.uint8).reshape(1, -1, MOUTH_PX, MOUTH_PX))
