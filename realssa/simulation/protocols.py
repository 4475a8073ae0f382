"""A protocol fixes scenes, settings, size, seed and metrics, so that two labs with the same corpora get one set."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from realssa.errors import RealssaError
from realssa.simulation.clip_lists import ListedSplit
from realssa.simulation.scene import MOST_MICS
from realssa.simulation.splits import Split, SplitBy
from realssa.storage.folders import bundled
from realssa.storage.settings import Strict, read_toml, validated

MOST_HOURS, MOST_MIXTURES = 10_000, 10_000_000


class Protocol(Strict):
    """A file in `eval/protocols`."""

    description: str
    scenes: tuple[str, ...]
    settings: dict[str, Any] = Field(default_factory=dict)
    """As `--set` takes them."""
    count: Annotated[int, Field(ge=1, le=MOST_MIXTURES)] | None = None
    splits: dict[Split, ListedSplit] = Field(default_factory=dict)
    """Each split's mixtures and target clips, in place of `count` and `split_by`."""
    seed: Annotated[int, Field(ge=0)]
    split_by: SplitBy = "speaker"
    mics: Annotated[int, Field(ge=1, le=MOST_MICS)] | None = None
    metrics: tuple[str, ...]
    layouts: dict[str, str] = Field(default_factory=dict)
    """Role → the corpus that must play it. `demo` is taken whichever folder is named."""
    download: str | None = None
    """The command that gets the target corpus, for whoever lacks it."""

    @property
    def mixtures(self) -> int:
        """In all splits together."""
        return self.count or sum(split.mixtures for split in self.splits.values())

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.splits and (given := {"count", "split_by"} & self.model_fields_set):
            raise ValueError(f"the tables [splits.NAME] give each split its size and clips, so leave out {min(given)}")
        if not 1 <= self.mixtures <= MOST_MIXTURES:
            raise ValueError(f"give a count, or tables [splits.NAME] with up to {MOST_MIXTURES:,} mixtures in all")
        return self


def builtin_protocols() -> dict[str, Path]:
    """Name → file."""
    return {path.stem: path for path in sorted((bundled("eval") / "protocols").glob("*.toml"))}


def read_protocol(choice: str) -> tuple[str, Protocol]:
    """A protocol by name or from a TOML file, with its name."""
    builtin = builtin_protocols()
    path = builtin.get(choice.strip().lower(), Path(choice).expanduser())
    if not path.is_file():
        raise RealssaError(f"There is no protocol {choice!r}. Give a TOML file, or one of {', '.join(builtin)}.")
    protocol, namesake = validated(Protocol, read_toml(path), str(path)), builtin.get(path.stem.lower(), path)
    if namesake != path and read_protocol(namesake.stem)[1] != protocol:
        raise RealssaError(f"{path} differs from the built-in protocol {namesake.stem}. Give the file another name.")
    return path.stem, protocol
