"""Choosing whose mouth the model sees."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from realssa.errors import RealssaError
from realssa.media.containers import UnusableError
from realssa.media.cropping import cropped_blocks
from realssa.media.mouth_arrays import array_blocks, is_array_file
from realssa.media.mouths import BLANK, NoFaceError
from realssa.media.tracks import KEY_EVERY, Track, follow_faces, mouth_path
from realssa.media.video import Film
from realssa.storage.atomic import write_atomically
from realssa.terminal import console, progress
from realssa.units import FRAME_RATE, Mouth

_SPANS_SHOWN = 5


def talker_mouths(source: Path, faces: Sequence[int], out: Path) -> Iterator[Mouth]:
    """Mouth frames from time zero on. If the choice of face is open, thumbnails go beside `out` and this raises."""
    try:
        film = None if is_array_file(source) else Film(source)
    except UnusableError as error:
        raise RealssaError(f"{source} {error.reason}. Give a video, or mouth frames with --mouth.") from None
    if film is None or film.is_mouth_crop:
        if set(faces) - {1}:
            raise RealssaError(f"{source} holds one mouth already cropped. Leave out --face.")
        return (picture[None] for picture in film.pictures("gray")) if film else array_blocks(source)
    frames = film.frames
    tracks = follow_faces(progress(film.pictures("rgb24", KEY_EVERY), "Finding faces", math.ceil(frames / KEY_EVERY)))
    if not tracks:
        raise NoFaceError(source, "shows no face")
    numbers = set(faces) or ({1} if len(tracks) == 1 else set())
    if not numbers or not numbers <= set(range(1, len(tracks) + 1)):
        count = "1 face" if len(tracks) == 1 else f"{len(tracks)} faces"
        raise RealssaError(f"{source} shows {count}. Choose with --face N:\n{_listing(tracks, frames, out)}")
    chosen = [tracks[number - 1] for number in sorted(numbers)]
    if len({key for track in chosen for key in track.frames}) < sum(len(track.frames) for track in chosen):
        raise RealssaError(f"Those faces show together in {source}, so they are different people. Give one --face.")
    path = mouth_path(chosen, frames)
    if not path.seen.all():
        console.print(f"The face is out of sight at {_spans(~path.seen)}. The model has no lips to follow there.")
    return cropped_blocks(film.pictures("gray"), path, BLANK)


def _listing(tracks: list[Track], frames: int, out: Path) -> str:
    lines = []
    for number, track in enumerate(tracks, 1):
        thumbnail = out.with_name(f"{out.stem}.face-{number}.jpg")
        write_atomically(thumbnail, cv2.imencode(".jpg", cv2.cvtColor(track.thumbnail, cv2.COLOR_RGB2BGR))[1].tobytes())
        lines.append(f"  --face {number}  {thumbnail}  seen at {_spans(mouth_path([track], frames).seen)}")
    return "\n".join(lines)


def _spans(marked: NDArray[np.bool_]) -> str:
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2) / FRAME_RATE
    more = f" and {len(edges) - _SPANS_SHOWN} more times" if len(edges) > _SPANS_SHOWN else ""
    return ", ".join(f"{start:.1f}-{end:.1f} s" for start, end in edges[:_SPANS_SHOWN]) + more
