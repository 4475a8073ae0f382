"""`realssa profile`: several models as one table, in which a failure or an interruption loses no other row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from realssa import models
from realssa.benchmark.profiler.measure import Profile, check_duration, profile
from realssa.benchmark.results import as_csv
from realssa.errors import RealssaError, is_out_of_memory
from realssa.storage.atomic import write_atomically
from realssa.terminal import console, counted
from realssa.training.devices import choose_devices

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
type Profiles = Mapping[tuple[str, str], Profile]
"""By model name and device."""


@dataclass(frozen=True)
class ProfileRequest:
    """The options of `realssa profile`. `all` stands for every built-in model; a checkpoint of ours needs no name."""

    names: Sequence[str]
    seconds: float = 2.0
    device: str = "auto"
    checkpoint: str | None = None
    lip_encoder: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    quick: bool = False


def survey(request: ProfileRequest, out: Path | None = None) -> tuple[Profiles, list[str]]:
    """The profiles by name and device, and what failed. `out` is rewritten after each. `auto` is the CPU and a GPU."""
    _check(request, out)
    chosen = str(choose_devices(request.device).first)
    devices = list(dict.fromkeys(["cpu", chosen] if request.device.lower() == "auto" else [chosen]))
    profiles: dict[tuple[str, str], Profile] = {}
    failures = []
    for asked in _names(request):
        try:
            model = _model(asked, request)
            name = asked if asked and (model.blueprint.name, chosen) in profiles else model.blueprint.name
            console.print(f"Profiling {name}.")
            for device in devices:
                profiles[name, device] = profile(model, request.seconds, device, request.quick)
                if out is not None:
                    write_atomically(out, as_csv(_flat(profiles)))
        except RealssaError as error:
            failures.append(str(error) if not asked or asked in str(error) else f"{asked}: {error}")
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            failures.append(f"{asked or request.checkpoint} ran out of memory. Give fewer --seconds, or --quick.")
    return profiles, failures


def _check(request: ProfileRequest, out: Path | None) -> None:
    check_duration(request.seconds)
    if request.checkpoint and (request.overrides or request.lip_encoder):
        raise RealssaError("A checkpoint fixes the model's settings. Leave out --set and --lip-encoder.")
    if request.lip_encoder and {"lip_encoder", "model.lip_encoder"} & set(request.overrides):
        raise RealssaError("--lip-encoder and --set both name a lip encoder. Keep one.")
    if out is None:
        return
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise RealssaError(f"--out {out} must name a .csv file.")
    if out.exists() and out.stat().st_size:
        with out.open("rb") as file:
            if b"model,format_version,seconds," not in file.read(40):
                raise RealssaError(f"--out {out} is not a table of profiles, and would be lost. Choose another file.")


def _names(request: ProfileRequest) -> Sequence[str | None]:
    if not request.names and request.checkpoint:
        return [None]
    if not request.names:
        raise RealssaError("Give --model, or a --checkpoint that realssa wrote. `realssa models` lists the names.")
    return [models.describe(name).reference for name in models.listed(request.names)]


def _model(name: str | None, request: ProfileRequest) -> Any:
    settings = {key.removeprefix("model."): value for key, value in request.overrides.items()}
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(0)
        if request.checkpoint or name is None:
            return models.load(name, request.checkpoint)
        return models.create(name, **{"lip_encoder": request.lip_encoder} | settings)


def _flat(profiles: Profiles) -> pd.DataFrame:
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
    on_gpu = dict.fromkeys(each.speedups for each in profiles.values() if each.device != "cpu")
    return (
        f"One clip of {first.seconds:g} s in float32 on {machines}, with {counted(first.threads, 'CPU thread')}. "
        "Sizes and costs are without / with the lip encoder. "
        "Streams use 40 ms chunks and one thread."
        + (f" A GPU's latency is with: {'; '.join(on_gpu)}." if any(on_gpu) else "")
    )
