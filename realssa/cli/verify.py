"""`realssa verify`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from realssa.cli.options import Jobs
from realssa.errors import RealssaError

_SHOWN = 30


def verify(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="Any data set that realssa reads, or a result.")],
    data: Annotated[Path | None, typer.Option(metavar="DIR|MANIFEST", help="For a result: its test set.")] = None,
    checkpoint: Annotated[str | None, typer.Option(metavar="C", help="For a result: its weights.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="For a result: its model, if not built in.")] = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="LIST", help="For a result. Default: its built-in ones.")
    ] = None,
    asr: Annotated[str | None, typer.Option(metavar="MODEL", help="For a result: its speech recogniser.")] = None,
    device: Annotated[str | None, typer.Option(metavar="D", help="For a result. Default: auto.")] = None,
    jobs: Jobs = None,
) -> None:
    """Check a data set's audio, and its splits for leaks; or score a result again, and say whether it agrees."""
    from realssa.benchmark.verification import is_result, verify_result
    from realssa.workers import workers

    options = {"data": data, "checkpoint": checkpoint, "model": model, "metrics": metrics, "asr": asr, "device": device}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    with workers(jobs):
        if is_result(path.expanduser()):
            agreement = verify_result(path.expanduser(), **given)
            typer.echo("\n".join(agreement.lines))
            raise typer.Exit(0 if agreement.agrees else 1)
        if given:
            raise RealssaError(f"--{next(iter(given))} is for verifying a result, and {path} is none. Leave it out.")
        _verify_data(path.expanduser())


def _verify_data(path: Path) -> None:
    from realssa.datasets import is_ours, load, verification
    from realssa.datasets.foreign.base import unreadable_items
    from realssa.datasets.overlap import overlap_between_splits

    if is_ours(path):
        count, problems, unchecked = verification.verify(path)
        if unchecked:
            typer.echo(f"Only what is stored was checked. {unchecked}")
        _refuse_for(problems, path)
        shared = overlap_between_splits(load(path))  # a set that is split by clip or list shares its speakers
        crossing = "no clip" if shared else "nothing"
        lines = [f"{path}: all {count:,} mixtures agree with the manifest, and {crossing} crosses a split.", *shared]
    else:
        dataset = load(path)
        _refuse_for([f"leak: {each}" for each in overlap_between_splits(dataset)] + unreadable_items(dataset), path)
        lines = [f"{path}: all {len(dataset):,} items of {dataset.name} can be read."]
        if dataset.table["split"].nunique() == 1:
            lines.append("It has one split, so there is nothing to compare.")
        elif all(dataset.table["target_speaker"]):
            lines.append("No target clip or speaker crosses a split.")
        else:
            lines.append("It does not name all of its targets, so a leak between its splits could pass unseen.")
    typer.echo("\n".join(lines))


def _refuse_for(problems: list[str], path: Path) -> None:
    from realssa.terminal import counted

    if problems:
        raise RealssaError("\n  ".join([f"{path} has {counted(len(problems), 'problem')}:", *problems[:_SHOWN]]))
