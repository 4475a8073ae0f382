"""A talker's mouth on the mixture's timeline."""

import math

import numpy as np

from realssa.corpora import Store
from realssa.simulation.recipe import Recipe, Track
from realssa.units import SAMPLES_PER_FRAME, Mouth

REST_FRAMES = 6
"""The length of the stretch that a resting face repeats."""
_PAUSE_DB = -25
"""A frame whose sound is so far under the loudest one is a pause."""


def own_frames(frames: Mouth, first_frame: int, track: Track) -> Mouth:
    """The frames of a track, from its clip's `frames` from `first_frame` on."""
    first = min(track.start // SAMPLES_PER_FRAME - first_frame, len(frames) - 1)
    return frames[first : first + math.ceil(track.samples / SAMPLES_PER_FRAME)]


def in_step(frames: Mouth, track: Track, samples: int, rest_frame: int | None = None) -> Mouth:
    """A track's own `frames` in a mixture of `samples`.

    While the track is not heard, the lips go forth and back through the stretch at `rest_frame`, or else hold still.
    """
    if len(frames) * SAMPLES_PER_FRAME == samples and not (track.at or track.absent):
        return frames
    clock = np.arange(samples // SAMPLES_PER_FRAME) - track.at // SAMPLES_PER_FRAME
    if rest_frame is not None:
        turn = REST_FRAMES - 1
        resting = rest_frame + turn - np.abs(np.arange(len(clock)) % (2 * turn) - turn)
        clock = np.where(track.absent | (clock < 0) | (clock >= len(frames)), resting, clock)
    return frames.take(clock, axis=0, mode="clip")


def must_rest(recipe: Recipe) -> bool:
    """Whether the target is seen at any time without being heard."""
    return recipe.target.absent or recipe.target.samples < recipe.samples


def find_rest(recipe: Recipe, store: Store) -> int | None:
    """Where in the target's own frames the face is stillest: in a pause if there is one. None if it never rests."""
    if not must_rest(recipe):
        return None
    target = recipe.target
    sound = store.audio(target.clip, target.start, target.samples).reshape(-1, SAMPLES_PER_FRAME)
    energy = np.einsum("ij,ij->i", sound, sound)
    spoken_frames = np.convolve(energy > energy.max() * 10 ** (_PAUSE_DB / 10), np.ones(REST_FRAMES), "valid")
    movement = np.convolve(motion(own_frames(store.mouth(target.clip), 0, target)), np.ones(REST_FRAMES - 1), "valid")
    return int(np.lexsort((movement, spoken_frames > 0))[0])


def motion(frames: Mouth) -> np.ndarray:
    """The mean change of grey from each frame to the next, around the lips."""
    middle = frames[:, 24:72:2, 16:80].astype(np.int16)
    return np.abs(np.diff(middle, axis=0)).sum(axis=(1, 2), dtype=np.int32) / middle[0].size
