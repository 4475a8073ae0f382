"""Cutting clips on frame boundaries, so that lips stay in step with sound, and the seeded stream of crops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from realssa.datasets import Dataset, Example
from realssa.models.lips import CROP_PX
from realssa.training.objective import Cut
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME, Audio, Mouth

_QUIETEST_WINDOW_DB = -15
_FRESH_BLOCK = 512


def window(frames: int, length: int, rng: np.random.Generator | None) -> int:
    """The first frame of a random window of `length` frames; without a generator, of the middle one."""
    spare = max(frames - length, 0)
    return spare // 2 if rng is None else int(rng.integers(spare + 1))


def spoken_window(target: Audio, length: int, rng: np.random.Generator) -> int:
    """As `window`, among those within 15 dB of the loudest. SI-SNR against a pause teaches nothing."""
    frames = max(len(target) // SAMPLES_PER_FRAME, length)
    by_frame = cut_audio(target, 0, frames).reshape(frames, -1)
    energy = np.convolve(np.einsum("ij,ij->i", by_frame, by_frame), np.ones(length), "valid")
    return int(rng.choice(np.flatnonzero(~(energy < energy.max() * 10 ** (_QUIETEST_WINDOW_DB / 10)))))


def cut_audio(audio: Audio, start: int, length: int) -> Audio:
    """`length` frames' worth of samples from frame `start`, with silence after the clip's end."""
    piece = np.zeros((*audio.shape[:-1], length * SAMPLES_PER_FRAME), np.float32)
    there = audio[..., start * SAMPLES_PER_FRAME : (start + length) * SAMPLES_PER_FRAME]
    piece[..., : there.shape[-1]] = there
    return piece


def cut_frames(frames: np.ndarray, start: int, length: int) -> np.ndarray:
    """`length` entries of the first axis from `start`. The last one is held after the clip's end."""
    return frames.take(np.arange(start, start + length), axis=0, mode="clip")


def augment(frames: Mouth, rng: np.random.Generator | None) -> Mouth:
    """One random 88 × 88 crop and left-right flip for the whole clip; without a generator, the centre."""
    top, left = (window(MOUTH_PX, CROP_PX, rng) for _ in range(2))
    frames = frames[:, top : top + CROP_PX, left : left + CROP_PX]
    return np.ascontiguousarray(frames[:, :, ::-1] if rng is not None and rng.random() < 0.5 else frames)


class Crops:
    """An endless stream of training items. Item `i` depends only on the seed and `i`, never on who loads it or when.

    Stored mixtures are visited in shuffled passes. With `fresh`, each item is a new mixture of the set's sources.
    """

    def __init__(self, data: Dataset, cut: Cut, seed: int, fresh: bool) -> None:
        self.data, self.cut, self.seed, self.fresh = data, cut, seed, fresh
        self._block = -1
        self._examples: Sequence[Example] = data
        self._order = np.arange(_FRESH_BLOCK if fresh else len(data))

    def __getitem__(self, index: int) -> dict[str, Any]:
        block, place = divmod(index, len(self._order))
        if block != self._block:
            rng = np.random.default_rng([self.seed, 0, block])
            if self.fresh:
                self._examples = self.data.fresh(int(rng.integers(2**62)), _FRESH_BLOCK)
            self._block, self._order = block, rng.permutation(len(self._order))
        return self.cut(self._examples[int(self._order[place])], np.random.default_rng([self.seed, 1, index]))


class Clips:
    """Validation items, in one fixed shuffled order, so that any leading part is a fair sample."""

    def __init__(self, data: Dataset, cut: Cut) -> None:
        self.data, self.cut = data, cut
        self._order = np.random.default_rng(0).permutation(len(data))

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.cut(self.data[int(self._order[index])], None)
