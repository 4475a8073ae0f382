"""Sound in any container → mono samples at 16 kHz, and samples → sound files."""

from __future__ import annotations

import functools
import io
import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from realssa.errors import RealssaError
from realssa.media.containers import MediaFile, UnusableError, remark
from realssa.storage.atomic import write_atomically
from realssa.units import SAMPLE_RATE, Audio

if TYPE_CHECKING:
    from av import AudioFrame

type Channel = Literal["mean", "first"]

_BLOCK = 1 << 16
_OFFSET_WINDOW, _OFFSET_DEVIATIONS = 4096, 5
_SLIP_S = 0.015  # a timestamp further than this from the count of samples marks a real gap or overlap
_OPPOSED = -0.7  # a correlation that the microphones of a stereo pair never reach
_SEEK_MARGIN_S = 1.0  # lets a lossy decoder settle before the wanted part


class Level:
    """The range, power and constant offset of a recording that is given block by block."""

    def __init__(self) -> None:
        self.samples, self.lowest, self.highest = 0, np.float32(np.inf), np.float32(-np.inf)
        self._sum = self._squares = 0.0
        self._means: list[np.ndarray] = []

    def add(self, block: Audio) -> None:
        if len(block):
            self.samples += len(block)
            self.lowest, self.highest = min(self.lowest, block.min()), max(self.highest, block.max())
            starts, precise = np.arange(0, len(block), _OFFSET_WINDOW), block.astype(np.float64)
            self._means.append(np.add.reduceat(precise, starts) / np.diff(starts, append=len(block)))
            self._sum += float(precise.sum())
            self._squares += float(np.einsum("t,t", precise, precise))

    @property
    def offset(self) -> float:
        """The median of short windows' means, so that a bang does not give the silence around it an offset.

        It is zero where chance could explain it, so that a clean recording stays exactly as it is.
        """
        median = float(np.median(np.concatenate(self._means))) if self._means else 0.0
        return median if abs(median) * self.samples > _OFFSET_DEVIATIONS * math.sqrt(self._squares) else 0.0

    @property
    def power(self) -> float:
        """The mean square, without the offset."""
        return (self._squares - 2 * self.offset * self._sum) / self.samples + self.offset**2


def read_audio(path: MediaFile, channel: Channel = "mean") -> Audio:
    """All the sound of a file, at its own level. In a video, sample 0 is the time of mouth frame 0."""
    return np.concatenate([np.zeros(0, np.float32), *audio_blocks(path, channel)])


def audio_blocks(
    source: MediaFile, channel: Channel = "mean", span_s: tuple[float, float] | None = None, literal: bool = False
) -> Iterator[Audio]:
    """`read_audio` a few seconds at a time, for files of any length. `span_s` keeps only (start, end).

    `literal` reads as for data sets of format 1: the first sound track, its own clock and its channels' plain mean.
    """
    blocks = _mono_at_our_rate(_native_runs(source, channel, span_s[0] if span_s else 0.0, literal), literal)
    if span_s is None:
        yield from blocks
        return
    left = round((span_s[1] - span_s[0]) * SAMPLE_RATE)
    while left > 0 and (block := next(blocks, None)) is not None:
        yield block[:left]
        left -= len(block)


def write_audio(path: Path, samples: Audio) -> None:
    """Write samples (time on the last axis) in the format that the suffix names. WAV is float, so it never clips."""
    import soundfile

    kind = path.suffix[1:].upper()
    if kind not in soundfile.available_formats():
        raise RealssaError(f"Cannot write sound to {path}. End the name in .wav, .flac or .ogg.")
    file = io.BytesIO()  # soundfile cannot report a full disk
    soundfile.write(file, np.asarray(samples).T, SAMPLE_RATE, "FLOAT" if kind == "WAV" else None, format=kind)
    write_atomically(path, file.getvalue())


def fitted(signal: Audio, samples: int) -> Audio:
    """Cut, or filled with silence, to `samples`."""
    missing = samples - signal.shape[-1]
    return np.pad(signal, [(0, 0)] * (signal.ndim - 1) + [(0, missing)]) if missing > 0 else signal[..., :samples]


