"""The record of an export: what it was made from. It is written last, so a folder without one is not whole."""

from pathlib import Path
from typing import Literal

from realssa.storage.settings import Strict

RECORD, WORK = "realssa-export.json", ".exporting"

FormatName = Literal["folders", "look2hear", "lhotse", "webdataset"]


class Export(Strict):
    """All that decides an export's bytes."""

    format_version: int = 1
    format: FormatName
    fingerprint: str
    counts: dict[str, int]
    stems: tuple[str, ...]
    engine: str | None
    demo: bool
    redistributable: bool
    place: str | None
    """The output folder, in the formats whose lists hold absolute paths."""


class FinishedExport(Export):
    """With the number of files written, and their size."""

    files: int
    bytes: int


def is_export(folder: Path) -> bool:
    """Whether `realssa export` has written to `folder`."""
    return (folder / RECORD).is_file() or (folder / WORK).is_dir()
