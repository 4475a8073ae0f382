"""Choosing how a run steps. A speed-up is used only once it has given the plain path's loss and gradient."""

import gc
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from realssa.errors import is_out_of_memory
from realssa.models.layers import recompute
from realssa.terminal import counted, spoken
from realssa.training import memory
from realssa.training.objective import Batch, Objective
from realssa.training.optimising import Optimisation
from realssa.training.recipe import TrainingRecipe
from realssa.training.state import Progress
from realssa.training.step import LOW_PRECISIONS, Step, unchanged
from realssa.training.team import Team, seed_everything

_NAMES = {"kernels": "the GPU kernels", "compiled": "compilation", "graphs": "CUDA graphs"}
_COMPILING_S, _COMPILING_S_A_TENSOR = 30.0, 0.1
_SAVED_BY_COMPILING = 1 / 3
"""A rough guess at what compiling costs, from the size of the model's graph, and at the share of a step it saves."""

Rehearsal = tuple[Tensor, Tensor]
"""A loss and a gradient."""


class Difference(NamedTuple):
    """Between two passes: of the loss, relative where it is above 1, and of the gradient, relative to its norm."""

    loss: float
    gradient: float


_FLOAT32_TOLERANCE = Difference(0.005, 0.03)
_LOW_PRECISION_TOLERANCE = Difference(0.05, 0.25)


def wanted_speedups(recipe: TrainingRecipe, device: torch.device) -> list[str]:
    """In the order of trying. A CPU takes only what was asked for by name."""
    on_gpu = device.type == "cuda"
    speedup = recipe.speedup if on_gpu or recipe.speedup != "auto" else "none"
    precision = recipe.precision
    if precision == "auto":
        precision = "bf16" if on_gpu and torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    wanted = {
        "kernels": on_gpu and speedup != "none",
        precision: precision != "fp32",
        "compiled": speedup in ("auto", "compiled"),
        "graphs": on_gpu and speedup != "none",
    }
    return [name for name in wanted if wanted[name]]


