"""A protocol fixes scenes, settings, size, seed and metrics, so that two labs with the same corpora get one set."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from realssa.errors import RealssaError
from realssa.simulation.scene import MOST_MICS
from realssa.simulation.splits import SplitBy
from realssa.storage.folders import bundled
from realssa.storage.settings import Strict, read_toml, validated

MOST_HOURS, MOST_MIXTURES = 10_000, 10_000_000


class Protocol(Strict):
    """A file in `eval/protocols`."""

    description: str
    scenes: tuple[str, ...]
    settings: dict[str, Any] = Field(default_factory=dict)
    """As `--set` takes them."""
    count: Annotated[int, Field(ge=1, le=MOST_MIXTURES)]
    seed: Annotated[int, Field(ge=0)]
    split_by: SplitBy = "speaker"
    mics: Annotated[int, Field(ge=1, le=MOST_MICS)] | None = None
    metrics: tuple[str, ...]
    layouts: dict[str, str] = Field(default_factory=dict)
    """Role → the corpus that must play it."""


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
