"""Quality against cost: where each mark, label and tick of the page's chart goes, in pixels."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import rich.cells
from matplotlib.ticker import LogLocator, MaxNLocator
from numpy.typing import NDArray

from realssa.benchmark.statistics import Mean

_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 12, 16, 46
_CHARACTER_PX, _LINE_PX, _MARK_PX = 7.25, 15, 12  # a label is set in 12 px fixed-width type
_DISTANCES_PX = (8, 16, 28, 44, 64)
_ROUNDS = 2
MOST_LABELS = 40


class CostPoint(NamedTuple):
    """A row's cost, in the axis's unit, and its score."""

    name: str
    label: str
    cost: float
    score: Mean
    causal: bool


class Box(NamedTuple):
    """A rectangle, by its centre and size."""

    x: float
    y: float
    width: float
    height: float

    def nearest(self, x: float, y: float) -> tuple[float, float]:
        """The point of this box that is closest to (x, y)."""
        return (
            min(max(x, self.x - self.width / 2), self.x + self.width / 2),
            min(max(y, self.y - self.height / 2), self.y + self.height / 2),
        )


class Mark(NamedTuple):
    """A point as it is drawn. `ends` are the heights of its interval's ends."""

    point: CostPoint
    x: float
    y: float
    ends: tuple[float, float]
    label: Box | None


@dataclass(frozen=True)
class CostChart:
    """`plot` is the area inside the axes. Along `frontier`, no point is both cheaper and better."""

    x_label: str
    y_label: str
    width: int
    height: int
    plot: Box
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    frontier: list[tuple[float, float]]
    marks: list[Mark]


def cost_chart(points: Sequence[CostPoint], width: int, sign: int, x_label: str, y_label: str) -> CostChart:
    """Lay the points out, with cost on a log scale. `sign` is +1 if a higher score is better.

    The first `MOST_LABELS` points are labelled.
    """
    height = min(260 + 14 * len(points), 900)
    left, right, top, bottom = _LEFT, width - _RIGHT, _TOP, height - _BOTTOM
    plot = Box((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
    costs, scores = [point.cost for point in points], [point.score.value for point in points]
    cheapest, dearest = min(costs) / 1.8, max(costs) * 1.8 * (max(costs) / min(costs)) ** 0.05
    half_widths = np.nan_to_num([(point.score.high - point.score.low) / 2 for point in points])
    margin = max(0.08 * (max(scores) - min(scores)), float(np.median(half_widths))) or 1.0  # noise must look small
    lowest, highest = min(scores) - margin, max(scores) + margin

    def x_of(cost: float) -> float:
        return float(np.interp(math.log(cost), np.log([cheapest, dearest]), [left, right]))

    def y_of(score: float) -> float:
        return float(np.interp(score, [lowest, highest], [bottom, top]))

    spots = [Box(x_of(point.cost), y_of(point.score.value), _MARK_PX, _MARK_PX) for point in points]
    labels = _placed([point.label for point in points[:MOST_LABELS]], spots, plot)
    marks = []
    for point, spot, label in itertools.zip_longest(points, spots, labels):
        known = not math.isnan(point.score.low)
        ends = (y_of(point.score.low), y_of(point.score.high)) if known else (spot.y, spot.y)
        marks.append(Mark(point, spot.x, spot.y, ends, label))

    by_cost = sorted(spots)
    levels = list(itertools.accumulate((spot.y for spot in by_cost), min if sign > 0 else max))
    edges = [*(spot.x for spot in by_cost), right]
    frontier = [(x, level) for level, step in zip(levels, itertools.pairwise(edges), strict=True) for x in step]
    decade_px = plot.width / math.log10(dearest / cheapest)
    x_ticks = LogLocator(subs=(1, 2, 5) if decade_px > 120 else (1,), numticks=30).tick_values(cheapest, dearest)
    y_ticks = MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(lowest, highest)
    return CostChart(
        x_label,
        y_label,
        width,
        height,
        plot,
        {f"{tick:g}": x_of(tick) for tick in x_ticks if cheapest <= tick <= dearest},
        {f"{round(tick, 9):zg}": y_of(tick) for tick in y_ticks if lowest <= tick <= highest},
        frontier,
        marks,
    )


def _placed(texts: Sequence[str], spots: Sequence[Box], plot: Box) -> list[Box]:
    """A place for each text: near its spot, inside the plot, and clear of spots, labels and their lines.

    Each label in turn takes its best place among the others', for a few rounds.
    """
    chosen: dict[int, NDArray[np.float64]] = {}
    options = [_options(spot, text) for spot, text in zip(spots, texts, strict=False)]
    for at in list(range(len(texts))) * _ROUNDS:
        other_spots = np.delete(np.array(spots), at, axis=0)
        taken = np.concatenate([other_spots, *(boxes for other, boxes in chosen.items() if other != at)])
        taken = taken[np.abs(taken[:, 1] - spots[at].y) < max(_DISTANCES_PX) + 2 * _LINE_PX]
        labels, lines = options[at][:, 0], options[at][:, 1:]
        outside = labels[:, 2] * labels[:, 3] - _covered(labels, np.array([plot]))
        faults = outside + _covered(labels, taken) + _covered(lines, taken).sum(axis=1)
        chosen[at] = options[at][np.argmin(faults + 0.05 * np.arange(len(faults)))]  # of equals, the nearest
    return [Box(*chosen[at][0].round(1).tolist()) for at in range(len(texts))]


def _options(spot: Box, text: str) -> NDArray[np.float64]:
    """Places × boxes × 4, nearest first. A place's boxes are the label, then dots along the line to it."""
    width = _CHARACTER_PX * rich.cells.cell_len(text) + 4
    places = []
    for distance, degrees in itertools.product(
        _DISTANCES_PX, (0, 180, -40, -140, 40, 140, -90, 90, -65, -115, 65, 115)
    ):
        across, down = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        side = 0 if abs(degrees) == 90 else math.copysign(1, across)
        x = spot.x + distance * across + side * width / 2
        y = spot.y + distance * down + round(down) * _LINE_PX / 2
        dots = [(spot.x + step * across, spot.y + step * down, 3, 3) for step in np.linspace(8, distance, 6)]
        places.append([(x, y, width, _LINE_PX), *dots])
    return np.array(places)


def _covered(boxes: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each of `boxes` (… × 4), the area that it shares with the `others` (N × 4)."""
    centres, halves = boxes[..., None, :2], boxes[..., None, 2:] / 2
    starts = np.maximum(centres - halves, others[:, :2] - others[:, 2:] / 2)
    ends = np.minimum(centres + halves, others[:, :2] + others[:, 2:] / 2)
    sides = np.maximum(ends - starts, 0)
    return (sides[..., 0] * sides[..., 1]).sum(axis=-1)
