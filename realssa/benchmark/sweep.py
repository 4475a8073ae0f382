"""The same test items with one thing changed."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from realssa.benchmark import lips
from realssa.datasets import Dataset
from realssa.errors import RealssaError

_MOST_VALUES = 32


class _Axis(NamedTuple):
    column: str
    usual: tuple[float, ...]
    low: float
    high: float
    step: int | None = None


_AXES = {
    "sir": _Axis("sir_db", (-10, -5, 0, 5, 10, 15), -40, 40),
    "rt60": _Axis("rt60_s", (0.2, 0.4, 0.8, 1.2, 1.6), 0.05, 4),
    "talkers": _Axis("n_near", (0, 1, 2, 3, 4), 0, 16, step=1),
    "occlusion": _Axis("occlusion", (0, 0.25, 0.5, 0.75, 1), 0, 1),
    "offset": _Axis("offset_ms", (-400, -200, -80, 0, 80, 200, 400), -4000, 4000, step=40),
}


@dataclass(frozen=True)
class Sweep:
    column: str
    values: tuple[float, ...]

    @classmethod
    def parse(cls, text: str) -> "Sweep":
        """`sir` for the usual values, or `sir=-5,0,5`."""
        name, equals, listed = (part.strip() for part in text.lower().partition("="))
        axis = next((axis for key, axis in _AXES.items() if name in (key, axis.column)), None)
        if axis is None:
            raise RealssaError(f"--sweep {text!r} is unknown. Choose from {', '.join(_AXES)}.")
        if not equals:
            return cls(axis.column, axis.usual)
        try:
            values = sorted({float(value) for value in re.split(r"[,\s]+", listed.replace("−", "-").strip(", "))})
        except ValueError:
            values = []
        fit = all(axis.low <= value <= axis.high and not (axis.step and value % axis.step) for value in values)
        if not (fit and 2 <= len(values) <= _MOST_VALUES):
            raise RealssaError(
                f"--sweep {text!r}: give 2 to {_MOST_VALUES} plain numbers from {axis.low:g} to {axis.high:g}"
                f"{f' in steps of {axis.step}' if axis.step else ''}, like {name}={','.join(map(str, axis.usual))}."
            )
        return cls(axis.column, tuple(int(value) if axis.step else value for value in values))

    def check(self, data: Dataset) -> None:
        """Refuse a sweep that these data cannot give, before anything is trained."""
        if not data.has_reference:
            raise RealssaError(f"--sweep plots SI-SNRi, and {data.name} has no clean targets. Use a generated set.")
        try:
            for _, varied, _ in self.conditions(data):
                _ = varied[0].mixture
        except RealssaError as error:
            values = ",".join(f"{value:g}" for value in self.values)
            raise RealssaError(f"--sweep {self.column}={values} does not fit {data.name}. {error}") from None

    def conditions(self, data: Dataset) -> Iterator[tuple[float, Dataset, lips.Lips]]:
        """For each value, the items to hear and the lips to show."""
        for value in self.values:
            if self.column == "occlusion":
                yield value, data, functools.partial(lips.occluded, share=value)
            elif self.column == "offset_ms":
                yield value, data, functools.partial(lips.delayed, offset_ms=value)
            else:
                what: Any = self.column
                yield value, data.varied(what, value), lips.own
