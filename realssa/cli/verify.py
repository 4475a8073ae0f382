from pathlib import Path
from typing import Annotated

import typer

from realssa.cli.options import Jobs
from realssa.errors import RealssaError

_SHOWN = 30


def verify(folder: Annotated[Path, typer.Argument(metavar="DIR")], jobs: Jobs = None) -> None:
    """Check a data set's audio against its manifest, and its splits for leaks."""
    from realssa.datasets import verification
    from realssa.workers import workers

    with workers(jobs):
        count, problems, unchecked = verification.verify(folder)
    if unchecked:
        typer.echo(f"Only the stored stems were checked. {unchecked}")
    if problems:
        raise RealssaError("\n  ".join([f"{folder} has {len(problems)} problems:", *problems[:_SHOWN]]))
    typer.echo(f"{folder}: all {count:,} mixtures agree with the manifest, and nothing crosses a split.")
