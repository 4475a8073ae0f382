"""Tables, pictures and pages: the leaderboard in every form, and views of a data set."""

from realssa.report.publishing import publish

__all__ = ["publish"]
