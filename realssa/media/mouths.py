"""Any file that shows a talker → 96 × 96 grey mouth frames at 25 a second."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from realssa.media.containers import Source, UnusableError
from realssa.media.mouth_arrays import array_blocks, is_array_file
from realssa.units import MOUTH_PX, Mouth

if TYPE_CHECKING:
    from realssa.media.tracks import MouthPath, Track

BLANK = np.full((1, MOUTH_PX, MOUTH_PX), 107, np.uint8)
"""One frame of the grey that the lip encoders normalise to zero."""

_LEAST_SEEN = 0.8  # share of a clip's frames that must show the face
_RIVAL_SIZE = 0.7  # a second face of this relative size could be the talker


class NoFaceError(UnusableError):
    """A video does not show one clear talker."""


def read_mouths(path: Source) -> Mouth:
    """The mouth frames of a video of one talker, of a video that is already 96 × 96, or of an array file."""
    if not (blocks := list(array_blocks(path) if is_array_file(path) else _filmed_blocks(path))):
        raise UnusableError(path, "has no picture")
    return np.concatenate(blocks)


def count_frames(source: Source) -> int:
    """How many frames `read_mouths` gives, without looking for a face."""
    if is_array_file(source):
        return sum(map(len, array_blocks(source)))
    from realssa.media.video import Film

    return Film(source).frames


def _filmed_blocks(source: Source) -> Iterator[Mouth]:
    from realssa.media.cropping import cropped_blocks
    from realssa.media.tracks import KEY_EVERY, follow_faces
    from realssa.media.video import Film

    film = Film(source)
    if film.is_mouth_crop:
        return (picture[None] for picture in film.pictures("gray"))
    tracks = follow_faces(film.pictures("rgb24", KEY_EVERY), small_too=False)
    return cropped_blocks(film.pictures("gray"), _talker(tracks, film.frames, source), BLANK)


def _talker(tracks: Sequence[Track], frames: int, source: Source) -> MouthPath:
    from realssa.media.tracks import mouth_path

    if not tracks:
        raise NoFaceError(source, "shows no face")
    paths = {track: mouth_path([track], frames) for track in tracks}
    talker = max(tracks, key=lambda track: track.size_px * len(track.frames))
    if (seen := paths[talker].seen.mean()) < _LEAST_SEEN:
        raise NoFaceError(source, f"shows no face for {1 - seen:.0%} of its length")
    for other in tracks:
        if other is not talker and other.size_px > _RIVAL_SIZE * talker.size_px and paths[other].seen.mean() > 0.5:
            raise NoFaceError(source, "shows several faces, so the talker is unknown")
    return paths[talker]
