"""All measurements of one model, in an order that lets them share passes."""

from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import nn

from realssa.benchmark.profiler.lookahead import CUT_FRAMES, PROBE_FRAMES, audio_lookahead, unsettle, video_lookahead
from realssa.benchmark.profiler.macs import count_macs
from realssa.benchmark.profiler.memory import peak_bytes, tensor_bytes
from realssa.benchmark.profiler.record import CAUSAL_LIMIT_MS, Profile
from realssa.benchmark.profiler.streaming import streaming_columns
from realssa.benchmark.profiler.subject import Clip, Subject, borrowed
from realssa.benchmark.profiler.timing import Stopwatch, hardware
from realssa.errors import RealssaError
from realssa.training.devices import choose_devices
from realssa.units import FRAME_RATE, SAMPLE_RATE, SAMPLES_PER_FRAME

SHORTEST_S, LONGEST_S = 0.2, 60.0
LONGEST_TRAINING_S = 4.0
"""No training step is timed on a longer clip: it could need more memory than the machine has."""
_WARM_UP_FRAMES = 10


class _Effort(NamedTuple):
    cuts: tuple[int, ...]
    timing_s: float
    streaming_s: float


_QUICK, _FULL = _Effort(CUT_FRAMES[:1], 0.05, 0.4), _Effort(CUT_FRAMES, 0.5, 2.5)


def check_duration(seconds: float) -> None:
    if not SHORTEST_S <= seconds <= LONGEST_S:
        raise RealssaError(f"--seconds is {seconds:g}. Choose from {SHORTEST_S:g} to {LONGEST_S:g}.")


def profile(model: nn.Module, seconds: float = 2.0, device: str = "cpu", quick: bool = False) -> Profile:
    """Measure `model` on one clip, rounded to whole video frames. The model is left as it was.

    `quick` takes fewer timings and one look-ahead probe per input, and leaves out memory and the training step.
    """
    check_duration(seconds)
    frames, effort = round(seconds * FRAME_RATE), _QUICK if quick else _FULL
    with borrowed(model, choose_devices(device).first) as subject, torch.no_grad():
        unsettle(model)
        clip = subject.clip(frames)
        columns = _lookahead(subject, clip if frames == PROBE_FRAMES else subject.clip(PROBE_FRAMES), effort.cuts)
        columns |= _latency(subject, clip, effort.timing_s) | _size(subject, clip)
        columns |= streaming_columns(model, effort.streaming_s)
        if not quick:
            columns |= _memory(subject, clip)
            columns["training_step_ms"] = _training_step_ms(subject, clip) if seconds <= LONGEST_TRAINING_S else None
    return Profile(
        seconds=frames / FRAME_RATE,
        device=subject.device.type,
        hardware=hardware(subject.device),
        threads=torch.get_num_threads(),
        lip_encoder=getattr(subject.lip_encoder, "name", None),
        **columns,
    )


def _lookahead(subject: Subject, clip: Clip, cuts: tuple[int, ...]) -> dict[str, Any]:
    output = subject.estimate(clip.mixture, clip.lips)
    reaches = (
        audio_lookahead(lambda mixture: subject.estimate(mixture, clip.lips), clip.mixture, output, cuts),
        video_lookahead(lambda mouth: subject.estimate(clip.mixture, subject.lips(mouth)), clip.mouth, output, cuts),
    )
    audio, video = (None if samples is None else 1000 * samples / SAMPLE_RATE for samples in reaches)
    causal = audio is not None and video is not None and max(audio, video) <= CAUSAL_LIMIT_MS
    return {"causal": causal, "audio_lookahead_ms": audio, "video_lookahead_ms": video}


def _latency(subject: Subject, clip: Clip, budget_s: float) -> dict[str, Any]:
    stopwatch = subject.stopwatches[clip.mixture.shape[1]]
    separator = stopwatch.median_ms(lambda: subject.fast(clip.mixture, clip.lips), budget_s)
    lips = 0.0
    if subject.lip_encoder is not None:
        lips = Stopwatch(subject.device).median_ms(lambda: subject.lips(clip.mouth), budget_s / 2)
    return {"latency_ms": separator, "latency_with_lips_ms": separator + lips}


def _size(subject: Subject, clip: Clip) -> dict[str, Any]:
    own, lips = (sum(map(torch.numel, part)) for part in subject.split(subject.model.parameters()))
    macs = count_macs(lambda: subject.separate(clip.mixture, clip.lips))
    with_lips = macs + count_macs(lambda: subject.lips(clip.mouth))
    return {"parameters": own, "parameters_with_lips": own + lips, "macs": macs, "macs_with_lips": with_lips}


def _memory(subject: Subject, clip: Clip) -> dict[str, Any]:
    """The weights, and the most that a pass holds at once beside its inputs."""
    own, lips = map(tensor_bytes, subject.split(chain(subject.model.parameters(), subject.model.buffers())))
    peak = whole_peak = peak_bytes(lambda: subject.separate(clip.mixture, clip.lips), subject.device)
    if subject.lip_encoder is not None:
        whole_peak = max(peak + clip.lips.nbytes, peak_bytes(lambda: subject.lips(clip.mouth), subject.device))
    return {"memory_mb": (own + peak) / 1e6, "memory_with_lips_mb": (own + lips + whole_peak) / 1e6}


def _training_step_ms(subject: Subject, clip: Clip) -> float | None:
    """Forward, backward and Adam for one clip, from ready lip features."""
    trained = [parameter for parameter in subject.model.parameters() if parameter.requires_grad]
    if not trained:
        return None
    optimizer = torch.optim.Adam(trained, lr=1e-6, foreach=True)

    def step(frames: int | None = None) -> None:
        samples = frames and frames * SAMPLES_PER_FRAME
        optimizer.zero_grad()
        with torch.enable_grad():
            loss = subject.separate(clip.mixture[:, :samples], clip.lips[:, :frames]).square().mean()
            if loss.requires_grad:
                loss.backward()
        optimizer.step()

    subject.model.train()
    stopwatch = Stopwatch(subject.device)
    if subject.lip_encoder is not None and subject.device.type == "cpu":  # a short clip warms a CPU up just as well
        stopwatch.time(lambda: step(_WARM_UP_FRAMES))
    return stopwatch.median_ms(step, _FULL.timing_s)
