"""The paired difference between two rows of a leaderboard."""

from pathlib import Path

import pandas as pd

from realssa.benchmark import statistics
from realssa.benchmark.leaderboard import build_leaderboard
from realssa.errors import RealssaError


def compare(row: str, other: str, *places: str | Path) -> pd.DataFrame:
    """`row` minus `other`, paired by item, from the results in the folders. Rows are named as on the leaderboard.

    There is a line for each test set and metric that both have, with the columns `test_set`, `metric`, `difference`,
    `low`, `high` and `items`. The 95 % interval is the leaderboard's: over target speakers, and over seeds where a row
    has several. It is not widened for the number of comparisons. WER is a share, not in per cent.

    >>> import subprocess, sys
    >>> import realssa
    >>> command = "bench --model mixture --data realssa-data --metrics si_snri --out results"
    >>> _ = subprocess.run([sys.executable, "-m", "realssa", *command.split()], check=True, capture_output=True)
    >>> gaps = realssa.compare("ideal-ratio-mask", "mixture", "results").set_index("metric")
    >>> bool(gaps.difference["si_snri"] > 3)
    True
    """
    if not places:
        raise RealssaError("compare needs a folder of results, as in compare('falcon', 'tiny', 'realssa-runs').")
    groups, lines = build_leaderboard(Path(place).expanduser() for place in places).groups, []
    for group in groups:
        scores = {each.name: each.scores for each in group.rows}
        for metric in (name for name in scores.get(row, ()) if name in scores.get(other, ())):
            gap = statistics.gap(scores[row][metric], scores[other][metric], group.units)
            lines.append([group.name, metric, gap.value, gap.low, gap.high, gap.count])
    if not lines:
        names = ", ".join(map(repr, dict.fromkeys(each.name for group in groups for each in group.rows)))
        raise RealssaError(f"No ranking has both {row!r} and {other!r}. Choose two rows of one test set from {names}.")
    return pd.DataFrame(lines, columns=["test_set", "metric", "difference", "low", "high", "items"])
