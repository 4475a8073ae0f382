"""`realssa train`."""

from pathlib import Path
from typing import Annotated

import typer

from realssa.cli.options import DEFAULT_DATA, DEFAULT_RUNS, Budget, Data, Device, LipEncoder, Overrides, Seed


def train(
    model: Annotated[
        str, typer.Option(metavar="NAME", help="A name from `realssa models`, package.module:factory, or dp-lipcoder.")
    ],
    data: Data = DEFAULT_DATA,
    budget: Budget = None,
    lip_encoder: LipEncoder = None,
    overrides: Overrides = None,
    seed: Seed = 0,
    device: Device = "auto",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help=f"The run's folder. Default: one of its own in {DEFAULT_RUNS}.")
    ] = None,
) -> None:
    """Train a model, or resume its run, and print the path of its checkpoint."""
    from realssa.storage.settings import parse_overrides
    from realssa.training import Request, carry_out, plan

    planned = plan(Request(model, data, budget, lip_encoder, parse_overrides(overrides or ()), seed, device))
    typer.echo(carry_out(planned, out or DEFAULT_RUNS / planned.identity.folder_name).checkpoint)
