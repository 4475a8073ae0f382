"""`realssa profile`."""

from pathlib import Path
from typing import Annotated

import typer

from realssa.cli.options import MoreModels, Overrides
from realssa.errors import RealssaError


def profile(
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A name from `realssa models`, FILE.toml, MODULE:FACTORY or `all`."),
    ] = None,
    more: MoreModels = None,
    seconds: Annotated[float, typer.Option(help="The clip's duration, from 0.2 to 60.")] = 2.0,
    device: Annotated[str, typer.Option(metavar="D", help="auto (the CPU, and a GPU if any), cpu or cuda:0.")] = "auto",
    threads: Annotated[int | None, typer.Option(min=1, max=1024, help="CPU threads. Default: PyTorch's.")] = None,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="C", help="A file, a run, hf://… or `released`. Default: random weights.")
    ] = None,
    lip_encoder: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the model's own.")] = None,
    overrides: Overrides = None,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer timings; no memory or training step.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Also write every figure here.")] = None,
) -> None:
    """Measure parameters, MACs, latency, memory, look-ahead and streaming speed."""
    import torch

    from realssa.benchmark.profiler import survey
    from realssa.report.plain import print_rows
    from realssa.storage.settings import parse_overrides

    if threads:
        torch.set_num_threads(threads)
    names, settings = [*(model or ()), *(more or ())], parse_overrides(overrides or ())
    request = survey.ProfileRequest(names, seconds, device, checkpoint, lip_encoder, settings, quick)
    profiles, failures = survey.survey(request, out)
    if profiles:
        print_rows(survey.HEADINGS, [survey.cells(name, found) for (name, _), found in profiles.items()], left=4)
        typer.echo(survey.caption(profiles))
    if failures:
        raise RealssaError(" ".join(failures))
