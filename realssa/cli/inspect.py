"""`realssa inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from realssa.cli.options import RestrictedMedia
from realssa.errors import RealssaError


def inspect(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A data set.")],
    item: Annotated[str | None, typer.Argument(metavar="[ID]", help="Write this item's WAVs and picture.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path("realssa-inspect"),
    html: Annotated[bool, typer.Option("--html", help="Also write a page with distributions and examples.")] = False,
    restricted_media: RestrictedMedia = False,
) -> None:
    """Summarise a data set, or look at and listen to one item."""
    from realssa.datasets import load
    from realssa.report import inspection

    if restricted_media and not html:
        raise RealssaError("--restricted-media puts media into the page. Add --html.")
    dataset = load(folder)
    written = []
    if item is None:
        inspection.print_summary(dataset)
        indices = inspection.typical_items(dataset)
    else:
        indices = [inspection.index_of(dataset, item)]
        inspection.print_item(dataset, indices[0])
        written = inspection.write_item(dataset, indices[0], out)
    if html:
        from realssa.report.dataset_page import write_dataset_page

        written.append(write_dataset_page(dataset, indices, out, restricted_media))
    if written:
        print("\nWrote", *written, sep="\n  ")
