"""What a user asks `generate` for."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from realssa.datasets.card import EngineName, StoredStems
from realssa.errors import RealssaError
from realssa.simulation.protocols import MOST_HOURS, MOST_MIXTURES
from realssa.simulation.scene import MOST_MICS
from realssa.simulation.splits import SplitBy


@dataclasses.dataclass(frozen=True)
class GenerationRequest:
    """One of `hours`, `count`, `protocol` and `manifest` gives the size. None means the default.

    A `protocol` with `hours` or a `count` is a trial: it gives the defaults, and the set does not bear its name.
    """

    out: Path
    hours: float | None = None
    count: int | None = None
    protocol: str | None = None
    manifest: Path | None = None
    scenes: Sequence[str] = ()
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    corpora: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Role → folder, or `demo`. With none, the demo corpus plays every role."""
    seed: int | None = None
    split_by: SplitBy | None = None
    mics: int | None = None
    stems: StoredStems = "train"
    engine: EngineName = "native"
    shard: tuple[int, int] = (1, 1)
    """Do only part I, from 1, of N. The part that ends last completes the set."""

    @property
    def is_trial(self) -> bool:
        """Whether it is a protocol at another size."""
        return self.protocol is not None and (self.hours is not None or self.count is not None)

    def __post_init__(self) -> None:
        sizes = [self.hours, self.count, self.manifest, None if self.is_trial else self.protocol]
        if sum(size is not None for size in sizes) != 1:
            raise RealssaError("Give the size with exactly one of --hours, --count, --protocol and --from.")
        if self.hours is not None and not 0 < self.hours <= MOST_HOURS:
            raise RealssaError(f"--hours must be above 0 and at most {MOST_HOURS:,}; found {self.hours:g}.")
        if self.count is not None and not 0 < self.count <= MOST_MIXTURES:
            raise RealssaError(f"--count must be 1 to {MOST_MIXTURES:,}; found {self.count:,}.")
        if self.mics is not None and not 1 <= self.mics <= MOST_MICS:
            raise RealssaError(f"--mics must be 1 to {MOST_MICS}; found {self.mics}.")
        if not 1 <= self.shard[0] <= self.shard[1]:
            raise RealssaError("--shard {}/{}: I counts from 1 to N.".format(*self.shard))
        changes = set(self.overrides) - ({"responses"} if self.manifest else set())  # that one says where a corpus is
        options = {"--scene": self.scenes or None, "--set": changes or None, "--seed": self.seed}
        options |= {"--split-by or --no-split": self.split_by, "--mics": self.mics}
        given = " and ".join(option for option, value in options.items() if value is not None)
        if given and self.manifest:
            raise RealssaError(f"--from fixes every recipe, so leave out {given}.")
        if given and self.protocol and not self.is_trial:
            raise RealssaError(f"--protocol fixes every recipe, so leave out {given}, or add --count for a trial.")
