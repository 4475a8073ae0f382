"""Choosing whose mouth the model sees."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from realssa.errors import RealssaError
from realssa.media.containers import UnusableError
from realssa.media.cropping import cropped_blocks
from realssa.media.mouth_arrays import array_blocks, is_array_file
from realssa.media.mouths import BLANK, NoFaceError, is_black, report_gaps, require_lit, spans_text
from realssa.media.tracks import KEY_EVERY, FaceTrack, follow_faces, mouth_path
from realssa.media.video import Film
from realssa.storage.atomic import write_atomically
from realssa.terminal import console, counted, progress
from realssa.units import Mouth

type Faces = Sequence[int] | Literal["all"]
"""Face numbers from 1, left to right, that are all one person; or every face, each as a person of its own."""


def talkers_mouths(source: Path, faces: Faces, out: Path) -> list[Iterator[Mouth]]:
    """Each talker's mouth frames from time zero on.

    If the choice of face is open, thumbnails go beside `out` and this raises.
    """
    try:
        film = None if is_array_file(source) else Film(source)
    except UnusableError as error:
        raise RealssaError(f"{source} {error.reason}. Give a video, or mouth frames with --mouth.") from None
    if film is None or film.is_mouth_crop:
        if faces != "all" and set(faces) - {1}:
            raise RealssaError(f"{source} holds one mouth already cropped. Leave out --face.")
        black = np.concatenate([is_black(block) for block in _ready_crops(source, film)])
        (require_lit if film else report_gaps)(black, source)
        return [_ready_crops(source, film)]
    keys = progress(film.key_pictures(KEY_EVERY), "Finding faces", math.ceil(film.frames / KEY_EVERY))
    if not (tracks := follow_faces(keys)):
        raise NoFaceError(source, "shows no face")
    if faces == "all":
        console.print(_listing(tracks, film, out))
        return [_cropped([track], film, f"Face {number}") for number, track in enumerate(tracks, 1)]
    return [_cropped(_chosen(tracks, faces, film, out), film, "The face")]


def _ready_crops(source: Path, film: Film | None) -> Iterator[Mouth]:
    return (picture[None] for picture in film.pictures("gray")) if film else array_blocks(source)


def _chosen(tracks: list[FaceTrack], faces: Sequence[int], film: Film, out: Path) -> list[FaceTrack]:
    numbers = set(faces) or ({1} if len(tracks) == 1 else set())
    if not numbers or not numbers <= set(range(1, len(tracks) + 1)):
        raise RealssaError(
            f"{film.source} shows {counted(len(tracks), 'face')}. Choose with --face N, or give --face all:\n"
            + _listing(tracks, film, out)
        )
    chosen = [tracks[number - 1] for number in sorted(numbers)]
    if len({key for track in chosen for key in track.frames}) < sum(len(track.frames) for track in chosen):
        raise RealssaError(
            f"Those faces show together in {film.source}, so they are different people. Give one --face, or --face all."
        )
    return chosen


def _cropped(tracks: list[FaceTrack], film: Film, name: str) -> Iterator[Mouth]:
    path = mouth_path(tracks, film.frames, film.shots)
    if not path.seen.all():
        console.print(f"{name} is out of sight at {spans_text(~path.seen)}. The model has no lips to follow there.")
    return cropped_blocks(film.pictures("gray"), path, BLANK)


def _listing(tracks: list[FaceTrack], film: Film, out: Path) -> str:
    lines = []
    for number, track in enumerate(tracks, 1):
        thumbnail = face_file(out, number).with_suffix(".jpg")
        write_atomically(thumbnail, cv2.imencode(".jpg", cv2.cvtColor(track.thumbnail, cv2.COLOR_RGB2BGR))[1].tobytes())
        seen = mouth_path([track], film.frames, film.shots).seen
        lines.append(f"  --face {number}  {thumbnail}  seen at {spans_text(seen)}")
    return "\n".join(lines)


def face_file(out: Path, number: int) -> Path:
    """Where one of several faces' voices goes.

    >>> face_file(Path("voice.wav"), 2).name
    'voice.face-2.wav'
    """
    return out.with_stem(f"{out.stem}.face-{number}")
