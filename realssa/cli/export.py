"""`realssa export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from realssa.cli.options import Jobs


class FormatChoice(StrEnum):
    """The values of `--format`."""

    folders = "folders"
    look2hear = "look2hear"
    lhotse = "lhotse"
    webdataset = "webdataset"


def export(
    data: Annotated[Path, typer.Argument(metavar="DIR", help="Any data set that realssa reads.")],
    kind: Annotated[FormatChoice, typer.Option("--format", case_sensitive=False, help="Whose layout to write.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    split: Annotated[str | None, typer.Option(help="train, val, test or unseen. Default: all.")] = None,
    jobs: Jobs = None,
) -> None:
    """Write a data set in a format that other tools read. Run it again to resume."""
    from realssa.datasets.exports import job
    from realssa.workers import workers

    with workers(jobs):
        done = job.export(data, kind.value, out, split)
    counts = ", ".join(f"{name} {count:,}" for name, count in done.counts.items())
    typer.echo(f"{out}: {counts}; {done.files:,} files, {done.bytes / 1e6:,.0f} MB.")
    if done.demo:
        typer.echo("Demo data: some or all of the sources are synthetic.")
