"""All measurements of one model, in an order that lets them share passes."""

import copy
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from realssa.benchmark.profiler.costs import Stopwatch, count_macs, peak_bytes
from realssa.benchmark.profiler.lookahead import CUT_FRAMES, PROBE_FRAMES, audio_lookahead, unsettle, video_lookahead
from realssa.errors import RealssaError
from realssa.models import CannotStream, Stream, lip_encoder_of, microphones_of, run, takes_features
from realssa.models.acceleration import accelerate, with_kernels
from realssa.models.base import noise_clip
from realssa.storage.settings import Strict
from realssa.training.devices import choose_devices, hardware
from realssa.units import FRAME_RATE, SAMPLE_RATE, SAMPLES_PER_FRAME
from realssa.workers import torch_threads

CAUSAL_LIMIT_MS = 120.0
"""The longest look-ahead, on audio and on video, with which a model counts as causal: the Falcon paper's."""
SHORTEST_S, LONGEST_S = 0.2, 60.0
LONGEST_TRAINING_S = 4.0
"""No training step is timed on a longer clip: it could need more memory than the machine has."""
_WARM_UP_FRAMES = 10
_WARM_UP_CHUNKS, _FEWEST_CHUNKS, _MOST_CHUNKS = 5, 8, 500


class Profile(Strict):
    """Cost and look-ahead for one clip of `seconds`. A figure that was not measured is None.

    Figures leave the lip encoder out unless they say `with_lips`. For a model that has no separate lip encoder
    the two are equal. A look-ahead of None means that the model reads the whole clip.
    """

    format_version: Literal[1] = 1
    seconds: float
    device: str
    hardware: str
    threads: int
    lip_encoder: str | None

    parameters: int
    parameters_with_lips: int
    macs: int
    macs_with_lips: int
    latency_ms: float
    latency_with_lips_ms: float
    speedups: str = ""
    """What the latency was measured with, such as "kernels bf16 compiled graph". All else is in float32."""
    memory_mb: float | None = None
    memory_with_lips_mb: float | None = None
    training_step_ms: float | None = None

    causal: bool
    audio_lookahead_ms: float | None
    video_lookahead_ms: float | None

    stream_delay_ms: float | None = None
    real_time_factor: float | None = None
    chunk_median_ms: float | None = None
    chunk_p99_ms: float | None = None
    chunks: int | None = None
    """How many chunks were timed. Below 100, the 99th percentile is close to the slowest."""


class _Effort(NamedTuple):
    cuts: tuple[int, ...]
    timing_s: float
    streaming_s: float
    compiles_on_a_gpu: bool


_QUICK, _FULL = _Effort(CUT_FRAMES[:1], 0.05, 0.4, False), _Effort(CUT_FRAMES, 0.5, 2.5, True)


class _Probe(NamedTuple):
    """A batch of one. `video` is the lip features of `mouth`, or `mouth` itself for a model that is called whole."""

    mixture: Tensor
    mouth: Tensor
    video: Tensor


