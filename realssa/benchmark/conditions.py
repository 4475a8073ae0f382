"""The conditions of test items by which scores are broken down, and the ranges into which each is cut."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from realssa.units import MOUTH_PX

_JUST_ABOVE_ZERO = 1e-9


@dataclass(frozen=True)
class Condition:
    """`edges` gives each range's label and the value below which it ends. Without it, each value is a range."""

    title: str
    edges: dict[str, float] | None = None

    def bins(self, values: pd.Series) -> dict[str, NDArray[np.bool_]]:
        """Each range that holds items → which items those are. An unknown value is in none.

        >>> CONDITIONS["n_events"].bins(pd.Series([0, 2]))
        {'none': array([ True, False]), 'one or more': array([False,  True])}
        """
        if self.edges:
            edges = [-math.inf, *self.edges.values()]
            values = pd.cut(values.astype(float), edges, right=False, labels=list(self.edges))
        labels = values[values != ""].dropna().drop_duplicates().sort_values()
        return {f"{each:g}" if isinstance(each, float) else str(each): (values == each).to_numpy() for each in labels}


_SPEEDS = {"still": _JUST_ABOVE_ZERO, "under 1 m/s": 1, "1 m/s or more": math.inf}

CONDITIONS = {
    "scene": Condition("scene"),
    "n_near": Condition("near talkers"),
    "rt60_s": Condition("RT60", {"under 0.3 s": 0.3, "0.3 to 0.6 s": 0.6, "0.6 to 1 s": 1, "1 s or more": math.inf}),
    "sir_db": Condition(
        "SIR of the loudest near talker", {"under 0 dB": 0, "0 to 5 dB": 5, "5 to 10 dB": 10, "10 dB or more": math.inf}
    ),
    "n_events": Condition("events", {"none": 1, "one or more": math.inf}),
    "overlap": Condition(
        "overlap", {"none": _JUST_ABOVE_ZERO, "under 50 %": 0.5, "50 % or more": 1 - _JUST_ABOVE_ZERO, "full": math.inf}
    ),
    "target_absent": Condition("presence of the target", {"present": 1, "absent": math.inf}),
    "target_speed_m_per_s": Condition("speed of the target", _SPEEDS),
    "near_speed_m_per_s": Condition("speed of the fastest near talker", _SPEEDS),
    "occlusion": Condition(
        "occlusion", {"none": _JUST_ABOVE_ZERO, "under 25 %": 0.25, "25 to 50 %": 0.5, "50 % or more": math.inf}
    ),
    "resolution_px": Condition(
        "resolution", {"under 24 px": 24, "24 to 47 px": 48, "48 to 95 px": MOUTH_PX, "full": math.inf}
    ),
    "dropped": Condition(
        "dropped frames", {"none": _JUST_ABOVE_ZERO, "under 10 %": 0.1, "10 to 30 %": 0.3, "30 % or more": math.inf}
    ),
    "offset_ms": Condition(
        "offset of the video",
        {
            "under −100 ms": -100,
            "−100 to 0 ms": 0,
            "none": _JUST_ABOVE_ZERO,
            "0 to 100 ms": 100,
            "100 ms or more": math.inf,
        },
    ),
    "n_mics": Condition("microphones"),
}
"""By column of the per-item scores."""
