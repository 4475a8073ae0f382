"""A picture of one item: its room from above, a spectrogram of each stem, and the target's mouth along time."""

from typing import TYPE_CHECKING, Any

import numpy as np

from realssa.report import charts
from realssa.report.players import COLOUR_MAP, RANGE_DB, spectrograms
from realssa.units import SAMPLE_RATE, Audio

if TYPE_CHECKING:
    from realssa.datasets import Example
    from realssa.simulation.recipe import Recipe

_MOUTHS_SHOWN = 12


def item_picture(example: "Example", signals: dict[str, Audio]) -> bytes:
    """A PNG of an item and its mono `signals`, which include the mixture."""
    seconds = len(signals["mixture"]) / SAMPLE_RATE
    recipe = example.recipe if example.recipe and example.recipe.room_m else None
    with charts.canvas(12 if recipe else 8, max(4, 1.5 + 0.85 * len(signals))) as figure:
        figure.suptitle(charts.drawable(f"{example.id}   {example.text}")[:130], x=0.01, ha="left")
        panel = figure
        if recipe:
            left, panel = figure.subfigures(1, 2, width_ratios=(1, 2))
            _draw_room(left.subplots(), recipe)
        mouths, *rows = panel.subplots(1 + len(signals), sharex=True)
        frames = example.mouth[((np.arange(_MOUTHS_SHOWN) + 0.5) * len(example.mouth) / _MOUTHS_SHOWN).astype(int)]
        mouths.imshow(np.hstack(list(frames)), "gray", vmin=0, vmax=255, extent=(0, seconds, 0, 1), aspect="auto")
        mouths.set(ylabel="mouth", yticks=[])
        for axes, (name, levels) in zip(rows, spectrograms(signals).items(), strict=True):
            axes.imshow(levels, COLOUR_MAP, vmin=-RANGE_DB, vmax=0, extent=(0, seconds, 0, 8), aspect="auto")
            axes.set(ylabel=name, yticks=[0, 4, 8])
        for axes in (mouths, *rows):
            axes.grid(False)
        rows[-1].set_xlabel(f"Time (s). Frequency in kHz; one scale of {RANGE_DB} dB for all.")
        return charts.picture(figure, "png")


def room_picture(recipe: "Recipe") -> bytes:
    """An SVG of the room from above, with an arrow along the path of each talker who moves."""
    with charts.canvas(3.9, 3.1) as figure:
        _draw_room(figure.subplots(), recipe)
        return charts.picture(figure, "svg")


def _draw_room(axes: Any, recipe: "Recipe") -> None:
    length, width, height = recipe.room_m or (0, 0, 0)
    axes.fill([0, length, length, 0], [0, 0, width, width], facecolor="#f5f6f9", edgecolor="#98a2b3")
    kinds = {
        "far": (recipe.far, "o", "#b9c1cf"),
        "event": (recipe.events, "X", charts.COLOURS[2]),
        "near": (recipe.near, "o", charts.COLOURS[1]),
        "target (absent)" if recipe.target.absent else "target": ([recipe.target], "D", charts.COLOURS[0]),
    }
    for label, (tracks, marker, colour) in kinds.items():
        placed = [track for track in tracks if track.position_m]
        if placed:
            x, y, _ = np.transpose([track.position_m for track in placed])
            fill = "white" if placed[0].absent else colour
            axes.plot(x, y, marker, color=colour, markerfacecolor=fill, markersize=5, label=label)
        for track in placed:
            if track.position_m and track.end_m:
                arrow = {"arrowstyle": "->", "color": colour, "shrinkA": 0, "shrinkB": 0}
                axes.annotate("", track.end_m[:2], track.position_m[:2], arrowprops=arrow)
    x, y, _ = np.transpose(recipe.mics_m or ())
    axes.plot(x, y, "^", color=charts.INK, markersize=5, label="mic" if len(x) == 1 else f"{len(x)} mics")
    axes.set(aspect="equal", title=f"{length:.1f} × {width:.1f} × {height:.1f} m, RT60 {recipe.rt60_s:.2f} s")
    axes.grid(False)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=5, columnspacing=0.4, handletextpad=0)
