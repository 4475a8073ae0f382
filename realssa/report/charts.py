"""Charts, as the bytes of a picture. All share one look, and take users' text as text."""

import io
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from realssa.benchmark.statistics import Mean

INK, FAINT = "#1c2330", "#667085"
COLOURS = ("#2757d6", "#e0662b", "#12967a", "#b83f8f", "#7a5af8", "#b58a00", "#0e9bc7", "#c93636", "#5c7a1e")
_MARKERS = "os^D"
_STYLE = {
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
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        yield Figure(figsize=(width, height), layout="constrained")


def picture(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else None)
    return buffer.getvalue()


def curves(lines: Mapping[str, Mapping[float, Mean]], x_label: str, y_label: str, title: str, kind: str) -> bytes:
    """One line per name, with its intervals as a band."""
    with canvas(6.2, 3.4) as figure:
        axes = figure.subplots()
        drawn = []
        for (colour, marker), points in zip(_looks(), lines.values(), strict=False):
            values, lows, highs = np.array([(mean.value, mean.low, mean.high) for mean in points.values()]).T
            drawn += axes.plot(list(points), values, marker=marker, color=colour, markersize=4)
            axes.fill_between(list(points), lows, highs, color=colour, alpha=0.1, lw=0)
        axes.set(xlabel=x_label, ylabel=y_label, title=title)
        figure.legend(drawn, map(_short, lines), loc="outside right upper")
        return picture(figure, kind)


def by_bin(rows: Mapping[str, Mapping[str, Mean]], y_label: str) -> bytes:
    """Each name's mean and interval in each bin, side by side."""
    with canvas(6.2, 2.9) as figure:
        axes = figure.subplots()
        drawn = []
        for at, ((colour, marker), bins) in enumerate(zip(_looks(), rows.values(), strict=False)):
            values, lows, highs = np.array([(mean.value, mean.low, mean.high) for mean in bins.values()]).T
            places = np.arange(len(bins)) + 0.12 * (at - (len(rows) - 1) / 2)
            axes.vlines(places, lows, highs, color=colour, alpha=0.45)
            drawn += axes.plot(places, values, marker, color=colour, markersize=5)
            axes.set(xticks=range(len(bins)), xticklabels=[_short(each) for each in bins], xlim=(-0.5, len(bins) - 0.5))
        axes.set_ylabel(y_label)
        axes.grid(False, axis="x")
        figure.legend(drawn, map(_short, rows), loc="outside upper center", ncols=3, handletextpad=0)
        return picture(figure, "svg")


def against_cost(points: Mapping[str, tuple[float, Mean, bool]], x_label: str, y_label: str) -> bytes:
    """Each name's (cost, quality, causal), and the steps along which nothing is both cheaper and better."""
    with canvas(6.2, 3.6) as figure:
        axes = figure.subplots()
        costs, values = np.array(sorted((cost, mean.value) for cost, mean, _ in points.values())).T
        axes.step(costs, np.maximum.accumulate(values), where="post", color="#b9c1cf", lw=1, ls="--")
        drawn = []
        for (colour, marker), (cost, mean, causal) in zip(_looks(), points.values(), strict=False):
            axes.plot([cost, cost], [mean.low, mean.high], color=colour, alpha=0.45)
            drawn += axes.plot(cost, mean.value, marker, color=colour, markerfacecolor=colour if causal else "white")
        axes.set(xscale="log", xlabel=x_label, ylabel=y_label, xlim=(costs[0] / 2.5, costs[-1] * 2.5))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        figure.legend(drawn, map(_short, points), loc="outside right upper", fontsize=8, labelspacing=0.25)
        return picture(figure, "svg")


def histogram(groups: Mapping[str, Sequence[float]], label: str) -> bytes:
    """The groups' values, stacked."""
    everything = np.concatenate([np.asarray(values, float) for values in groups.values()])
    whole = (everything % 1 == 0).all() and np.ptp(everything) < 40
    bins = np.arange(everything.min() - 0.5, everything.max() + 1) if whole else 24
    with canvas(3.7, 2.3) as figure:
        axes = figure.subplots()
        colours = [colour for (colour, _), _ in zip(_looks(), groups, strict=False)]
        axes.hist(list(groups.values()), bins, stacked=True, color=colours, rwidth=0.88)
        axes.set_title(label)
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=bool(whole), min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        return picture(figure, "svg")


def _looks() -> Iterator[tuple[str, str]]:
    return itertools.cycle((colour, marker) for marker in _MARKERS for colour in COLOURS)


def _short(name: str) -> str:
    printable = "".join(filter(str.isprintable, name))
    return printable if len(printable) <= 28 else f"{printable[:13]}…{printable[-14:]}"
