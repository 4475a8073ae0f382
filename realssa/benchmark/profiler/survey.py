"""Profiling several models by name, so that one failure or an interruption loses none of the others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from realssa import models
from realssa.benchmark.profiler.measure import check_duration, profile
from realssa.benchmark.profiler.record import Profile
from realssa.benchmark.profiler.table import flat
from realssa.benchmark.results import as_csv
from realssa.errors import RealssaError
from realssa.storage.atomic import write_atomically
from realssa.terminal import console
from realssa.training.devices import choose_devices


@dataclass(frozen=True)
class Request:
    """The options of `realssa profile`. The name `all` stands for every model of ours."""

    names: Sequence[str]
    seconds: float = 2.0
    device: str = "auto"
    checkpoint: str | None = None
    lip_encoder: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    quick: bool = False


def survey(request: Request, out: Path | None = None) -> tuple[dict[tuple[str, str], Profile], list[str]]:
    """The profiles by name and device, and what failed. `out` is rewritten after each. `auto` is the CPU and a GPU."""
    names = _names(request)
    check_duration(request.seconds)
    _check_out(out)
    chosen = str(choose_devices(request.device).first)
    devices = list(dict.fromkeys(["cpu", chosen] if request.device.lower() == "auto" else [chosen]))
    profiles, failures = {}, []
    for name in names:
        console.print(f"Profiling {name}.")
        try:
            for device, found in _profiles(name, request, devices):
                profiles[name, device] = found
                if out is not None:
                    write_atomically(out, as_csv(flat(profiles)))
        except (RealssaError, torch.OutOfMemoryError) as error:
            failures.append(str(error) if name in str(error) else f"{name}: {error}")
    return profiles, failures


def _names(request: Request) -> list[str]:
    names = models.listed(request.names)
    for name in names:
        if not models.is_users(name):
            models.entry(name)
    if request.checkpoint and (request.overrides or request.lip_encoder):
        raise RealssaError("A checkpoint fixes the model's settings. Leave out --set and --lip-encoder.")
    return names


def _check_out(out: Path | None) -> None:
    if out is not None and (out.suffix.lower() != ".csv" or out.is_dir()):
        raise RealssaError(f"--out {out} must name a .csv file.")


def _profiles(name: str, request: Request, devices: list[str]) -> Iterator[tuple[str, Profile]]:
    torch.manual_seed(0)
    if request.checkpoint:
        model = models.load(name, request.checkpoint)
    else:
        settings = {key.removeprefix("model."): value for key, value in request.overrides.items()}
        if request.lip_encoder and not models.is_users(name):
            settings["lip_encoder"] = request.lip_encoder
        model = models.create(name, **settings)
    for device in devices:
        yield device, profile(model, request.seconds, device, request.quick)
