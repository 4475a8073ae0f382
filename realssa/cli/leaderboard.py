from pathlib import Path
from typing import Annotated

import typer

from realssa.cli.options import RestrictedMedia


def leaderboard(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders with results, at any depth.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. Default: the first DIR.")] = None,
    html: Annotated[bool, typer.Option("--html", help="Also write a page with charts and examples.")] = False,
    restricted_media: RestrictedMedia = False,
) -> None:
    """Rank results, and write the tables as CSV, Markdown and a page."""
    from realssa.report import publish

    beside = folders[0] if folders[0].is_dir() else folders[0].parent
    print("\nWrote", *publish(folders, out or beside, html, restricted_media), sep="\n  ")
