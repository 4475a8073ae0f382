"""What `--device` names, and whether `torchrun` or Slurm has started a process for each device."""

import os
import platform
import re
from typing import NamedTuple

import torch

from realssa.errors import RealssaError


class Devices(NamedTuple):
    """`kind` is `cpu` or `cuda`. `indices` are this machine's, and on the CPU they count processes."""

    kind: str
    indices: tuple[int, ...]
    machines: int = 1
    launched: str | None = None
    """`torchrun` or `srun`, if this process is one of several that it started."""

    @property
    def size(self) -> int:
        """The number of processes, on all machines."""
        return len(self.indices) * self.machines

    @property
    def first(self) -> torch.device:
        """This machine's first device."""
        return torch.device("cpu" if self.kind == "cpu" else f"cuda:{self.indices[0]}")

    def __str__(self) -> str:
        name = "cpu" if self.kind == "cpu" else torch.cuda.get_device_name(self.first)
        return name if self.size == 1 else f"{self.size} × {name}"


def hardware(device: torch.device) -> str:
    """The GPU's name, or the kind of CPU."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.backends.cpu.get_cpu_capability()}"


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
        raise RealssaError(
            f"--device {device}: PyTorch sees {gpus} GPUs here, and each process must see all that its machine uses. "
            "Ask for fewer, or use --device cpu."
        )
    return Devices("cuda", tuple(indices[:count]))


def training_devices(device: str, count: int | None, batch_size: int) -> Devices:
    """The devices of a run: a launcher's, or `count` of them, or all GPUs that the batch has a crop for."""
    launcher, processes, machines = _launch()
    if processes == 1:
        devices = choose_devices(device, count)
        devices = devices if count else devices._replace(indices=devices.indices[:batch_size])
    elif processes % machines or count not in (None, processes):
        raise RealssaError(
            f"{launcher} started {processes} processes on {machines} machines. "
            "Start as many on each machine, and leave out the setting `devices`."
        )
    else:
        devices = choose_devices(device, processes // machines)._replace(machines=machines, launched=launcher)
    if devices.size > batch_size:
        raise RealssaError(
            f"A batch of {batch_size} cannot be shared among {devices.size} devices. Use fewer, or raise batch_size."
        )
    return devices


def _launch() -> tuple[str | None, int, int]:
    """The launcher, its processes and its machines. A Slurm job's script is one process until it calls `srun`."""
    env = os.environ
    if "TORCHELASTIC_RUN_ID" in env:
        return "torchrun", int(env["WORLD_SIZE"]), int(env["GROUP_WORLD_SIZE"])
    in_script = env.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in env
    if "SLURM_PROCID" in env and not in_script:
        return "srun", int(env.get("SLURM_NTASKS", 1)), int(env.get("SLURM_NNODES", 1))
    return None, 1, 1
