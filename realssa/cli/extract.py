"""`realssa extract`."""

from pathlib import Path
from typing import Annotated

import typer


def extract(
    video: Annotated[Path, typer.Argument(help="A video, or a sound file together with --mouth.")],
    model: Annotated[str, typer.Option(metavar="NAME", help="A name from `realssa models`, or module:factory.")],
    checkpoint: Annotated[str, typer.Option(metavar="C", help="A file of weights, a run's folder, or `released`.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help=".wav or .flac; .mp4, .mov or .mkv keeps the picture.")],
    face: Annotated[
        list[int] | None, typer.Option(min=1, metavar="N", help="Whose voice. Repeat it for one person listed twice.")
    ] = None,
    mouth: Annotated[
        Path | None,
        typer.Option("--mouth", "--mouths", metavar="FILE", help="Mouth frames (.npz, .npy, .pt) or a separate video."),
    ] = None,
    device: Annotated[str, typer.Option(metavar="D", help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Extract the voice of one face from a video."""
    from realssa.extraction import extract_voice
    from realssa.models import load
    from realssa.terminal import console
    from realssa.training.devices import choose_devices

    extract_voice(load(model, checkpoint).to(choose_devices(device).first), video, out, faces=face or (), mouth=mouth)
    console.print(f"Wrote {out}.")
