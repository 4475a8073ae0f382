"""Following faces through a video. Points are placed on key frames only; `cropping` fills in between them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from realssa.media.faces import Face, Points, Square, cut, face_finder
from realssa.media.video import Image, KeyPicture

KEY_EVERY = 8
"""Frames from one key frame to the next."""

_DETECT_EVERY = 16  # frames between searches for new faces
_COARSE_PX, _FINE_PX = 128, 640  # picture sizes for the detector
_SMOOTH_FRAMES = 13  # scale and tilt are averaged over half a second
_BRIDGED_FRAMES = 16  # a shorter loss is a missed detection, not an absence
_FLEETING_FRAMES = 16  # a face that shows for less is a false alarm or a passer-by
_THUMBNAIL_PX = 160
_LOOK_PX = 24
_ALIKE = 0.87  # on GRID, one person correlates above this and two people below


class MouthPath(NamedTuple):
    """For each frame: the mouth's centre, `Face.step`, and whether the face shows."""

    centre: Points
    step: Points
    seen: NDArray[np.bool_]
    shots: Sequence[range]


@dataclass(eq=False)
class FaceTrack:
    """One face, at the key frames where it shows."""

    thumbnail: Image
    look: NDArray[np.float32]
    frames: list[int] = field(default_factory=list)
    faces: list[Face] = field(default_factory=list)

    @property
    def size_px(self) -> float:
        return float(np.median([abs(face.square.side) for face in self.faces]))


def follow_faces(key_pictures: Iterable[KeyPicture], every: int = KEY_EVERY, small_too: bool = True) -> list[FaceTrack]:
    """The faces in a video, from left to right, given the first and every `every`-th picture of each shot.

    Without `small_too`, faces that are small in the picture are looked for only while no large one shows.
    """
    finder = face_finder()
    tracks: list[FaceTrack] = []
    live: dict[FaceTrack, Face] = {}
    frame = shot_start = 0
    for frame, picture, starts_shot in key_pictures:
        if starts_shot:
            shot_start, live = frame, {}
        before, live = live, {}
        for track, last in before.items():
            if (face := finder.locate(picture, last.square)) and _is_free(face.square, live.values()):
                live[track] = face
        if not live or len(live) < len(before) or (frame - shot_start) % _DETECT_EVERY == 0:
            coarse = [] if small_too else finder.detect(picture, _COARSE_PX)
            for square in coarse or finder.detect(picture, _FINE_PX):
                if _is_free(square, live.values()) and (rough := finder.locate(picture, square)):
                    face = finder.locate(picture, rough.square) or rough
                    live[_track_for(face, picture, tracks, live)] = face
        for track, face in live.items():
            track.frames.append(frame)
            track.faces.append(face)
    lasting = [track for track in tracks if len(track.frames) * every >= min(_FLEETING_FRAMES, frame / 2)]
    return sorted(lasting, key=lambda track: float(np.median([face.mouth.real for face in track.faces])))


def mouth_path(tracks: Iterable[FaceTrack], frames: int, shots: Sequence[range]) -> MouthPath:
    """Where the mouth is in each of `frames` frames. Several tracks are taken as one person at different times."""
    faces = {frame: face for track in tracks for frame, face in zip(track.frames, track.faces, strict=True)}
    keys = np.array(sorted(faces))
    centre, step = np.zeros((2, frames), np.complex128)
    seen = np.zeros(frames, bool)
    for shot in shots:
        inside = keys[keys.searchsorted(shot.start) : keys.searchsorted(shot.stop)]
        for run in filter(len, np.split(inside, np.flatnonzero(np.diff(inside) > _BRIDGED_FRAMES) + 1)):
            span = np.arange(run[0], min(run[-1] + KEY_EVERY, shot.stop))
            steps = np.pad(np.interp(span, run, [faces[key].step for key in run]), _SMOOTH_FRAMES // 2, "edge")
            step[span] = np.convolve(steps, np.ones(_SMOOTH_FRAMES) / _SMOOTH_FRAMES, "valid")
            centre[span] = np.interp(span, run, [faces[key].mouth for key in run])
            seen[span] = True
    return MouthPath(centre, step, seen, shots)


def _is_free(square: Square, taken: Iterable[Face]) -> bool:
    return all(_distance(square, face.square) > 0.35 for face in taken)


def _distance(one: Square, other: Square) -> float:
    """Between centres, in units of the larger side."""
    return abs(one.centre - other.centre) / max(abs(one.side), abs(other.side))


def _track_for(face: Face, picture: Image, tracks: list[FaceTrack], live: dict[FaceTrack, Face]) -> FaceTrack:
    """The lost track that `face` resumes, because it looks the same or is in the same place; else a new one."""
    look = _look(picture, face.square)
    lost = [track for track in tracks if track not in live]
    likeness = {track: float(look @ track.look) for track in lost}
    fitting = [each for each in lost if likeness[each] > _ALIKE or _distance(face.square, each.faces[-1].square) < 0.75]
    if fitting:
        return max(fitting, key=likeness.__getitem__)
    tracks.append(FaceTrack(cut(picture, face.square, _THUMBNAIL_PX), look))
    return tracks[-1]


def _look(picture: Image, square: Square) -> NDArray[np.float32]:
    """The middle of the face as a unit vector, so that a dot product is a correlation."""
    patch = cut(picture, Square(square.centre, 0.65 * square.side), _LOOK_PX).astype(np.float32)
    patch -= patch.mean(axis=(0, 1))
    return patch.ravel() / np.float32(np.linalg.norm(patch) + 1e-6)
