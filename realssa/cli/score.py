"""`realssa score`."""

from pathlib import Path
from typing import Annotated

import typer

from realssa.cli.options import Jobs, Scheduler
from realssa.errors import RealssaError


def score(
    estimates: Annotated[Path, typer.Option(metavar="DIR", help="A system's output files, named after the items.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where the per-item scores go.")],
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="The data set to score against.")] = None,
    split: Annotated[str | None, typer.Option(help="The split of --data. Default: test.")] = None,
    references: Annotated[Path | None, typer.Option(metavar="DIR", help="Clean targets, in place of --data.")] = None,
    mixtures: Annotated[Path | None, typer.Option(metavar="DIR", help="Mixtures, for the improvements.")] = None,
    transcripts: Annotated[Path | None, typer.Option(metavar="FILE", help="What is said, for WER.")] = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="LIST", help="Such as pesq,dnsmos,MODULE:NAME. Default: all that apply.")
    ] = None,
    asr: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Whisper model or folder. Default: openai/whisper-small.")
    ] = None,
    device: Annotated[str, typer.Option(help="Where the metrics' networks run: auto, cpu, cuda or cuda:N.")] = "auto",
    name: Annotated[str | None, typer.Option(help="The system's name in a leaderboard. Default: its folder's.")] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Score any system's output files, as they are."""
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise RealssaError(f"--out {out} must be a file whose name ends in .csv.")
    if data and (references or mixtures or transcripts):
        raise RealssaError("--data has its own references, mixtures and transcripts. Give it or them, not both.")
    if split and not data:
        raise RealssaError("--split needs --data.")

    from realssa.benchmark.files import score_files, score_folders
    from realssa.benchmark.results import Run, check_replaceable, write_result
    from realssa.benchmark.scoring import select_for
    from realssa.report.plain import print_scores
    from realssa.workers import workers

    out = out.with_suffix(".csv")
    check_replaceable(out)
    if device not in ("auto", "cpu"):
        from realssa.training.devices import choose_devices

        device = str(choose_devices(device).first)
    with workers(jobs, scheduler):
        if data:
            from realssa.datasets import load

            dataset = load(data, split or "test")
            scores = score_files(dataset, estimates, select_for(dataset, metrics, asr, device))
        else:
            scores = score_folders(estimates, references, mixtures, transcripts, metrics, asr, device)
    result = write_result(out, Run(model=name or estimates.resolve().name, kind="files"), scores)
    print_scores(result)
    if scores.items[list(scores.versions)].isna().to_numpy().all():
        raise RealssaError(f"No item could be scored. The reasons are in {result.path}.")
