"""`realssa download`."""

from pathlib import Path
from typing import Annotated

import typer


def download(
    corpus: Annotated[str, typer.Argument(help="librispeech, wham, grid or esc50.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The corpus gets a subfolder here.")] = Path(
        "realssa-corpora"
    ),
    part: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this archive, such as dev-clean or s1. May be repeated."),
    ] = None,
    speakers: Annotated[
        list[str] | None, typer.Option(metavar="LIST", help="Only these speakers of GRID, such as 1,2,30-34.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Another address that holds the same archives.")
    ] = None,
) -> None:
    """Download an open corpus and record its folder in realssa.toml."""
    from realssa.corpora.downloading import download_corpus

    download_corpus(corpus, out, part or (), mirror, speakers or ())
