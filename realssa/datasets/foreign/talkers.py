"""Mixtures of a few voices and nothing else."""

from functools import cached_property
from pathlib import Path

import numpy as np

from realssa.datasets.foreign.base import ForeignExample
from realssa.units import Audio, Mouth


class TalkersExample(ForeignExample):
    """`_faces` lists the target first. A format reads the stems `mixture`, `target` and `near`."""

    has_near = True

    def read_stem(self, name: str) -> Audio:
        return self._voices(name) if name in ("mixture", "target", "near") else np.zeros(self._samples, np.float32)

    def _voices(self, name: str) -> Audio:
        raise NotImplementedError

    @cached_property
    def near_mouths(self) -> list[Mouth | None]:
        return [self._lips(Path(face)) if face else None for face in self._row["_near_faces"]]
