"""What the profiler reports about one model."""

from typing import Literal

from realssa.storage.settings import Strict

CAUSAL_LIMIT_MS = 120.0
"""The longest look-ahead, on audio and on video, with which a model counts as causal: the Falcon paper's."""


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
