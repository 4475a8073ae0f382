"""A data set as a page: its sizes, the distributions of its conditions, and items to listen to."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from realssa.report import charts, inspection, overview
from realssa.report.item_picture import room_picture
from realssa.report.names import safe_name
from realssa.report.pages import render
from realssa.report.players import player, svg_url
from realssa.storage.atomic import write_atomically
from realssa.units import FRAME_RATE, SAMPLE_RATE

if TYPE_CHECKING:
    from realssa.datasets import Dataset

_LONGEST_S = 10


def write_dataset_page(dataset: "Dataset", indices: Sequence[int], out: Path, restricted_media: bool = False) -> Path:
    """Audio, faces and transcripts that may not be redistributed stay out of the page, unless `restricted_media`."""
    scenes = dataset.table["scene"].unique().tolist()
    quantities = overview.quantities(dataset.table)
    constant = {label: f"{values.iloc[0]:.3g}" for label, values in quantities.items() if values.nunique() == 1}
    histograms = [
        (label, svg_url(charts.histogram([values[values.index == scene].to_numpy() for scene in scenes], label)))
        for label, values in quantities.items()
        if label not in constant
    ]
    page = render(
        "dataset.html",
        name=dataset.name,
        remarks=overview.remarks(dataset),
        tables=overview.sizes(dataset.table),
        legend=zip(scenes, itertools.cycle(charts.COLOURS)),
        histograms=histograms,
        constant=constant,
        examples=[_example(dataset, index, dataset.redistributable or restricted_media) for index in indices],
        restricted=not dataset.redistributable,
        restricted_media=restricted_media,
    )
    path = out / f"{safe_name(dataset.name)}.html"
    write_atomically(path, page)
    return path


def _example(dataset: "Dataset", index: int, with_media: bool) -> dict[str, Any]:
    example, facts = dataset[index], overview.facts(dataset.table, index)
    shown = {
        "tag": facts["Scene"],
        "id": example.id,
        "facts": " · ".join(f"{label}: {value}" for label, value in facts.items() if label != "Scene"),
        "room": svg_url(room_picture(example.recipe)) if example.recipe and example.recipe.room_m else "",
    }
    if not with_media:
        return shown | {"text": "", "player": None}
    signals = inspection.mono(inspection.stems(example, dataset))
    excerpts = {name: signal[: _LONGEST_S * SAMPLE_RATE] for name, signal in signals.items()}
    return shown | {"text": example.text, "player": player(excerpts, example.mouth[: _LONGEST_S * FRAME_RATE])}
