"""Options that several commands share."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from realssa.errors import RealssaError

DEFAULT_DATA = Path("realssa-data")
DEFAULT_RUNS = Path("realssa-runs")


class OnceOnly(TyperCommand):
    """A command that refuses an option which takes one value and is given twice, where the last would win unseen."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Count the options as typed, then parse as usual."""
        _, _, typed = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(typed).items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                raise RealssaError(
                    f"{option.opts[0]} is given {times} times, but `realssa {self.name}` takes one. "
                    "Keep one, and run the command once for each value."
                )
        return super().parse_args(ctx, args)


def parse_shard(text: str) -> tuple[int, int]:
    """`--shard I/N`, with I from 1.

    >>> parse_shard("3/16")
    (3, 16)
    """
    if not (part := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)) or not 1 <= int(part[1]) <= int(part[2]):
        raise RealssaError(f"--shard {text} is not of the form I/N, with I from 1 to N, such as 3/16.")
    return int(part[1]), int(part[2])


Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Seed of every random draw.")]
Seeds = Annotated[list[int] | None, typer.Option("--seed", min=0, max=2**63 - 1, help="Default: 0. May be repeated.")]
Jobs = Annotated[int | None, typer.Option(min=1, help="Worker processes. Default: one per core.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated.")
]
Data = Annotated[Path, typer.Option(metavar="DIR", help="The data set.")]
DataSets = Annotated[
    list[Path] | None,
    typer.Option("--data", metavar="DIR", help=f"The data set. Default: {DEFAULT_DATA}. May be repeated."),
]
Scenes = Annotated[
    list[str] | None, typer.Option("--scene", metavar="NAME", help="Use only this scene of the set. May be repeated.")
]
Init = Annotated[
    str | None,
    typer.Option(metavar="C", help="Start from each tensor that fits in this checkpoint or run, or in `released`."),
]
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
        metavar="NAME", help="A name from `realssa models`, FILE.toml, MODULE:FACTORY or `all`. May be repeated."
    ),
]
MoreModels = Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="More models.")]
