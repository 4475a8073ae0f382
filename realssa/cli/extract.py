"""`realssa extract`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from realssa.errors import RealssaError

_RELEASED_FALCON = "falcon-release"


def extract(
    video: Annotated[Path, typer.Argument(help="A video, or a sound file together with --mouth.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help=".wav or .flac; .mp4, .mov or .mkv keeps the picture.")],
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"A name from `realssa models`, FILE.toml or MODULE:FACTORY. Default: the checkpoint's own, "
            f"or {_RELEASED_FALCON}.",
        ),
    ] = None,
    checkpoint: Annotated[
        str, typer.Option(metavar="C", help="A file of weights, a run's folder, hf://owner/repo/file, or `released`.")
    ] = "released",
    face: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N|all", help="Whose voice. Repeat it for one person listed twice; `all` writes everyone."
        ),
    ] = None,
    mouth: Annotated[
        Path | None,
        typer.Option("--mouth", "--mouths", metavar="FILE", help="Mouth frames (.npz, .npy, .pt) or a separate video."),
    ] = None,
    device: Annotated[str, typer.Option(metavar="D", help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Extract the voice of one face, or of each, from a video."""
    from realssa.extraction import extract_voice
    from realssa.extraction.output import check_output
    from realssa.models import is_released, load
    from realssa.terminal import console
    from realssa.training.devices import choose_devices

    faces = _faces(face or [])
    check_output(out, video, mouth)
    extractor = load(model or (_RELEASED_FALCON if is_released(checkpoint) else None), checkpoint)
    for file in extract_voice(extractor.to(choose_devices(device).first), video, out, faces, mouth):
        console.print(f"Wrote {file}.")


def _faces(typed: list[str]) -> list[int] | Literal["all"]:
    words = [word.strip().lower() for word in typed]
    if words == ["all"]:
        return "all"
    if not all(word.isdecimal() for word in words):
        raise RealssaError(f"--face {' '.join(typed)}: give a face's number, such as 2, or just `all`.")
    return [int(word) for word in words]
