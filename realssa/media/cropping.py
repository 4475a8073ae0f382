"""Cutting mouth crops along a path. Between key frames, optical flow follows what the straight path misses."""

import itertools
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from realssa.media.faces import Points, Square, cut
from realssa.media.tracks import KEY_EVERY, MouthPath
from realssa.media.video import Image
from realssa.units import MOUTH_PX, Mouth

_PATCH_PX = 40
_PATCH_SCALE = 3  # crop pixels to a patch pixel
_MIDDLE = np.full((1, 1, 2), (_PATCH_PX - 1) / 2, np.float32)
_FLOW_WINDOW_PX = (25, 25)


def cropped_blocks(pictures: Iterable[Image], path: MouthPath, before: Mouth) -> Iterator[Mouth]:
    """A crop of each grey picture. While the face is away its last crop is held, or `before` at the start."""
    crop = before
    for picture, centre, step, seen in refined(pictures, path):
        if seen:
            crop = cut(picture, Square(centre, step * MOUTH_PX), MOUTH_PX)[None]
        yield crop


def refined(pictures: Iterable[Image], path: MouthPath) -> Iterator[tuple[Image, complex, complex, bool]]:
    """Each picture with its values of `path`, the centre corrected by optical flow."""
    pictures, done = iter(pictures), 0
    for shot in (*path.shots, range(len(path.seen), len(path.seen))):
        yield from ((blank, 0j, 0j, False) for blank in itertools.islice(pictures, shot.start - done))
        for key, run in enumerate(_key_to_key(itertools.islice(pictures, len(shot)))):
            first = shot.start + key * KEY_EVERY
            span = slice(first, first + len(run))
            centre, step, seen = path.centre[span], path.step[span], path.seen[span]
            if len(run) > 1 and seen.all():
                centre = centre + step * _offsets(run, centre, step)
            yield from zip(run[:KEY_EVERY], centre, step, seen, strict=False)
        done = shot.stop


def _key_to_key(pictures: Iterable[Image]) -> Iterator[list[Image]]:
    """The pictures from each key frame up to and including the next."""
    run = []
    for picture in pictures:
        run.append(picture)
        if len(run) > KEY_EVERY:
            yield run
            run = [picture]
    yield run


def _offsets(run: list[Image], centre: Points, step: Points) -> Points:
    """How far the mouth is from `centre` in each picture, in crop pixels. On key frames that is zero."""
    side = step * _PATCH_PX * _PATCH_SCALE
    patches = [cut(picture, Square(*square), _PATCH_PX) for picture, *square in zip(run, centre, side, strict=True)]
    places = np.repeat(_MIDDLE, len(run), axis=0)
    for at in range(1, len(run)):
        place, found, _ = cv2.calcOpticalFlowPyrLK(
            patches[at - 1], patches[at], places[at - 1 : at], _MIDDLE.copy(), winSize=_FLOW_WINDOW_PX
        )
        if not found.all():
            return np.zeros_like(centre)
        places[at] = place
    offsets = _PATCH_SCALE * (places - _MIDDLE).astype(np.float64).view(np.complex128).ravel()
    return offsets - np.linspace(0, offsets[-1], len(run)) if len(run) > KEY_EVERY else offsets
