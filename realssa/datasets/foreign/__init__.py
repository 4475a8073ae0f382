"""Others' data sets, read where they lie: RealSSA-Sim, RealSSA-Real, folders of videos, 2Mix and ClearerVoice."""

from realssa.datasets.foreign.recognition import open_foreign

__all__ = ["open_foreign"]
