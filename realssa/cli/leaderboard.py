"""`realssa leaderboard`."""

from pathlib import Path
from typing import Annotated

import typer

from realssa.cli.options import RestrictedMedia
from realssa.errors import RealssaError


def leaderboard(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders with results, at any depth.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. Default: the first DIR.")] = None,
    html: Annotated[bool, typer.Option("--html", help="Also write a page with charts and examples.")] = False,
    latex: Annotated[bool, typer.Option("--latex", help="Also write booktabs tables for a paper.")] = False,
    columns: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="The columns of leaderboard.csv to show, such as si_snri,pesq,parameters."),
    ] = None,
    restricted_media: RestrictedMedia = False,
) -> None:
    """Rank results, and write the tables as CSV, Markdown, LaTeX and a page."""
    from realssa.report import publish

    if restricted_media and not html:
        raise RealssaError("--restricted-media puts media into the page. Add --html.")
    beside = folders[0] if folders[0].is_dir() else folders[0].parent
    written = publish(folders, out or beside, html, restricted_media, latex=latex, columns=columns)
    print("\nWrote", *written, sep="\n  ")
