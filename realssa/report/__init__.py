"""Pictures and pages: the leaderboard in every form, sweep curves, and views of a data set."""

from realssa.report.publishing import publish
from realssa.report.sweeps import plot_sweep

__all__ = ["plot_sweep", "publish"]
