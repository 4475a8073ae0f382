"""Charts, as the bytes of a picture. All share one look, and take users' text as text."""

import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from realssa.benchmark.statistics import Mean
from realssa.report.names import printable, shortened

INK, FAINT = "#1c2330", "#667085"
COLOURS = ("#2757d6", "#e0662b", "#12967a", "#b83f8f", "#7a5af8", "#b58a00", "#0e9bc7", "#c93636", "#5c7a1e")
_MARKERS = "os^D"
_FONT = "DejaVu Sans"  # comes with matplotlib
_STYLE = {
    "font.family": _FONT,
    "text.usetex": False,
    "text.parse_math": False,
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": FAINT,
    "axes.edgecolor": "#cfd5df",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff4",
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "legend.frameon": False,
    "svg.hashsalt": "realssa",
}


@contextmanager
def canvas(width: float, height: float) -> Iterator[Figure]:
    """A figure of this size in inches. Draw it and call `picture` inside the block."""
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width, height), layout="constrained")


def picture(figure: Figure, kind: str) -> bytes:
    """The figure as a file of the `kind` "png" or "svg"."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else None)
    return buffer.getvalue()


def drawable(text: str) -> str:
    """A user's text for a picture. A character that the font lacks is written as its code point.

    >>> drawable("café 好")
    'café [U+597D]'
    """
    known = font_manager.get_font(font_manager.findfont(_FONT)).get_charmap()
    return "".join(each if ord(each) in known else f"[U+{ord(each):04X}]" for each in printable(text))


def curves(lines: Mapping[str, Mapping[float, Mean]], x_label: str, y_label: str, title: str, kind: str) -> bytes:
    """One line for each name, with its intervals as a band."""
    with canvas(8, max(3.4, 0.5 + 0.2 * len(lines))) as figure:
        axes = figure.subplots()
        drawn = []
        looks = itertools.cycle(itertools.product(_MARKERS, COLOURS))
        for (marker, colour), points in zip(looks, lines.values(), strict=False):
            values, lows, highs = np.array([(mean.value, mean.low, mean.high) for mean in points.values()]).T
            drawn += axes.plot(list(points), values, marker=marker, color=colour, markersize=4)
            axes.fill_between(list(points), lows, highs, color=colour, alpha=0.1, lw=0)
        axes.set(xlabel=x_label, ylabel=y_label, title=shortened(drawable(title), 60))
        figure.legend(drawn, [shortened(drawable(name), 44) for name in lines], loc="outside right upper")
        return picture(figure, kind)


def usual_range(values: NDArray[np.float64]) -> tuple[float, float]:
    """The least and greatest value that is no outlier: within 1.5 times the middle 80 % of that middle's ends.

    >>> usual_range(np.array([0.2, 0.4, 0.5, 0.9, 227.0]))
    (0.2, 0.9)
    """
    values = np.unique(values)  # or a condition that is mostly off would make outliers of the rest
    low, high = np.quantile(values, 0.1, method="higher"), np.quantile(values, 0.9, method="lower")
    if high > low:
        reach = 1.5 * (high - low)
        values = values[(low - reach <= values) & (values <= high + reach)]
    return float(values.min()), float(values.max())


def histogram(groups: Sequence[NDArray[np.float64]], label: str) -> bytes:
    """The groups' values, stacked. Outliers are counted under the axis, so that they do not flatten the rest."""
    everything = np.concatenate(groups)
    counts = (everything % 1 == 0).all() and np.ptp(everything) < 40
    low, high = (everything.min(), everything.max()) if counts else usual_range(everything)
    bins = np.arange(low - 0.5, high + 1) if counts else np.histogram_bin_edges([low, high], 24)
    below, above = everything[everything < low], everything[everything > high]
    left_out = [f"{len(below):,} down to {below.min():.3g}"] if len(below) else []
    left_out += [f"{len(above):,} up to {above.max():.3g}"] if len(above) else []
    with canvas(3.7, 2.3) as figure:
        axes = figure.subplots()
        colours = list(itertools.islice(itertools.cycle(COLOURS), len(groups)))
        axes.hist(groups, bins, stacked=True, color=colours, rwidth=0.88)
        axes.set(title=label, xlabel=f"Off the scale: {', '.join(left_out)}" if left_out else "")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=bool(counts), min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        return picture(figure, "svg")
