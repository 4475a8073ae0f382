"""`realssa generate`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from realssa.cli.options import DEFAULT_DATA, Jobs, Overrides, Scheduler, parse_shard
from realssa.errors import RealssaError

SplitBy = StrEnum("SplitBy", "speaker clip")
StemChoice = StrEnum("StemChoice", "train all none")
Engine = StrEnum("Engine", "native gpurir")


def _corpus(what: str) -> Any:
    return typer.Option(metavar="FOLDER", help=f"{what}, or `demo`. Default: from realssa.toml.")


def _choice(help: str) -> Any:
    return typer.Option(case_sensitive=False, help=help)


def _word(choice: StrEnum | None) -> Any:
    return choice and choice.value


def generate(
    scene: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE", help="meeting, cafe, mall, street, 2mix, ... Default: the first four."),
    ] = None,
    hours: Annotated[float | None, typer.Option(help="Size in hours.")] = None,
    count: Annotated[int | None, typer.Option(help="Size in mixtures.")] = None,
    protocol: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="realssa, hard, open, grid, wild or wild_array. With a size, a trial."),
    ] = None,
    manifest: Annotated[Path | None, typer.Option("--from", metavar="MANIFEST", help="Render it again.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The data set's folder.")] = DEFAULT_DATA,
    seed: Annotated[int | None, typer.Option(min=0, help="Seed of every random draw. Default: 0.")] = None,
    jobs: Jobs = None,
    target: Annotated[str | None, _corpus("Talking faces")] = None,
    speech: Annotated[str | None, _corpus("Other talkers")] = None,
    noise: Annotated[str | None, _corpus("Background noise")] = None,
    events: Annotated[str | None, _corpus("Sudden events")] = None,
    music: Annotated[str | None, _corpus("Music, for 2mix_music")] = None,
    no_split: Annotated[bool, typer.Option("--no-split", help="Make one set, `test`, from everything.")] = False,
    split_by: Annotated[SplitBy | None, _choice("What no two splits share. Default: speaker.")] = None,
    stems: Annotated[StemChoice, _choice("What to store; the rest is rendered on reading.")] = StemChoice.train,
    mics: Annotated[int | None, typer.Option(metavar="N", help="Microphones in a line, up to 16. Default: 1.")] = None,
    overrides: Overrides = None,
    engine: Annotated[Engine, _choice("What computes the early reflections.")] = Engine.native,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Do part I, from 1, of N.")] = "1/1",
    scheduler: Scheduler = None,
) -> None:
    """Generate a data set of rooms, talkers, noise and events. Run it again to resume."""
    from realssa import generation
    from realssa.corpora import configured_corpora
    from realssa.storage.settings import parse_overrides
    from realssa.terminal import in_hours
    from realssa.workers import workers

    if no_split and split_by:
        raise RealssaError("Give either --no-split or --split-by, not both.")
    corpora = configured_corpora({"target": target, "speech": speech, "noise": noise, "events": events, "music": music})
    request = generation.GenerationRequest(
        out=out,
        hours=hours,
        count=count,
        protocol=protocol,
        manifest=manifest,
        scenes=scene or (),
        overrides=parse_overrides(overrides or ()),
        corpora={str(role): place for role, place in corpora.items()},
        seed=seed,
        split_by="none" if no_split else _word(split_by),
        mics=mics,
        stems=_word(stems),
        engine=_word(engine),
        shard=parse_shard(shard),
    )
    with workers(jobs, scheduler):
        card = generation.generate(request)
    if card is None:
        typer.echo(f"Part {shard} of {out} is done. The part that ends last completes the set.")
        return
    sizes = ", ".join(f"{split} {size.count:,} ({in_hours(size.hours)})" for split, size in card.splits.items())
    typer.echo(f"{out}: {sizes}. Fingerprint {card.fingerprint}.")