def in_blocks(pieces: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The same values along the first axis, regrouped into blocks of `size`. The last may be shorter."""
    held: list[np.ndarray] = []
    count = 0
    for piece in pieces:
        held.append(piece)
        count += len(piece)
        if count >= size:
            joined = np.concatenate(held)
            count %= size
            yield from (joined[at : at + size] for at in range(0, len(joined) - count, size))
            held = [joined[len(joined) - count :]]
    if count:
        yield np.concatenate(held)


def _native_runs(source: MediaFile, channel: Channel, start_s: float, literal: bool) -> Iterator[tuple[int, Audio]]:
    """(rate, channels × samples) from `start_s` on. Beside a picture, gaps become silence and overlaps go."""
    from realssa.media.timeline import timeline_of

    with timeline_of(source, literal) as timeline:
        stream, tracks = timeline.sound, list(timeline.container.streams.audio)
        if stream is None:
            raise UnusableError(source, "has no sound track")
        if len(tracks) > 1:
            name = f"track {tracks.index(stream) + 1}" + f" ({stream.language})" * (
                stream.language not in (None, "und")
            )
            remark(source, "tracks", f"has {len(tracks)} sound tracks. Its default, {name}, is used")
        follow_stamps = timeline.picture is not None
        clock_s = timeline.origin_s + start_s
        if start_s > _SEEK_MARGIN_S and not timeline.joins:
            timeline.container.seek(int((clock_s - _SEEK_MARGIN_S) / float(stream.time_base)), stream=stream)
        placed = not (start_s or follow_stamps)
        for frame in timeline.frames(stream):
            rate, samples = frame.sample_rate, _rows(frame, channel)
            slip_s = 0.0 if frame.time is None else frame.time - clock_s
            if not placed or (follow_stamps and abs(slip_s) > _SLIP_S):
                slip = round(slip_s * rate)
                for at in range(0, slip, _BLOCK):
                    yield rate, np.zeros((len(samples), min(_BLOCK, slip - at)), np.float32)
                samples = samples[:, max(-slip, 0) :]
                clock_s += max(slip, 0) / rate
                placed = samples.size > 0
            clock_s += samples.shape[1] / rate
            yield rate, samples


def _rows(frame: AudioFrame, channel: Channel) -> Audio:
    raw = frame.to_ndarray()
    rows = raw if frame.format.is_planar else raw.reshape(frame.samples, -1).T
    samples = (rows if channel == "mean" else rows[:1]).astype(np.float32, order="C")
    if raw.dtype.kind != "f":
        samples /= np.float32(2.0 ** (8 * raw.itemsize - 1))
    return samples - np.float32(1) if raw.dtype.kind == "u" else samples


def _mono_at_our_rate(runs: Iterable[tuple[int, Audio]], literal: bool) -> Iterator[Audio]:
    import soxr

    for (rate, _), group in itertools.groupby(runs, key=lambda run: (run[0], len(run[1]))):
        channels = (block.T for block in in_blocks((samples.T for _, samples in group), _BLOCK))
        blocks = (_mean(block) for block in (channels if literal else _in_phase(channels)))
        if rate == SAMPLE_RATE:
            yield from blocks
            continue
        resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1)
        yield from map(resampler.resample_chunk, blocks)
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _in_phase(blocks: Iterable[Audio]) -> Iterator[Audio]:
    """Turn over each channel that has so far been the opposite of the first, as from a miswired cable."""
    shared, energy = np.zeros(1), np.zeros(1)
    for block in blocks:
        if len(block) > 1:
            varying = block - block.mean(axis=1, keepdims=True)
            shared = shared + np.einsum("ct,t->c", varying, varying[0])
            energy = energy + np.einsum("ct,ct->c", varying, varying)
            block[shared < _OPPOSED * np.sqrt(energy * energy[0])] *= -1
        yield block


def _mean(channels: Audio) -> Audio:
    return functools.reduce(np.add, channels) / np.float32(len(channels))
