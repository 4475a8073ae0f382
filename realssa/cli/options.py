"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_DATA = Path("realssa-data")
DEFAULT_RUNS = Path("realssa-runs")

Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Seed of every random draw.")]
Jobs = Annotated[int | None, typer.Option(min=1, help="Worker processes. Default: one per core.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated.")
]
Data = Annotated[Path, typer.Option(metavar="DIR", help="The data set.")]
Budget = Annotated[
    str | None,
    typer.Option(
        metavar="LIMIT",
        help="Training time (10m, 1.5h), steps (2000steps) or `full`. Default: the paper's schedule; 1m on demo data.",
    ),
]
LipEncoder = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="resnet, small or dp-lipcoder. Default: the model's own; small on demo data."),
]
Device = Annotated[str, typer.Option(metavar="D", help="auto, cpu, cuda (all GPUs) or cuda:0,2.")]


RestrictedMedia = Annotated[
    bool, typer.Option("--restricted-media", help="Put in audio and faces that may not be redistributed.")
]
Models = Annotated[
    list[str],
    typer.Option(
        metavar="NAME", help="A name from `realssa models`, package.module:factory, or `all`. May be repeated."
    ),
]
MoreModels = Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="More models.")]
