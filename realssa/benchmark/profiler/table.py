"""Profiles as a table: every field for CSV, and a formatted choice for the terminal."""

from collections.abc import Mapping

import pandas as pd

from realssa.benchmark.profiler.record import Profile
from realssa.terminal import counted

HEADINGS = [
    "Model",
    "Device",
    "Lip encoder",
    "Causal",
    "Look-ahead (ms)\naudio / video",
    "Parameters\n(M)",
    "MACs\n(G)",
    "Latency\n(ms)",
    "Memory\n(MB)",
    "Training\nstep (ms)",
    "Stream\ndelay (ms)",
    "Real-time\nfactor",
    "Chunk (ms)\nmedian / p99",
]
Profiles = Mapping[tuple[str, str], Profile]
"""By model name and device."""


def flat(profiles: Profiles) -> pd.DataFrame:
    lines = [
        {"model": name} | {key: _rounded(value) for key, value in profile.model_dump().items()}
        for (name, _), profile in profiles.items()
    ]
    return pd.DataFrame(lines, dtype=object)


def _rounded(value: object) -> object:
    return round(value, 3) if isinstance(value, float) else value


def cells(name: str, profile: Profile) -> list[str]:
    """A row under `HEADINGS`."""
    reaches = (profile.audio_lookahead_ms, profile.video_lookahead_ms)
    return [
        name,
        profile.device,
        profile.lip_encoder or "",
        "yes" if profile.causal else "no",
        " / ".join("whole clip" if reach is None else f"{reach:.1f}" for reach in reaches),
        _figures(".2f", profile.parameters / 1e6, profile.parameters_with_lips / 1e6),
        _figures(".2f", profile.macs / 1e9, profile.macs_with_lips / 1e9),
        _figures(".1f", profile.latency_ms, profile.latency_with_lips_ms),
        _figures(".0f", profile.memory_mb, profile.memory_with_lips_mb),
        _figures(".0f", profile.training_step_ms),
        _figures(".0f", profile.stream_delay_ms),
        _figures(".2f", profile.real_time_factor),
        _figures(".1f", profile.chunk_median_ms, profile.chunk_p99_ms),
    ]


def _figures(style: str, *values: float | None) -> str:
    return " / ".join(format(value, style) for value in values if value is not None)


def caption(profiles: Profiles) -> str:
    """The duration and the devices that the figures are for."""
    first = next(iter(profiles.values()))
    machines = ", ".join(dict.fromkeys(f"{each.device} ({each.hardware})" for each in profiles.values()))
    return (
        f"One clip of {first.seconds:g} s in float32 on {machines}, with {counted(first.threads, 'CPU thread')}. "
        "Sizes and costs are without / with the lip encoder. "
        "Streams use 40 ms chunks and one thread."
    )
