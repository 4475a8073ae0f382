"""Delay and time per chunk of a live stream."""

import time
from typing import Any

import numpy as np

from realssa import models
from realssa.benchmark.profiler.subject import noise
from realssa.units import FRAME_RATE, SAMPLE_RATE, SAMPLES_PER_FRAME
from realssa.workers import torch_threads

_WARM_UP_CHUNKS = 5
_FEWEST_CHUNKS, _MOST_CHUNKS = 8, 500


def streaming_columns(model: Any, budget_s: float) -> dict[str, float]:
    """Push one video frame and its 40 ms of sound at a time, on one thread. Empty if the model cannot stream."""
    if not isinstance(model, models.Extractor) or models.why_not_streaming(model):
        return {}
    mixture, mouth = (tensor[0].numpy() for tensor in noise(_WARM_UP_CHUNKS + _MOST_CHUNKS))
    seconds: list[float] = []
    with torch_threads(1):
        stream = models.Stream(model)
        for audio, frame in zip(mixture.reshape(-1, SAMPLES_PER_FRAME), mouth, strict=True):
            start = time.perf_counter()
            stream.push(audio, frame[None])
            seconds.append(time.perf_counter() - start)
            if len(timed := seconds[_WARM_UP_CHUNKS:]) >= _FEWEST_CHUNKS and sum(timed) > budget_s:
                break
    return {
        "stream_delay_ms": 1000 * stream.delay_samples / SAMPLE_RATE,
        "real_time_factor": float(np.mean(timed)) * FRAME_RATE,
        "chunk_median_ms": 1000 * float(np.median(timed)),
        "chunk_p99_ms": 1000 * float(np.percentile(timed, 99)),
        "chunks": len(timed),
    }
