"""Dry sources through impulse responses, by uniformly partitioned overlap-save convolution.

Short transforms stay in the processor's cache, and only the wanted stretch is computed. They are OpenCV's, which on
x86 take a third of scipy's time. A spectrum is packed: DC, then real and imaginary parts in turn, then Nyquist.
"""

import functools
import math
from collections.abc import Sequence

import numba
import numpy as np

from realssa.acoustics.loudness import OFFSET_DB, spectral_weights
from realssa.units import Audio

_SHORT_BLOCK, _LONG_BLOCK = 2048, 4096
_MOST_ON_ONE_THREAD = 98_000
"""For more values than this OpenCV starts threads, if it has any. A forked loader must not wait for those."""


def convolve(dry: Sequence[Audio], responses: Audio, samples: int, first: int = 0) -> Audio:
    """Sources × microphones × `samples`: each source at each microphone, from sample `first` after its start."""
    responses = responses[..., : first + samples]
    block = _block(responses)
    blocks, parts = math.ceil(samples / block), math.ceil(responses.shape[-1] / block)
    heard = np.zeros((*responses.shape[:2], blocks, block), np.float32)
    for signal, to_mics, at_mics in zip(dry, responses, heard, strict=True):
        # Frame j ends with output block j. Those wholly before or after the signal hold nothing.
        frames = range(max(1 - parts, -first // block), min(blocks, math.ceil((len(signal) - first) / block) + 1))
        if not frames:
            continue
        source = _spectra(signal, first + (frames.start - 1) * block, len(frames), block, 2 * block)
        for response, out in zip(to_mics, at_mics, strict=True):
            total = np.zeros((min(blocks, frames.stop + parts - 1), 2 * block), np.float32)
            _accumulate(source, frames.start, False, _spectra(response, 0, parts, block, block), total)
            out[: len(total)] = _transformed(total, inverse=True)[:, block:]
    return heard.reshape(*responses.shape[:2], -1)[..., :samples]


def period(responses: Audio, samples: int) -> int:
    """How long `babble`'s sources must be for a result of `samples`."""
    return math.ceil(samples / _block(responses)) * _block(responses)


def babble(dry: Sequence[Audio], responses: Audio, lufs: Sequence[float]) -> Audio:
    """Microphones × samples: the sum of sources that have been repeating for ever, each at its own loudness.

    Their reverberation is therefore built up from the first sample. Levels are ungated K-weighted energies at the
    first microphone, which the spectra give, so one inverse transform serves all sources.
    """
    block = _block(responses)
    blocks, parts = len(dry[0]) // block, math.ceil(responses.shape[-1] / block)
    totals = np.zeros((responses.shape[1], blocks, 2 * block), np.float32)
    for signal, to_mics, level in zip(dry, responses, lufs, strict=True):
        source = _spectra(signal, -block, blocks, block, 2 * block, repeats=True)
        rooms = [_spectra(response, 0, parts, block, block) for response in to_mics]
        gain = np.float32(math.sqrt(10 ** ((level - OFFSET_DB) / 10) / _power(source, rooms[0], _weights(block))))
        for room, total in zip(rooms, totals, strict=True):
            room *= gain
            _accumulate(source, 0, True, room, total)
    return np.array([_transformed(total, inverse=True)[:, block:] for total in totals]).reshape(len(totals), -1)


def convolve_each(pieces: Audio, responses: Audio) -> Audio:
    """Pieces × microphones × samples: each short piece through its own responses, in full."""
    samples = pieces.shape[-1] + responses.shape[-1] - 1
    size = 1 << (samples - 1).bit_length()
    sources = _transformed(np.pad(pieces, [(0, 0), (0, size - pieces.shape[-1])]))
    heard = np.zeros((responses.shape[1], len(pieces), size), np.float32)
    for to_mic, out in zip(responses.swapaxes(0, 1), heard, strict=True):
        rooms = _transformed(np.pad(to_mic, [(0, 0), (0, size - to_mic.shape[-1])]))
        for source, room, product in zip(sources, rooms, out, strict=True):
            _add_product(source, room, product)
        _transformed(out, inverse=True)
    return heard.swapaxes(0, 1)[..., :samples]


def _block(responses: Audio) -> int:
    return _SHORT_BLOCK if responses.shape[-1] <= 2 * _LONG_BLOCK else _LONG_BLOCK


def _spectra(signal: Audio, start: int, count: int, block: int, length: int, repeats: bool = False) -> Audio:
    """Of `count` stretches of `length` samples, a `block` apart from `start` on, each padded to two blocks."""
    rows = np.empty((count, 2 * block), np.float32)
    _cut(np.ascontiguousarray(signal), start, length, rows)
    if repeats:
        rows[0, :block] = signal[-block:]
    return _transformed(rows)


def _transformed(rows: Audio, inverse: bool = False) -> Audio:
    """The same array, transformed in place."""
    import cv2  # here, since reading stored sound does not need it

    flags = cv2.DFT_ROWS | (cv2.DFT_INVERSE | cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE if inverse else 0)
    step = len(rows) if cv2.getNumThreads() == 1 else max(1, _MOST_ON_ONE_THREAD // rows.shape[1])
    for first in range(0, len(rows), step):
        some = rows[first : first + step]
        cv2.dft(some, some, flags)
    return rows


@functools.cache
def _weights(block: int) -> Audio:
    return spectral_weights(2 * block)[1:-1].copy()


@numba.njit(cache=True, nogil=True)
def _cut(signal: Audio, start: int, length: int, rows: Audio) -> None:
    for number in range(len(rows)):
        row, first = rows[number], start + number * rows.shape[1] // 2
        part = signal[max(first, 0) : max(first + length, 0)]
        lead = max(-first, 0)
        row[:lead] = 0
        inside = row[lead:]
        for t in range(len(part)):
            inside[t] = part[t]
        inside[len(part) :] = 0


@numba.njit(cache=True, nogil=True)
def _accumulate(source: Audio, first_frame: int, repeats: bool, room: Audio, total: Audio) -> None:
    """Add to each block of `total` every part of the `room`, times the frame of the `source` that it acts on."""
    for block in range(len(total)):
        for part in range(len(room)):
            frame = block - part - first_frame
            if repeats or 0 <= frame < len(source):
                _add_product(source[frame % len(source)], room[part], total[block])


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _add_product(a: Audio, b: Audio, total: Audio) -> None:
    total[0] += a[0] * b[0]
    total[-1] += a[-1] * b[-1]
    for bin_ in range(len(total) // 2 - 1):
        real, imaginary = 2 * bin_ + 1, 2 * bin_ + 2
        ar, ai, br, bi = a[real], a[imaginary], b[real], b[imaginary]
        total[real] += ar * br - ai * bi
        total[imaginary] += ar * bi + ai * br


@numba.njit(cache=True, nogil=True, fastmath=True)
def _power(source: Audio, room: Audio, weights: Audio) -> float:
    """The weighted mean square of the source after the room, whose parts add in power."""
    return (weights * _bin_energies(source) * _bin_energies(room)).sum() / len(source)


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _bin_energies(spectra: Audio) -> Audio:
    squares = np.zeros(spectra.shape[1], np.float32)
    for number in range(len(spectra)):
        row = spectra[number]
        for k in range(len(row)):
            squares[k] += row[k] * row[k]
    return squares[1:-1:2] + squares[2:-1:2]
