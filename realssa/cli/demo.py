"""`realssa demo`."""

from pathlib import Path
from typing import Annotated

import typer

from realssa.cli.bench import bench
from realssa.cli.options import Budget

_MIXTURES = 1000


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The data set, the run and the report.")] = Path(
        "realssa-demo"
    ),
    budget: Budget = "1m",
) -> None:
    """Generate a small set, train `tiny`, score it and print the leaderboard. Downloads nothing."""
    from realssa.generation import GenerationRequest, generate
    from realssa.metrics import QUICK
    from realssa.workers import workers

    corpora = dict.fromkeys(("target", "speech", "noise", "events"), "demo")
    with workers():
        generate(GenerationRequest(out=out / "data", count=_MIXTURES, corpora=corpora))
    bench(["tiny"], data=[out / "data"], budget=budget, metrics=",".join(QUICK), out=out)
