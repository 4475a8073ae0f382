"""The same test items with one thing changed."""

import functools
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from realssa.benchmark import lips
from realssa.benchmark.record import Record
from realssa.datasets import Dataset
from realssa.errors import RealssaError
from realssa.media.degradation import VideoFaults
from realssa.simulation.variations import LIMITS

_MOST_VALUES = 32


class _Axis(NamedTuple):
    condition: str
    usual: tuple[float, ...]
    step: int | None = None


_AXES = {
    "sir": _Axis("sir_db", (-10, -5, 0, 5, 10, 15)),
    "rt60": _Axis("rt60_s", (0.2, 0.4, 0.8, 1.2, 1.6)),
    "talkers": _Axis("n_near", (0, 1, 2, 3, 4), step=1),
    "overlap": _Axis("overlap", (0, 0.25, 0.5, 0.75, 1)),
    "absent": _Axis("target_absent", (0, 0.25, 0.5, 0.75, 1)),
    "speed": _Axis("target_speed_m_per_s", (0, 0.5, 1, 1.5)),
    "near_speed": _Axis("near_speed_m_per_s", (0, 0.5, 1, 1.5)),
    "occlusion": _Axis("occlusion", (0, 0.25, 0.5, 0.75, 1)),
    "resolution": _Axis("resolution_px", (6, 12, 24, 48, 96), step=1),
    "dropped": _Axis("dropped", (0, 0.25, 0.5, 0.75, 0.9)),
    "offset": _Axis("offset_ms", (-400, -200, -80, 0, 80, 200, 400), step=40),
}


@dataclass(frozen=True)
class Sweep:
    """One condition, and the values at which every test item is scored."""

    condition: str
    values: tuple[float, ...]

    @classmethod
    def parse(cls, text: str) -> "Sweep":
        """`sir` for the usual values, or `sir=-5,0,5`.

        >>> print(Sweep.parse("SIR = 5, -5"))
        sir_db=-5,5
        """
        name, equals, listed = (part.strip() for part in text.lower().partition("="))
        name = re.sub(r"[-.]", "_", name.removeprefix("video.").replace("near.overlap", "overlap"))
        axis = next((axis for key, axis in _AXES.items() if name in (key, axis.condition)), None)
        if axis is None:
            raise RealssaError(f"--sweep {text!r} is unknown. Choose from {', '.join(_AXES)}.")
        if not equals:
            return cls(axis.condition, axis.usual)
        try:
            values = sorted({float(value) for value in re.split(r"[,\s]+", listed.replace("−", "-").strip(", "))})
        except ValueError:
            values = []
        low, high = LIMITS[axis.condition]
        fit = all(low <= value <= high and not (axis.step and value % axis.step) for value in values)
        if not (fit and 2 <= len(values) <= _MOST_VALUES):
            raise RealssaError(
                f"--sweep {text!r}: give 2 to {_MOST_VALUES} plain numbers from {low:g} to {high:g}"
                f"{f' in steps of {axis.step}' if axis.step else ''}, like {name}={','.join(map(str, axis.usual))}."
            )
        return cls(axis.condition, tuple(int(value) if axis.step else value + 0.0 for value in values))

    def __str__(self) -> str:
        return f"{self.condition}={','.join(f'{value:.12g}' for value in self.values)}"

    @property
    def metrics(self) -> tuple[str, ...]:
        """What is measured at each value."""
        return ("si_snri", "suppression") if self.condition == "target_absent" else ("si_snri",)

    def check(self, data: Dataset) -> None:
        """Refuse a sweep that these data cannot give, before anything is trained."""
        if not data.has_reference:
            raise RealssaError(f"--sweep plots SI-SNRi, and {data.name} has no clean targets. Use a generated set.")
        try:
            for value in self.values:
                _ = self.at(value, data)[0][0].mixture
        except RealssaError as error:
            raise RealssaError(f"--sweep {self} does not fit {data.name}. {error}") from None

    def at(self, value: float, data: Dataset) -> tuple[Dataset, lips.Lips]:
        """The items to hear and the lips to show. Bad video needs no recipes, so any set can have it."""
        if self.condition in VideoFaults._fields and data[0].recipe is None:
            fault: dict[str, Any] = {self.condition: value}
            return data, functools.partial(lips.degraded, faults=VideoFaults(**fault))
        return data.varied(self.condition, value), lips.own


def sweeps_of(record: Record) -> list[Sweep]:
    """The sweeps that a result holds. One that was interrupted after its first point is none yet."""
    curves = {condition: each.get("si_snri", ()) for condition, each in record.sweeps.items()}
    return [Sweep(condition, values) for condition, values in curves.items() if len(values) > 1]