@dataclass
class Tuning:
    """Fits the step to the device, on the run's first `batch`, and writes what it chose into `progress`."""

    objective: Objective
    optimisation: Optimisation
    team: Team
    progress: Progress
    batch: Batch
    batch_size: int
    processes_here: int
    say: Callable[[str], None]
    _crops_per_pass: int = 1

    def best_step(self, left_s: Callable[[float], float]) -> Step:
        """`left_s` gives the length of the rest of the run from that of a step."""
        recipe, device, progress = self.optimisation.recipe, self.team.device, self.progress
        wanted = wanted_speedups(recipe, device)
        if progress.precision == "fp32":  # a run that resumes keeps its precision
            wanted = [name for name in wanted if name not in LOW_PRECISIONS]
        self._fit_memory()
        step = self._checked(wanted, left_s) if wanted or device.type == "cuda" else self._first_step()
        used = [name for name in step.speedups if name in wanted]
        progress.crops_per_pass = self._crops_per_pass
        progress.precision = next((name for name in used if name in LOW_PRECISIONS), "fp32")
        progress.speedups = list(dict.fromkeys([*progress.speedups, *used]))
        passes = f"passes of {counted(self._crops_per_pass, 'crop')}" + (", recomputed" if progress.recomputed else "")
        if progress.recomputed or self._crops_per_pass < self._share:
            self.say(f"To fit in memory, the batch of {self.batch_size} is accumulated over {passes}.")
        if used:
            self.say(f"Using {', '.join(_NAMES.get(name, name) for name in used)}.")
        return step

    @property
    def _share(self) -> int:
        return -(-self.batch_size // self.team.size)

    def _first_step(self) -> Step:
        """The plain step. On a CPU it has the kernels, which the tests cover there, but which cannot be compiled."""
        step = Step(self.objective, self.optimisation, self.team, self.batch_size, self._crops_per_pass)
        has_kernels = self.team.device.type == "cpu" and self.optimisation.recipe.speedup == "auto"
        return step.using("kernels") if has_kernels else step

    def _fit_memory(self) -> None:
        """Accumulate over as few passes as fit. Recompute only if one crop, or the pass asked for, does not."""
        asked, progress = self.optimisation.recipe.crops_per_pass, self.progress
        fitting = memory.crops_that_fit(self._first_step().objective, self.batch, self.processes_here)
        fitting = min(self.team.gathered(fitting))
        progress.recomputed = fitting < min(asked or 1, self._share) and recompute(self.objective)
        before_resuming = progress.crops_per_pass if progress.processes == self.team.size else None
        self._crops_per_pass = min(asked or max(fitting, 1), before_resuming or self._share)

    def _plain(self) -> tuple[Step, Rehearsal]:
        """The plain step and its result. Where memory runs out after all, passes are halved, and then recomputed."""
        while True:
            step, shortage = self._first_step(), None
            try:
                result = self._rehearse(step)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                shortage = repr(error)
            if not any(self.team.gathered(shortage)):
                return step, result
            self._release()
            if self._crops_per_pass > 1:
                self._crops_per_pass = -(-self._crops_per_pass // 2)
            elif self.progress.recomputed or not recompute(self.objective):
                raise MemoryError(shortage)
            else:
                self.progress.recomputed = True

    def _checked(self, wanted: list[str], left_s: Callable[[float], float]) -> Step:
        """The step with each of the `wanted` speed-ups that works in every process."""
        step, plain = self._plain()
        seed_everything(1, self.team.device)
        before = _python_state(step.objective)
        leeway = _difference(step.rehearse(self.batch), plain)  # dropout makes two plain passes differ
        replayable = before == _python_state(step.objective)
        for name in wanted:
            if name == "compiled" and self.optimisation.recipe.speedup == "auto" and not self._pays(step, left_s):
                continue
            try:
                if name == "graphs" and not replayable:
                    raise RuntimeError("the model or the loss draws or counts in Python, which a graph cannot repeat")
                candidate = step.using(name)
                difference = _difference(self._rehearse(candidate), plain)
                rounding = [_difference(self._rounded(step, name), plain)] if name in LOW_PRECISIONS else []
                problem = None if name == self.progress.precision else _mismatch(name, difference, leeway, *rounding)
            except Exception as error:  # compilers and drivers fail in many ways
                problem = " ".join([f"{type(error).__name__}:", *str(error).strip().splitlines()[:2]])
            if problem := next(filter(None, self.team.gathered(problem)), None):
                self.say(f"Going on without {_NAMES.get(name, name)}: {problem.rstrip('.')}.")
                candidate = step
                self._release()
            else:
                step, leeway = candidate, Difference(*map(max, leeway, difference))
        return step

    def _rounded(self, step: Step, precision: str) -> Rehearsal:
        """In float32 with rounded weights. At an SI-SNR of −40 dB, as some models start, that alone moves much."""
        with unchanged(self.objective):
            for parameter in self.optimisation.parameters:
                parameter.data.copy_(parameter.data.to(LOW_PRECISIONS[precision]))
            return self._rehearse(step)

    def _pays(self, step: Step, left_s: Callable[[float], float]) -> bool:
        start = time.monotonic()
        self._rehearse(step)[0].item()
        run_s = left_s(time.monotonic() - start)
        compiling_s = _COMPILING_S + _COMPILING_S_A_TENSOR * len(memory.kept_bytes(step.objective, self.batch))
        pays = self.team.from_leader(lambda: run_s * _SAVED_BY_COMPILING > compiling_s)
        if pays:
            self.say(f"Compiling the step, which may take {spoken(compiling_s)}.")
        else:
            self.say(f"Compiling would not pay in a run of {spoken(run_s)}. `--set speedup=compiled` does it anyway.")
        return pays

    def _rehearse(self, step: Step) -> Rehearsal:
        seed_everything(0, self.team.device)
        return step.rehearse(self.batch)

    def _release(self) -> None:
        self.objective.zero_grad()
        gc.collect()
        torch.cuda.empty_cache()


def _difference(result: Rehearsal, plain: Rehearsal) -> Difference:
    loss = (result[0] - plain[0]).abs() / plain[0].abs().clamp(min=1)
    return Difference(loss.item(), ((result[1] - plain[1]).norm() / plain[1].norm().clamp(min=1e-12)).item())


def _mismatch(name: str, difference: Difference, *leeways: Difference) -> str | None:
    """`leeways` are how far dropout, rounding or a speed-up that has passed move the result. NaN never passes."""
    tolerance = _LOW_PRECISION_TOLERANCE if name in LOW_PRECISIONS else _FLOAT32_TOLERANCE
    for what, found, allowed, *usual in zip(Difference._fields, difference, tolerance, *leeways, strict=True):
        if not found <= allowed + 2 * max(usual):
            return f"on the first batch its {what} differs from the plain path's by {found:.1%}"
    return None


def _python_state(module: nn.Module) -> list[Any]:
    """What a pass could change on the host, where a replay would not."""
    numbers = [value for part in module.modules() for value in vars(part).values() if isinstance(value, int | float)]
    _, words, position, *_ = np.random.get_state()  # noqa: NPY002
    return [random.getstate(), np.asarray(words).tobytes(), position, numbers, [id(each) for each in module.buffers()]]