class _Subject(nn.Module):
    """A model under measurement. Calling it runs all but `encoder`, its lip encoder if that can run apart."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.eval()

    @property
    def encoder(self) -> nn.Module | None:
        return lip_encoder_of(self.model) if takes_features(self.model) else None

    def forward(self, mixture: Tensor, video: Tensor) -> Tensor:
        return run(self.model, mixture, video).estimate

    def video(self, mouth: Tensor) -> Tensor:
        return mouth if self.encoder is None else self.encoder(mouth)

    def probe(self, frames: int, device: torch.device) -> _Probe:
        mixture, mouth = (tensor.to(device) for tensor in noise_clip(frames, microphones_of(self.model)))
        return _Probe(mixture, mouth, self.video(mouth))


def check_duration(seconds: float) -> None:
    """Refuse a clip that is too short or too long to profile."""
    if not SHORTEST_S <= seconds <= LONGEST_S:
        raise RealssaError(f"--seconds is {seconds:g}. Choose from {SHORTEST_S:g} to {LONGEST_S:g}.")


def profile(model: nn.Module, seconds: float = 2.0, device: str = "cpu", quick: bool = False) -> Profile:
    """Measure `model` on one clip, rounded to whole video frames. The model is left as it was.

    `quick` takes fewer timings and one look-ahead probe per input, and leaves out memory, the training step, and on a
    GPU bf16 and compiling.

    >>> from realssa.models import create
    >>> found = profile(create("tiny", hidden=8), quick=True)
    >>> found.causal, found.stream_delay_ms
    (True, 120.0)
    """
    check_duration(seconds)
    frames, effort = round(seconds * FRAME_RATE), _QUICK if quick else _FULL
    place = choose_devices(device).first
    with _borrowed(model, place), torch.no_grad():
        unsettle(model)
        plain = _Subject(model)
        fast: Any = with_kernels(plain)
        probe, stopwatch = fast.probe(frames, place), Stopwatch(place)
        columns = _lookahead(
            fast, probe if frames == PROBE_FRAMES else fast.probe(PROBE_FRAMES, place), effort, stopwatch
        )
        if frames != PROBE_FRAMES or place.type != "cpu":  # else those passes were the very ones to time
            stopwatch = Stopwatch(place)
        columns |= _latency(plain, probe, effort, stopwatch) | _size(plain, probe) | _streaming(model, effort)
        if not quick:
            columns |= _memory(fast, probe)
            columns["training_step_ms"] = _training_step_ms(fast, probe) if seconds <= LONGEST_TRAINING_S else None
    return Profile(
        seconds=frames / FRAME_RATE,
        device=place.type,
        hardware=hardware(place),
        threads=torch.get_num_threads(),
        lip_encoder=getattr(lip_encoder_of(model), "name", None),
        **columns,
    )


@contextmanager
def _borrowed(model: nn.Module, device: torch.device) -> Iterator[None]:
    """The model on `device`, free to be changed. Afterwards it and the seeds are as they were."""
    home = next(model.parameters(), torch.empty(0)).device
    weights = copy.deepcopy(model.state_dict())
    modes = [(part, part.training) for part in model.modules()]
    gradients = [(parameter, parameter.grad) for parameter in model.parameters()]
    model.zero_grad()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            model.to(device)
            yield
    finally:
        model.to(home).load_state_dict(weights)
        for part, training in modes:
            part.training = training
        for parameter, gradient in gradients:
            parameter.grad = gradient


def _lookahead(subject: _Subject, probe: _Probe, effort: _Effort, stopwatch: Stopwatch) -> dict[str, Any]:
    def estimate(mixture: Tensor, video: Tensor) -> Tensor:
        torch.manual_seed(0)  # the same random draws every time
        return stopwatch.time(lambda: subject(mixture, video))

    output = estimate(probe.mixture, probe.video)
    reaches = (
        audio_lookahead(lambda mixture: estimate(mixture, probe.video), probe.mixture, output, effort.cuts),
        video_lookahead(lambda mouth: estimate(probe.mixture, subject.video(mouth)), probe.mouth, output, effort.cuts),
    )
    audio, video = (None if samples is None else 1000 * samples / SAMPLE_RATE for samples in reaches)
    causal = audio is not None and video is not None and max(audio, video) <= CAUSAL_LIMIT_MS
    return {"causal": causal, "audio_lookahead_ms": audio, "video_lookahead_ms": video}


def _latency(subject: _Subject, probe: _Probe, effort: _Effort, stopwatch: Stopwatch) -> dict[str, Any]:
    """Compiling, capturing and checking all happen in `warm_up`, before the clock starts."""
    compiled = effort.compiles_on_a_gpu and probe.mixture.is_cuda
    separate = accelerate(subject.model, bf16=compiled, compiled=compiled).separate
    used = separate.warm_up(probe.mixture, probe.video)
    own = total = stopwatch.median_ms(lambda: separate(probe.mixture, probe.video), effort.timing_s)
    if subject.encoder is not None:
        encode = accelerate(subject.encoder, bf16=compiled, compiled=compiled)
        encode.warm_up(probe.mouth)
        total += Stopwatch(stopwatch.device).median_ms(lambda: encode(probe.mouth), effort.timing_s / 2)
    return {"latency_ms": own, "latency_with_lips_ms": total, "speedups": " ".join(used)}


def _size(subject: _Subject, probe: _Probe) -> dict[str, Any]:
    own, lips = (sum(map(torch.numel, part)) for part in _split(subject.model, subject.parameters()))
    macs = count_macs(lambda: subject(probe.mixture, probe.video))
    with_lips = macs + count_macs(lambda: subject.video(probe.mouth))
    return {"parameters": own, "parameters_with_lips": own + lips, "macs": macs, "macs_with_lips": with_lips}


def _memory(subject: _Subject, probe: _Probe) -> dict[str, Any]:
    """The weights, and the most that a pass holds at once beside its inputs."""
    tensors, device = chain(subject.parameters(), subject.buffers()), probe.mixture.device
    own, lips = (sum(tensor.nbytes for tensor in part) for part in _split(subject.model, tensors))
    peak = whole_peak = peak_bytes(lambda: subject(probe.mixture, probe.video), device)
    if subject.encoder is not None:
        whole_peak = max(peak + probe.video.nbytes, peak_bytes(lambda: subject.video(probe.mouth), device))
    return {"memory_mb": (own + peak) / 1e6, "memory_with_lips_mb": (own + lips + whole_peak) / 1e6}


def _split(model: nn.Module, tensors: Iterable[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Those outside the lip encoder, and those in it. Parts marked `training_only` are in neither."""
    spare = _identities(part for part in model.modules() if getattr(part, "training_only", False))
    lips = _identities(filter(None, [lip_encoder_of(model)]))
    used = [tensor for tensor in tensors if id(tensor) not in spare]
    return [each for each in used if id(each) not in lips], [each for each in used if id(each) in lips]


