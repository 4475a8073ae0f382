"""Wall-clock timing."""

import platform
import statistics
import time
from collections.abc import Callable
from typing import TypeVar

import torch

Result = TypeVar("Result")


class Stopwatch:
    """Collects the durations of calls that all do the same amount of work."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds: list[float] = []

    def time(self, run: Callable[[], Result]) -> Result:
        self._wait()
        start = time.perf_counter()
        result = run()
        self._wait()
        self.seconds.append(time.perf_counter() - start)
        return result

    def median_ms(self, run: Callable[[], object], budget_s: float) -> float:
        """Call `run` until there are two calls and `budget_s` in all. The first, which warms up, is left out."""
        while len(self.seconds) < 2 or sum(self.seconds[1:]) < budget_s:
            self.time(run)
        return 1000 * statistics.median(self.seconds[1:])

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.backends.cpu.get_cpu_capability()}"
