"""Running a model over input of any length: as a stream if it can, else in overlapping windows."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from realssa.media.audio import in_blocks
from realssa.media.mouths import BLANK
from realssa.models import CannotStream, Stream, accelerate
from realssa.units import FRAME_RATE, SAMPLE_RATE, SAMPLES_PER_FRAME, Audio, Mouth

WINDOW_S = 6
OVERLAP_S = 2


class Second(NamedTuple):
    """One second of input. Only the last may be shorter."""

    audio: Audio
    mouth: Mouth


def in_seconds(audio: Iterable[Audio], frames: Iterable[Mouth]) -> Iterator[Second]:
    """Sound and frames in step. If the frames end first, the last is held."""
    blocks, last = in_blocks(frames, FRAME_RATE), BLANK
    for sound in in_blocks(audio, SAMPLE_RATE):
        shown = next(blocks, last)
        last = shown[-1:]
        yield Second(sound, shown.take(range(math.ceil(len(sound) / SAMPLES_PER_FRAME)), axis=0, mode="clip"))


def separate(model: nn.Module, seconds: Iterable[Second]) -> Iterator[Audio]:
    """The model's estimate in pieces, which together are as long as the input."""
    try:
        stream = Stream(model)
    except CannotStream:
        yield from _windowed(model, iter(seconds))
        return
    yield from itertools.starmap(stream.push, seconds)
    yield stream.flush()


def _windowed(model: nn.Module, seconds: Iterator[Second]) -> Iterator[Audio]:
    overlap = OVERLAP_S * SAMPLE_RATE
    fade = np.sin(np.linspace(0, np.pi / 2, overlap, dtype=np.float32)) ** 2
    window = list(itertools.islice(seconds, WINDOW_S))
    estimate_of = functools.partial(
        _estimate, accelerate(model).separate, next(model.parameters(), torch.empty(0)).device
    )
    held, gain = estimate_of(window), 1.0
    while fresh := list(itertools.islice(seconds, WINDOW_S - OVERLAP_S)):
        window = (window + fresh)[-WINDOW_S:]
        estimate = estimate_of(window)[-overlap - sum(len(second.audio) for second in fresh) :]
        gain = _matched_gain(held[-overlap:], estimate[:overlap], gain)
        estimate = gain * estimate
        estimate[:overlap] = fade * estimate[:overlap] + (1 - fade) * held[-overlap:]
        yield held[:-overlap]
        held = estimate
    yield held


def _matched_gain(before: Audio, after: Audio, last_gain: float) -> float:
    """The gain that makes `after` continue `before`, two estimates of the same stretch.

    The gain moves from their ratio of levels towards 1 by as much as they disagree, which hides the step. So errors do
    not add up along a recording, and what is left over while the talker is silent is not made loud.
    """
    old, new = before.astype(np.float64), after.astype(np.float64)
    if not old @ new:
        return last_gain
    agreement = float((old @ new) ** 2 / ((old @ old) * (new @ new)))
    log_ratio, doubt = agreement * np.log((old @ old) / (new @ new)) / 2, np.sqrt(max(1 / agreement - 1, 0))
    sign = np.sign(old @ new if agreement > 0.25 else last_gain)
    return float(sign * np.exp(log_ratio - np.clip(log_ratio, -doubt, doubt)))


@torch.inference_mode()
def _estimate(model: Callable[..., Tensor], device: torch.device, window: list[Second]) -> Audio:
    audio, mouth = (torch.from_numpy(np.concatenate(part))[None].to(device) for part in zip(*window, strict=True))
    return model(audio, mouth)[0].float().cpu().numpy()
