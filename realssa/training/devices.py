"""What `--device` names."""

import re
from typing import NamedTuple

import torch

from realssa.errors import RealssaError


class Devices(NamedTuple):
    """`kind` is `cpu` or `cuda`. On the CPU, `indices` count processes."""

    kind: str
    indices: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.indices)

    @property
    def first(self) -> torch.device:
        return torch.device("cpu" if self.kind == "cpu" else f"cuda:{self.indices[0]}")

    def __str__(self) -> str:
        name = "cpu" if self.kind == "cpu" else torch.cuda.get_device_name(self.first)
        return name if self.size == 1 else f"{self.size} × {name}"


def choose_devices(device: str = "auto", count: int | None = None) -> Devices:
    """`auto`, `cpu`, `cuda` (all GPUs) or `cuda:0,2`. `count` takes the first few GPUs, or several CPU processes."""
    gpus = torch.cuda.device_count()
    typed = re.sub(r"\s", "", device.lower())
    if typed == "cpu" or (typed == "auto" and not gpus):
        return Devices("cpu", tuple(range(count or 1)))
    match = re.fullmatch(r"auto|(?:cuda|gpu)(?::(\d+(?:,\d+)*))?", typed)
    if not match:
        raise RealssaError(f"--device {device!r} is unknown. Use auto, cpu, cuda, or chosen GPUs like cuda:0,2.")
    indices = sorted({int(index) for index in match[1].split(",")}) if match[1] else list(range(gpus))
    if not indices or indices[-1] >= gpus or (count or 0) > len(indices):
        raise RealssaError(f"--device {device}: PyTorch sees {gpus} GPUs here. Ask for fewer, or use --device cpu.")
    return Devices("cuda", tuple(indices[:count]))