def _identities(parts: Iterable[nn.Module]) -> set[int]:
    return {id(tensor) for part in parts for tensor in (*part.parameters(), *part.buffers())}


def _training_step_ms(subject: _Subject, probe: _Probe) -> float | None:
    """Forward, backward and Adam for one clip, from ready lip features."""
    trained = [parameter for parameter in subject.parameters() if parameter.requires_grad]
    if not trained:
        return None
    optimizer = torch.optim.Adam(trained, lr=1e-6, foreach=True)

    def step(frames: int | None = None) -> None:
        samples = frames and frames * SAMPLES_PER_FRAME
        optimizer.zero_grad()
        with torch.enable_grad():
            loss = subject(probe.mixture[..., :samples], probe.video[:, :frames]).square().mean()
            if loss.requires_grad:
                loss.backward()
        optimizer.step()

    subject.train()
    stopwatch = Stopwatch(probe.mixture.device)
    if subject.encoder is not None and probe.mixture.is_cpu:  # a short clip warms a CPU up just as well
        stopwatch.time(lambda: step(_WARM_UP_FRAMES))
    return stopwatch.median_ms(step, _FULL.timing_s)


def _streaming(model: nn.Module, effort: _Effort) -> dict[str, float]:
    """Push one video frame and its 40 ms of sound at a time, on one thread. Empty if the model cannot stream."""
    mixture, mouth = noise_clip(_WARM_UP_CHUNKS + _MOST_CHUNKS, microphones_of(model))
    seconds: list[float] = []
    with torch_threads(1):
        try:
            stream = Stream(model)
        except CannotStream:
            return {}
        for audio, frame in zip(mixture[0].split(SAMPLES_PER_FRAME, -1), mouth[0].split(1), strict=True):
            start = time.perf_counter()
            stream.push(audio.numpy(), frame.numpy())
            seconds.append(time.perf_counter() - start)
            if len(timed := seconds[_WARM_UP_CHUNKS:]) >= _FEWEST_CHUNKS and sum(timed) > effort.streaming_s:
                break
    return {
        "stream_delay_ms": 1000 * stream.delay_samples / SAMPLE_RATE,
        "real_time_factor": float(np.mean(timed)) * FRAME_RATE,
        "chunk_median_ms": 1000 * float(np.median(timed)),
        "chunk_p99_ms": 1000 * float(np.percentile(timed, 99)),
        "chunks": len(timed),
    }
