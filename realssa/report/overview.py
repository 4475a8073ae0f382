"""What a data set holds, and what one of its items holds, as small tables of text."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from realssa.datasets.card import bundled_note
from realssa.units import MOUTH_PX, SAMPLE_RATE

if TYPE_CHECKING:
    from realssa.datasets import Dataset

type Grid = tuple[list[str], list[list[str]]]
"""Headings and rows."""

_QUANTITIES = {
    "length_s": "Length (s)",
    "rt60_s": "RT60 (s)",
    "rt60_measured_s": "Measured RT60 (s)",
    "drr_db": "Direct to reverberant (dB)",
    "n_near": "Near talkers",
    "near_sir_db": "SIR per near talker (dB)",
    "overlap": "Overlap (share of the target's span)",
    "n_far": "Far talkers",
    "noise_sir_db": "SIR of the noise (dB)",
    "n_events": "Events",
}
_FURTHER = {
    "target_speed_m_per_s": ("Speed of the target (m/s)", 0),
    "near_speed_m_per_s": ("Speed per near talker (m/s)", 0),
    "n_mics": ("Microphones", 1),
    "occlusion": ("Occlusion (share)", 0),
    "resolution_px": ("Resolution (px)", MOUTH_PX),
    "dropped": ("Dropped frames (share)", 0),
    "offset_ms": ("Offset of the video (ms)", 0),
}
"""Conditions that the paper's scenes lack, with the value of each when it is off. Then it is not shown."""


def remarks(dataset: "Dataset") -> list[str]:
    """What to know of a data set before reading its figures."""
    lines = [f"Fingerprint {dataset.fingerprint}." + (f" Protocol {dataset.protocol}." if dataset.protocol else "")]
    if dataset.demo:
        lines.append("Demo data: some or all of the sources are synthetic.")
    elif dataset.bundled:
        lines.append(bundled_note(dataset.bundled))
    if not dataset.has_reference:
        lines.append("Real recordings, without clean targets.")
    table = dataset.table
    if "target_absent" in table and (absent := int(table["target_absent"].sum())):
        lines.append(f"The target is absent from {absent:,} of {len(table):,} items.")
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
    found = {}
    for column, (label, off) in ({key: (label, None) for key, label in _QUANTITIES.items()} | _FURTHER).items():
        if column in by_scene:
            values = pd.to_numeric(by_scene[column].explode()).astype(float)
            values = values[np.isfinite(values)]
            if (values != off).any():
                found[label] = values
    return found


def spread(table: pd.DataFrame) -> Grid:
    """The least, usual and greatest value of each condition."""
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
    about = {label: str(line[column].iloc[0]) for label, column in names.items()}
    if "target_absent" in line and line["target_absent"].iloc[0]:
        about["Target"] = "absent"
    return about | measured
