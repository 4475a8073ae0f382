"""Limits on a run, in time or in steps, and the annealing that fits a learning rate to them."""

import itertools
import re
from dataclasses import dataclass, replace

from realssa.errors import RealssaError

STEADY_TENTHS = 7
"""A budgeted run holds its rate for this many tenths of its steps, then lowers it linearly to zero."""

_NUMBER = r"\d*\.?\d+"
_COUNT = r"\d{1,3}(?:[,_ ]\d{3})+|\d+"
_STEPS = re.compile(rf"({_COUNT})(?:\s*of\s*({_COUNT}))?\s*steps?")
_SPAN = re.compile(rf"({_NUMBER})\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)(?![a-z])\s*")
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


@dataclass(frozen=True)
class Budget:
    """Either `seconds` of training, or the first `steps` of a schedule that anneals at `planned`. Empty: no limit.

    Both count from the run's start. `earlier` are smaller budgets that the run finishes on its way.
    """

    seconds: float | None = None
    steps: int | None = None
    planned: int | None = None
    earlier: tuple["Budget", ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Budget":
        """`10m`, `1h30m`, `2000 steps`, `1900 of 2000 steps`, `full`, or stages like `500 steps then 2000 steps`.

        >>> str(Budget.parse("500 steps then 1.5 hours"))
        '500steps-then-90m'
        """
        *earlier, last = (cls._stage(stage, text) for stage in re.split(r"[\s-]*then[\s-]*", text.strip().lower()))
        ends = [stage.steps or 0 for stage in earlier] + ([last.steps] if last.steps else [])
        if 0 in ends or any(before >= after for before, after in itertools.pairwise(ends)):
            raise RealssaError(f"--budget {text!r}: give each stage before a `then` in steps, fewer than the next.")
        return replace(last, earlier=tuple(earlier))

    @classmethod
    def _stage(cls, typed: str, text: str) -> "Budget":
        if typed == "full":
            return cls()
        if match := _STEPS.fullmatch(typed):
            steps, planned = (int(re.sub(r"\D", "", count)) for count in (match[1], match[2] or match[1]))
            if 0 < steps <= planned:
                return cls(steps=steps, planned=planned)
        elif not _SPAN.sub("", typed):
            seconds = sum(float(number) * _UNIT_S[unit[0]] for number, unit in _SPAN.findall(typed))
            if seconds > 0:
                return cls(seconds=seconds)
        raise RealssaError(
            f"--budget {text!r} is not a positive time or number of steps. "
            "Write it with a unit and a decimal point, like 90s, 10m, 1.5h or 2000steps, or as `full`."
        )

    @property
    def limited(self) -> bool:
        """Whether the run ends before the recipe's own schedule does."""
        return bool(self.seconds or self.steps)

    @property
    def stages(self) -> tuple["Budget", ...]:
        """The earlier budgets, then this one alone."""
        return (*self.earlier, replace(self, earlier=()))

    def __str__(self) -> str:
        if self.earlier:
            return "-then-".join(map(str, self.stages))
        if self.seconds:
            unit = next((unit for unit in "hm" if self.seconds % _UNIT_S[unit] == 0), "s")
            return f"{self.seconds / _UNIT_S[unit]:.10g}{unit}"
        if self.steps:
            return f"{self.steps}steps" if self.steps == self.planned else f"{self.steps}of{self.planned}steps"
        return "full"


def plan_from(step: int) -> int:
    """The length of the shortest schedule that has not begun to anneal after `step` steps."""
    return -(-step * 10 // STEADY_TENTHS)


def steady_steps(planned: int) -> int:
    """How many of `planned` steps come before the annealing."""
    return planned * STEADY_TENTHS // 10


def annealing(step: int, planned: int | None) -> float:
    """The factor on the learning rate for the step that follows `step` finished ones."""
    if planned is None:
        return 1.0
    return min(1.0, (planned - step) / (planned - steady_steps(planned)))
