"""Any file that shows a talker → 96 × 96 grey mouth frames at 25 a second."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from realssa.media.containers import MediaFile, UnusableError, remark
from realssa.media.mouth_arrays import array_blocks, is_array_file
from realssa.units import FRAME_RATE, MOUTH_PX, Mouth

if TYPE_CHECKING:
    from realssa.media.tracks import FaceTrack, MouthPath
    from realssa.media.video import Film

BLANK = np.full((1, MOUTH_PX, MOUTH_PX), 107, np.uint8)
"""One frame of the grey that the lip encoders normalise to zero."""

_LEAST_SEEN = 0.8  # share of a clip's frames that must show the face
_BLACK = 6  # the brightest grey in a black frame, after lossy coding
_SPANS_SHOWN = 5
_RIVAL_SIZE = 0.7  # a second face of this relative size could be the talker


class NoFaceError(UnusableError):
    """A video does not show one clear talker."""


def read_mouths(path: MediaFile, refuse_black: bool | None = None) -> Mouth:
    """The mouth frames of a video of one talker, of a video that is already 96 × 96, or of an array file.

    A clip that is largely black is refused if `refuse_black`, which by default holds for videos. Arrays come from
    published sets, which must be read whole.
    """
    if not (blocks := list(array_blocks(path) if is_array_file(path) else _filmed_blocks(path))):
        raise UnusableError(path, "has no picture")
    frames = np.concatenate(blocks)
    if refuse_black is None:
        refuse_black = not is_array_file(path)
    (require_lit if refuse_black else report_gaps)(is_black(frames), path)
    return frames


def is_black(frames: Mouth) -> NDArray[np.bool_]:
    """For each frame, whether it shows nothing. Other tools write such crops where they find no face."""
    return frames.max(axis=(1, 2)) <= _BLACK


def require_lit(black: NDArray[np.bool_], source: MediaFile) -> None:
    """Refuse ready crops of which too many are black, and report the gaps in others."""
    if (share := black.mean()) > 1 - _LEAST_SEEN:
        raise NoFaceError(source, "is all black" if black.all() else f"is black for {share:.0%} of its length")
    report_gaps(black, source)


def report_gaps(unseen: NDArray[np.bool_], source: MediaFile) -> None:
    """Say where the face does not show, if anywhere."""
    if unseen.any():
        remark(source, "gaps", f"shows no face at {spans_text(unseen)}. A model has no lips to follow there")


def spans_text(marked: NDArray[np.bool_]) -> str:
    """The times of the marked frames.

    >>> spans_text(np.arange(50) >= 25)
    '1.0-2.0 s'
    """
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2) / FRAME_RATE
    more = f" and {len(edges) - _SPANS_SHOWN} more times" if len(edges) > _SPANS_SHOWN else ""
    return ", ".join(f"{start:.1f}-{end:.1f} s" for start, end in edges[:_SPANS_SHOWN]) + more


def count_frames(source: MediaFile) -> int:
    """How many frames `read_mouths` gives, without looking for a face."""
    if is_array_file(source):
        return sum(map(len, array_blocks(source)))
    from realssa.media.video import Film

    return Film(source).frames


def _filmed_blocks(source: MediaFile) -> Iterator[Mouth]:
    from realssa.media.cropping import cropped_blocks
    from realssa.media.tracks import KEY_EVERY, follow_faces
    from realssa.media.video import Film

    film = Film(source)
    if film.is_mouth_crop:
        return (picture[None] for picture in film.pictures("gray"))
    tracks = follow_faces(film.key_pictures(KEY_EVERY), small_too=False)
    return cropped_blocks(film.pictures("gray"), _talker(tracks, film), BLANK)


def _talker(tracks: Sequence[FaceTrack], film: Film) -> MouthPath:
    from realssa.media.tracks import mouth_path

    source = film.source
    if not tracks:
        raise NoFaceError(source, "shows no face")
    paths = {track: mouth_path([track], film.frames, film.shots) for track in tracks}
    talker = max(tracks, key=lambda track: track.size_px * len(track.frames))
    if (seen := paths[talker].seen.mean()) < _LEAST_SEEN:
        raise NoFaceError(source, f"shows no face for {1 - seen:.0%} of its length")
    for other in tracks:
        if other is not talker and other.size_px > _RIVAL_SIZE * talker.size_px and paths[other].seen.mean() > 0.5:
            raise NoFaceError(source, "shows several faces, so the talker is unknown")
    report_gaps(~paths[talker].seen, source)
    return paths[talker]
