"""New voices and faces from a set's own, so that a model learns to follow lips, and not to recognise its speakers."""

from collections import Counter
from collections.abc import Mapping

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft

from realssa.datasets import Dataset, Example
from realssa.training.crops import cut_frames, cut_stems, spoken_window
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME, Audio, Mouth

_SPEED = 1.12
_COLOUR_DB, _COLOUR_BANDS = 6.0, 8
_OFFSET_FRAMES = 8
_ZOOM, _STRETCH, _TURN_DEGREES, _SHIFT_PX = 1.16, 1.1, 8.0, 5.0
_GAMMA, _CONTRAST = 1.5, 1.5


def clip_weights(data: Dataset) -> NDArray[np.float64]:
    """How often to visit each mixture, so that a clip that is in n mixtures counts about √n times, and not n times.

    Near talkers from the targets' corpus count as targets do. Otherwise a voice would tell which of the two it is.
    """
    casts = [[own, *near] for own, near in zip(data.target_clips(), data.near_target_clips(), strict=True)]
    uses = Counter(clip for cast in casts for clip in cast)
    return np.array([sum(uses[clip] ** -0.5 for clip in cast) / len(cast) for cast in casts])


def varied_crop(
    example: Example, stems: list[str], frames: int, microphones: int, rng: np.random.Generator
) -> tuple[dict[str, Audio], Mouth]:
    """A crop's stems and lips, at another speed, pitch and colour.

    Where the target can be taken out of the mixture whole, the rest gets changes of its own and moves in time.
    An array keeps its speed, which would change the delays between its microphones.
    """
    own = frames if microphones > 1 else round(frames * _factor(_SPEED, rng))
    start = spoken_window(example.voice, own, rng)
    if microphones == 1 and example.recipe is not None and example.recipe.reference == "reverberant":
        sound = _remixed(example, stems, range(start, start + own), frames, rng)
    else:
        sound = _replayed(cut_stems(example, stems, start, own, microphones), frames, rng)
    shown = ((np.arange(frames) + 0.5) * own / frames).astype(int)
    return sound, cut_frames(example.mouth, start, own)[shown]


def restyled(frames: Mouth, rng: np.random.Generator) -> Mouth:
    """The whole clip under one random zoom, stretch, turn, shift, flip, gamma and contrast."""
    centre = np.full(2, (MOUTH_PX - 1) / 2)
    turn = cv2.getRotationMatrix2D((0, 0), rng.uniform(-1, 1) * _TURN_DEGREES, _factor(_ZOOM, rng))[:, :2]
    linear = turn * [rng.choice([-1, 1]), _factor(_STRETCH, rng)]
    mapping = np.column_stack([linear, centre - linear @ centre + rng.uniform(-1, 1, 2) * _SHIFT_PX])
    moved = np.empty(frames.shape, np.uint8)
    for frame, place in zip(frames, moved, strict=True):
        cv2.warpAffine(frame, mapping, (MOUTH_PX, MOUTH_PX), place, borderMode=cv2.BORDER_REPLICATE)
    greys = np.linspace(0, 1, 256) ** _factor(_GAMMA, rng)
    middle = greys[int(frames[0].mean())]
    greys = 255 * (middle + (greys - middle) * _factor(_CONTRAST, rng))
    rows = cv2.LUT(moved.reshape(-1, MOUTH_PX), greys.clip(0, 255).round().astype(np.uint8))
    return np.asarray(rows, np.uint8).reshape(frames.shape)


def _remixed(example: Example, stems: list[str], own: range, frames: int, rng: np.random.Generator) -> dict[str, Audio]:
    """The target from the frames `own`, and all else from frames nearby. One cut serves both, as it may be rendered."""
    length = round(frames * _factor(_SPEED, rng))
    start = (own.start + own.stop - length) // 2 + int(rng.integers(-_OFFSET_FRAMES, _OFFSET_FRAMES + 1))
    start = max(0, min(start, len(example.voice) // SAMPLES_PER_FRAME - length))
    first = min(start, own.start)
    cut = cut_stems(example, stems, first, max(start + length, own.stop) - first, microphones=1)
    target = cut.pop("target")
    cut["mixture"] -= target

    def part(audio: Audio, begin: int, count: int) -> Audio:
        return audio[..., (begin - first) * SAMPLES_PER_FRAME :][..., : count * SAMPLES_PER_FRAME]

    voice = _replayed({"target": part(target, own.start, len(own))}, frames, rng)
    rest = _replayed({stem: part(audio, start, length) for stem, audio in cut.items()}, frames, rng)
    return rest | voice | {"mixture": rest["mixture"] + voice["target"]}


def _replayed(stems: Mapping[str, Audio], frames: int, rng: np.random.Generator) -> dict[str, Audio]:
    """The stems, played in `frames` through one random equaliser. The first keeps its power."""
    samples = frames * SAMPLES_PER_FRAME
    spectra = {stem: fft.rfft(audio, norm="forward")[..., : samples // 2 + 1] for stem, audio in stems.items()}
    power = np.abs(np.atleast_2d(next(iter(spectra.values())))[0]) ** 2 + 1e-30
    knots_db = rng.uniform(-1, 1, _COLOUR_BANDS) * _COLOUR_DB
    gain = 10 ** (np.interp(np.linspace(0, 1, len(power)) ** 0.5, np.linspace(0, 1, _COLOUR_BANDS), knots_db) / 20)
    gain = (gain / np.average(gain**2, weights=power) ** 0.5).astype(np.float32)
    return {stem: fft.irfft(spectrum * gain, samples, norm="forward") for stem, spectrum in spectra.items()}


def _factor(most: float, rng: np.random.Generator) -> float:
    """From 1 / `most` to `most`, even on a log scale."""
    return float(most ** rng.uniform(-1, 1))
