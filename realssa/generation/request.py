"""What a user asks `generate` for, and the protocols that fix such a request."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from realssa.datasets.card import EngineName, StoredStems
from realssa.errors import RealssaError
from realssa.simulation.splits import SplitBy
from realssa.storage.folders import bundled
from realssa.storage.settings import Strict, read_toml, validated

MOST_HOURS, MOST_MIXTURES = 10_000, 10_000_000


@dataclasses.dataclass(frozen=True)
class Request:
    """Exactly one of `hours`, `count`, `protocol` and `manifest` gives the size. None means the default."""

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

    def __post_init__(self) -> None:
        if sum(size is not None for size in (self.hours, self.count, self.protocol, self.manifest)) != 1:
            raise RealssaError("Give the size with exactly one of --hours, --count, --protocol and --from.")
        if self.hours is not None and not 0 < self.hours <= MOST_HOURS:
            raise RealssaError(f"--hours must be above 0 and at most {MOST_HOURS:,}; found {self.hours:g}.")
        if self.count is not None and not 0 < self.count <= MOST_MIXTURES:
            raise RealssaError(f"--count must be 1 to {MOST_MIXTURES:,}; found {self.count:,}.")
        if self.mics not in (None, 1, 4):
            raise RealssaError(f"--mics must be 1 or 4; found {self.mics}.")
        if not 1 <= self.shard[0] <= self.shard[1]:
            raise RealssaError("--shard {}/{}: I counts from 1 to N.".format(*self.shard))
        changes = set(self.overrides) - ({"responses"} if self.manifest else set())  # that one says where a corpus is
        options = {"--scene": self.scenes or None, "--set": changes or None, "--seed": self.seed}
        options |= {"--split-by or --no-split": self.split_by, "--mics": self.mics}
        given = [option for option, value in options.items() if value is not None]
        if given and (self.protocol or self.manifest):
            fixer = "--protocol" if self.protocol else "--from"
            raise RealssaError(f"{fixer} fixes every recipe, so leave out {' and '.join(given)}.")


class Protocol(Strict):
    """A file in `eval/protocols`."""

    description: str
    scenes: tuple[str, ...]
    settings: dict[str, Any] = {}  # noqa: RUF012  pydantic copies it
    count: int
    seed: int
    split_by: SplitBy = "speaker"
    mics: int = 1
    metrics: tuple[str, ...]
    layouts: dict[str, str] = {}  # noqa: RUF012
    """Role → the corpus that must play it."""


def read_protocol(name: str) -> tuple[str, Protocol]:
    """A protocol by name or from a TOML file, with its name."""
    builtin = {path.stem: path for path in (bundled("eval") / "protocols").glob("*.toml")}
    path = builtin.get(name.strip().lower(), Path(name))
    if not path.is_file():
        raise RealssaError(f"There is no protocol {name!r}. Give a TOML file, or one of {', '.join(sorted(builtin))}.")
    return path.stem, validated(Protocol, read_toml(path), str(path))
