"""`realssa bench`."""

from pathlib import Path
from typing import Annotated

import typer

from realssa.cli.options import (
    DEFAULT_DATA,
    DEFAULT_RUNS,
    Budget,
    Data,
    Device,
    Jobs,
    LipEncoder,
    Models,
    MoreModels,
    Overrides,
    Scheduler,
    Seed,
)
from realssa.errors import RealssaError


def bench(
    model: Models,
    more: MoreModels = None,
    data: Data = DEFAULT_DATA,
    budget: Budget = None,
    lip_encoder: LipEncoder = None,
    overrides: Overrides = None,
    seed: Seed = 0,
    device: Device = "auto",
    checkpoint: Annotated[
        str | None, typer.Option(metavar="C", help="Do not train: score this file or run folder, or `released`.")
    ] = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="LIST", help="Comma-separated. Default: the data set's protocol's.")
    ] = None,
    asr: Annotated[str | None, typer.Option(metavar="MODEL", help="The speech recogniser for WER.")] = None,
    ablations: Annotated[
        str,
        typer.Option(
            metavar="LIST", help="Wrong lips to score with too, a pass each: frozen, blank, swapped, other; or none."
        ),
    ] = "all",
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT[=VALUES]",
            help="Also plot SI-SNRi against sir, rt60, talkers, occlusion or offset. May be repeated.",
        ),
    ] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Runs, results and the leaderboard.")] = DEFAULT_RUNS,
) -> None:
    """Train models, score them on the test split, and publish the leaderboard."""
    from realssa.benchmark import runner
    from realssa.benchmark.sweep import Sweep
    from realssa.models import listed
    from realssa.report import plot_sweep, publish
    from realssa.storage.settings import parse_overrides
    from realssa.training import Request
    from realssa.workers import workers

    names, settings = listed([*model, *(more or ())]), parse_overrides(overrides or ())
    requests = [Request(name, data, budget, lip_encoder, settings, seed, device) for name in names]
    sweeps = [Sweep.parse(text) for text in sweep or ()]
    with workers(jobs, scheduler):
        outcome = runner.bench(requests, out, checkpoint, runner.Scoring(metrics, asr, ablations), sweeps)
    page = publish([out], out)[-1]
    for column, curves in outcome.curves.items():
        plot_sweep(curves, column, out / f"sweep-{column}.png")
        typer.echo(f"Curves: {out / f'sweep-{column}.png'}")
    typer.echo(f"Report: {page}")
    if outcome.failures:
        raise RealssaError(" ".join(outcome.failures))
