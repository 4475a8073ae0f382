"""Cutting clips on frame boundaries, so that lips stay in step with sound, and the seeded stream of crops."""

import operator
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from realssa.datasets import Dataset, Example, load
from realssa.errors import RealssaError
from realssa.models import heard
from realssa.models.lips import CROP_PX
from realssa.units import FRAME_RATE, MOUTH_PX, SAMPLES_PER_FRAME, Audio, Mouth, first_microphone

_QUIETEST_WINDOW_DB = -15
_FRESH_BLOCK = 512
_BORDER_PX = (MOUTH_PX - CROP_PX) // 2


def window(frames: int, length: int, rng: np.random.Generator | None) -> int:
    """The first frame of a random window of `length` frames; without a generator, of the middle one."""
    spare = max(frames - length, 0)
    return spare // 2 if rng is None else int(rng.integers(spare + 1))


def spoken_window(voice: Audio, length: int, rng: np.random.Generator | None) -> int:
    """As `window`; a random one is within 15 dB of the loudest, as SI-SNR against a pause teaches nothing."""
    frames = max(len(voice) // SAMPLES_PER_FRAME, length)
    if rng is None:
        return window(frames, length, None)
    by_frame = fitted(voice, frames).reshape(frames, -1)
    energy = np.convolve(np.einsum("ij,ij->i", by_frame, by_frame), np.ones(length), "valid")
    return int(rng.choice(np.flatnonzero(~(energy < energy.max() * 10 ** (_QUIETEST_WINDOW_DB / 10)))))


def fitted(audio: Audio, length: int) -> Audio:
    """A copy of the first `length` frames' worth of samples, with silence after the end."""
    piece = np.zeros((*audio.shape[:-1], length * SAMPLES_PER_FRAME), np.float32)
    there = audio[..., : piece.shape[-1]]
    piece[..., : there.shape[-1]] = there
    return piece


def cut_stems(
    example: Example, stems: Iterable[str], start: int, length: int, microphones: int | None = None
) -> dict[str, Audio]:
    """`length` frames of each stem from frame `start`, at the first microphone.

    The mixture keeps all its microphones, or is what a model with so many `microphones` hears.
    """
    cut = {stem: example.cropped(stem, start, length) for stem in stems}
    if microphones:
        cut["mixture"] = heard(cut["mixture"], microphones)
    for stem in cut.keys() - {"mixture"}:
        cut[stem] = first_microphone(cut[stem], 2 if stem == "near" else 1)
    return {stem: fitted(audio, length) for stem, audio in cut.items()}


def cut_frames(frames: np.ndarray, start: int, length: int) -> np.ndarray:
    """`length` entries of the first axis from `start`. The last one is held after the clip's end."""
    return frames.take(np.arange(start, start + length), axis=0, mode="clip")


def augment(frames: Mouth, rng: np.random.Generator) -> Mouth:
    """One random shift and left-right flip for the whole clip: a lip encoder's 88 × 88 centre is then a random crop."""
    top, left = (window(MOUTH_PX, CROP_PX, rng) for _ in range(2))
    frames = frames[:, top : top + CROP_PX, left : left + CROP_PX]
    border = (_BORDER_PX, _BORDER_PX)
    return np.pad(frames[:, :, ::-1] if rng.random() < 0.5 else frames, ((0, 0), border, border), "edge")


class ExampleStream:
    """Endless examples, each with a generator. Entry `i` depends only on the seed and `i`, not on who asks or when.

    Stored mixtures are visited in shuffled passes. With `fresh`, each is a new mixture of the set's sources.
    With `weights`, a pass visits each stored mixture in proportion to its weight.
    """

    def __init__(self, data: Dataset, seed: int, fresh: bool, weights: np.ndarray | None = None) -> None:
        self.data, self.seed, self.fresh, self._weights = data, seed, fresh, weights
        self._block = -1
        self._examples: Sequence[Example] = data
        self._order = np.arange(_FRESH_BLOCK if fresh else len(data))

    def __getitem__(self, index: int) -> tuple[Example, np.random.Generator]:
        block, place = divmod(index, len(self._order))
        if block != self._block:
            rng = np.random.default_rng([self.seed, 0, block])
            if self.fresh:
                self._examples = self.data.fresh(int(rng.integers(2**62)), _FRESH_BLOCK)
            self._block, self._order = block, rng.permutation(len(self._order))
            if self._weights is not None:
                ends = np.cumsum(self._weights) / self._weights.mean()
                self._order = np.searchsorted(ends[:-1], self._order + rng.random(), "right")
        return self._examples[int(self._order[place])], np.random.default_rng([self.seed, 1, index])


class Crops(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Random crops for a training loop of your own, one for each item of the set. Any `DataLoader` takes it.

    `data` is a data set or its folder; of one with several splits, the train split is taken. A crop is a dictionary
    of `mixture` (float32 [L], or [M, L] from M microphones), `target` (float32 [L], at the first microphone) and
    `mouth` (uint8 [F, 96, 96]). F is `seconds` × 25, and L is 640 × F. With `fresh`, each crop is of a new mixture
    of the split's sources, which needs the corpora. Crops depend only on `seed`, the index and `set_epoch`.

    >>> crop = Crops("realssa-data", seconds=1)[0]
    >>> tuple(crop["mixture"].shape), tuple(crop["mouth"].shape)
    ((16000,), (25, 96, 96))
    """

    def __init__(self, data: Dataset | Path | str, seconds: float = 2, fresh: bool = False, seed: int = 0) -> None:
        if not 0.5 / FRAME_RATE < seconds <= 60 or seed < 0:
            raise RealssaError(f"Crops takes 0.04 to 60 seconds and a seed from 0; it was given {seconds} and {seed}.")
        if not isinstance(data, Dataset):
            whole = load(data)
            data = load(data, "train") if len(whole.splits) > 1 else whole
        elif data.table["split"].nunique() > 1:
            data = data[data.table["split"] == "train"]
        if not (len(data) and data.has_reference):
            raise RealssaError(f"{data.name} has no training items with a clean target. Give another set or split.")
        self.data, self.frames = data, round(seconds * FRAME_RATE)
        self._stream = ExampleStream(data, seed, fresh)
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # persistent workers see it change
        if fresh:
            self[0]  # refuses now if the set has no recipes, or its corpora are gone

    def set_epoch(self, epoch: int) -> None:
        """Call this before each pass over the crops, to get other ones."""
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        example, rng = self._stream[int(self._epoch) * len(self) + range(len(self))[operator.index(index)]]
        start = spoken_window(example.voice, self.frames, rng)
        crop = cut_stems(example, ("mixture", "target"), start, self.frames)
        mouth = cut_frames(example.mouth, start, self.frames)
        return {name: torch.from_numpy(array) for name, array in (crop | {"mouth": mouth}).items()}
