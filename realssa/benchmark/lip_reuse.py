"""Lip features for scoring, with no stretch of video encoded twice."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.ndimage
import torch
from numpy.typing import NDArray
from torch import Tensor

from realssa.benchmark.lips import Shown
from realssa.units import MOUTH_PX, Mouth

_MOST_BYTES = 2 << 30


class LipFeatures:
    """Gives what `encode` would give for the frames shown, as frames × width.

    Most encoders describe a frame from the `reach` frames on each side of it. So a still face needs a few frames
    encoded, and a clip that was encoded before needs only the places where it is cut or repeated.
    """

    def __init__(self, encode: Callable[[Mouth], Tensor], reach: int) -> None:
        self._encode, self._reach = encode, reach
        self._clips: dict[str, Tensor] = {}
        self._bytes = 0

    def __call__(self, shown: Shown) -> Tensor:
        if np.array_equal(shown.order, np.arange(len(shown.mouth))):
            return self._whole(shown)
        return self._spliced(shown) if self._is_local else self._encode(shown.frames)

    @cached_property
    def _is_local(self) -> bool:
        """Measured, as an encoder may also look further, through a recurrent layer or a norm over time."""
        span = 2 * self._reach + 2
        noise = np.random.default_rng(0).integers(256, size=(span, MOUTH_PX, MOUTH_PX), dtype=np.uint8)
        probe = Shown(noise, np.array([*range(span), *[0] * (span + 2)]))
        direct = self._encode(probe.frames)
        return bool((self._spliced(probe, self._encode(noise)) - direct).abs().max() <= 1e-4 * direct.abs().max())

    def _whole(self, shown: Shown) -> Tensor:
        if shown.key in self._clips:
            return self._clips[shown.key]
        features = self._encode(shown.mouth)
        if shown.key is not None:
            self._clips[shown.key] = features
            self._bytes += features.nbytes
            while self._bytes > _MOST_BYTES:
                self._bytes -= self._clips.pop(next(iter(self._clips))).nbytes
        return features

    def _spliced(self, shown: Shown, whole: Tensor | None = None) -> Tensor:
        windows = self._windows(shown.order)
        known = np.zeros(len(windows), bool)
        if shown.key is not None or whole is not None:
            whole = self._whole(shown) if whole is None else whole
            known = (windows == self._windows(np.arange(len(shown.mouth)))[shown.order]).all(axis=1)

        _, firsts, kinds = np.unique(windows, axis=0, return_index=True, return_inverse=True)
        first_alike = firsts[kinds.ravel()]
        needed = np.isin(np.arange(len(windows)), first_alike[~known])
        kept = scipy.ndimage.maximum_filter1d(needed, 2 * self._reach + 1, mode="constant")

        parts = [self._encode(shown.mouth[shown.order[kept]])] if kept.any() else []
        rows = np.where(known, kept.sum() + shown.order, np.cumsum(kept)[first_alike] - 1)
        return torch.cat(parts if whole is None else [*parts, whole])[torch.from_numpy(rows)]

    def _windows(self, order: NDArray[np.intp]) -> NDArray[np.intp]:
        """For each frame, the frames that its features depend on; −1 is beyond the clip's ends."""
        padded = np.pad(order, self._reach, constant_values=-1)
        return np.lib.stride_tricks.sliding_window_view(padded, 2 * self._reach + 1)
