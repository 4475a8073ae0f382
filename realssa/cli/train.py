"""`realssa train`."""

from pathlib import Path
from typing import Annotated

import typer

from realssa.cli.options import (
    DEFAULT_DATA,
    DEFAULT_RUNS,
    Budget,
    Data,
    Device,
    Init,
    LipEncoder,
    Overrides,
    Scenes,
    Seed,
)


def train(
    model: Annotated[
        str,
        typer.Option(metavar="NAME", help="A name from `realssa models`, FILE.toml, MODULE:FACTORY or dp-lipcoder."),
    ],
    data: Data = DEFAULT_DATA,
    scene: Scenes = None,
    budget: Budget = None,
    init: Init = None,
    lip_encoder: LipEncoder = None,
    overrides: Overrides = None,
    seed: Seed = 0,
    device: Device = "auto",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help=f"The run's folder. Default: one of its own in {DEFAULT_RUNS}.")
    ] = None,
) -> None:
    """Train a model, resume its run or go on from it, and print the path of its checkpoint."""
    from realssa import training
    from realssa.storage.settings import parse_overrides

    settings, scenes = parse_overrides(overrides or ()), tuple(scene or ())
    request = training.TrainingRequest(model, data, budget, lip_encoder, settings, seed, device, init, scenes)
    plan = training.plan_training(request)
    typer.echo(training.train(plan, out or training.run_folder(plan, DEFAULT_RUNS)).checkpoint)
