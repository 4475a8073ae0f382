"""What a data set holds, and what one of its items holds, as small tables of text."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from realssa.units import SAMPLE_RATE

if TYPE_CHECKING:
    from realssa.datasets import Dataset

Grid = tuple[list[str], list[list[str]]]
"""Headings and rows."""

_QUANTITIES = {
    "length_s": "Length (s)",
    "rt60_s": "RT60 (s)",
    "rt60_measured_s": "Measured RT60 (s)",
    "drr_db": "Direct to reverberant (dB)",
    "n_near": "Near talkers",
    "near_sir_db": "SIR per near talker (dB)",
    "n_far": "Far talkers",
    "noise_sir_db": "SIR of the noise (dB)",
    "n_events": "Events",
}


def remarks(dataset: "Dataset") -> list[str]:
    lines = [f"Fingerprint {dataset.fingerprint}." + (f" Protocol {dataset.protocol}." if dataset.protocol else "")]
    if dataset.demo:
        lines.append("Demo data: some or all of the sources are synthetic.")
    if not dataset.has_reference:
        lines.append("Real recordings, without clean targets.")
    return lines


def sizes(table: pd.DataFrame) -> list[Grid]:
    """Items, hours and target speakers, by split and by scene."""

    def line(name: object, part: pd.DataFrame) -> list[str]:
        hours = part["samples"].sum() / SAMPLE_RATE / 3600
        return [str(name), f"{len(part):,}", f"{hours:,.2f}", f"{part['target_speaker'].nunique():,}"]

    return [
        (
            [column.capitalize(), "Items", "Hours", "Target speakers"],
            [*(line(*group) for group in table.groupby(column, sort=False)), line("all", table)],
        )
        for column in ("split", "scene")
    ]


def quantities(table: pd.DataFrame) -> dict[str, pd.Series]:
    """The finite values of each measured condition, indexed by scene. A list gives one value per element."""
    by_scene = table.assign(length_s=table["samples"] / SAMPLE_RATE).set_index("scene")
    values = {
        label: pd.to_numeric(by_scene[column].explode()).astype(float)
        for column, label in _QUANTITIES.items()
        if column in by_scene
    }
    return {label: finite for label, each in values.items() if len(finite := each[np.isfinite(each)])}


def spread(table: pd.DataFrame) -> Grid:
    shares = {"Least": 0, "5 %": 0.05, "Median": 0.5, "95 %": 0.95, "Most": 1}
    rows = [
        [label, *(f"{value:z.2f}" for value in values.quantile(list(shares.values())))]
        for label, values in quantities(table).items()
    ]
    return ["Condition", *shares], rows


def facts(table: pd.DataFrame, index: int) -> dict[str, str]:
    """One item's split, scene, speaker and conditions."""
    line = table.iloc[[index]]
    names = {"Split": "split", "Scene": "scene", "Target speaker": "target_speaker"}
    measured = {label: ", ".join(f"{round(value, 2):zg}" for value in each) for label, each in quantities(line).items()}
    return {label: str(line[column].iloc[0]) for label, column in names.items()} | measured
