"""The time that a run is charged for, and how it is shown."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from realssa.terminal import console

_REDRAW_EVERY_S = 0.25


class TrainingClock:
    """Wall and CPU seconds from one `lap` to the next, but for pauses. It keeps the host one step ahead of a GPU."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._last_step = device, None
        self._wall, self._cpu = time.monotonic(), time.process_time()

    def lap(self) -> tuple[float, float]:
        """The wall and the CPU seconds since the last lap."""
        wall, cpu = self._wall, self._cpu
        self._wall, self._cpu = time.monotonic(), time.process_time()
        return self._wall - wall, self._cpu - cpu

    def step_launched(self) -> None:
        """Wait for the step before this one. The GPU still has work, and the time shown is no more than a step off."""
        if self._device.type == "cuda":
            before, self._last_step = self._last_step, torch.cuda.current_stream().record_event()
            if before is not None:
                before.synchronize()

    def wait(self) -> None:
        """Let the device finish all its work."""
        if self._device.type == "cuda":
            torch.cuda.synchronize()

    @contextmanager
    def paused(self, also_s: float = 0.0) -> Iterator[None]:
        """The block is not charged, and nor are `also_s` seconds before it."""
        self.wait()
        wall, cpu = time.monotonic(), time.process_time()
        yield
        self._wall += time.monotonic() - wall + also_s
        self._cpu += time.process_time() - cpu + also_s


class Bar:
    """A progress bar on a terminal. It has no thread of its own, which loader processes could not be forked beside."""

    def __init__(self, name: str, shown: bool) -> None:
        columns = [TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()]
        columns.append(TextColumn("{task.fields[state]}", markup=False))
        self.visible = shown and console.is_terminal
        self.display = Progress(*columns, console=console, auto_refresh=False, transient=True, disable=not self.visible)
        self._task, self._drawn_at = self.display.add_task(name, total=1, state=""), 0.0

    def show(self, done: float, state: str) -> None:
        """`done` is the share of the run that is over."""
        if self.visible and time.monotonic() - self._drawn_at > _REDRAW_EVERY_S:
            self.display.update(self._task, completed=done, state=state, refresh=True)
            self._drawn_at = time.monotonic()
