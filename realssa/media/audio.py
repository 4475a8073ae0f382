"""Sound in any container → mono samples at 16 kHz, and samples → sound files."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from realssa.errors import RealssaError
from realssa.media.containers import Source, UnusableError, opened, origin_s, picture_stream
from realssa.storage.atomic import write_atomically
from realssa.units import SAMPLE_RATE, Audio

if TYPE_CHECKING:
    from av import AudioFrame

Channel = Literal["mean", "first"]

_BLOCK = 1 << 16
_SLIP_S = 0.015  # a timestamp further than this from the count of samples marks a real gap or overlap
_SEEK_MARGIN_S = 1.0  # lets a lossy decoder settle before the wanted part


def read_audio(path: Source, channel: Channel = "mean") -> Audio:
    """All the sound of a file, at its own level. In a video, sample 0 is the time of mouth frame 0."""
    return np.concatenate([np.zeros(0, np.float32), *audio_blocks(path, channel)])


def audio_blocks(
    source: Source, channel: Channel = "mean", span_s: tuple[float, float] | None = None
) -> Iterator[Audio]:
    """`read_audio` a few seconds at a time, for files of any length. `span_s` keeps only (start, end)."""
    blocks = _resampled(_native_runs(source, channel, span_s[0] if span_s else 0.0))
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


def _native_runs(source: Source, channel: Channel, start_s: float) -> Iterator[tuple[int, Audio]]:
    """(rate, samples) from `start_s` on. Beside a picture, timestamps rule: gaps become silence and overlaps go."""
    with opened(source) as container:
        if not container.streams.audio:
            raise UnusableError(source, "has no sound track")
        stream = container.streams.audio[0]
        follow_stamps = picture_stream(container) is not None
        clock_s = origin_s(container) + start_s
        if start_s > _SEEK_MARGIN_S:
            container.seek(int((clock_s - _SEEK_MARGIN_S) / (stream.time_base or 1)), stream=stream)
        placed = not (start_s or follow_stamps)
        for frame in container.decode(stream):
            rate, samples = frame.sample_rate, _mono(frame, channel)
            slip_s = 0.0 if frame.time is None else frame.time - clock_s
            if not placed or (follow_stamps and abs(slip_s) > _SLIP_S):
                slip = round(slip_s * rate)
                yield from ((rate, np.zeros(min(_BLOCK, slip - at), np.float32)) for at in range(0, slip, _BLOCK))
                samples = samples[max(-slip, 0) :]
                clock_s += max(slip, 0) / rate
                placed = len(samples) > 0
            clock_s += len(samples) / rate
            yield rate, samples


def _mono(frame: AudioFrame, channel: Channel) -> Audio:
    raw = frame.to_ndarray()
    rows = raw if frame.format.is_planar else raw.reshape(frame.samples, -1).T
    samples = rows[0].astype(np.float32)
    mixed = len(rows) if channel == "mean" else 1
    for row in rows[1:mixed]:
        samples += row
    full_scale = 1.0 if raw.dtype.kind == "f" else 2.0 ** (8 * raw.itemsize - 1)
    samples /= np.float32(mixed * full_scale)
    return samples - np.float32(1) if raw.dtype.kind == "u" else samples


def _resampled(runs: Iterable[tuple[int, Audio]]) -> Iterator[Audio]:
    import soxr

    for rate, group in itertools.groupby(runs, key=lambda run: run[0]):
        blocks = in_blocks((samples for _, samples in group), _BLOCK)
        if rate == SAMPLE_RATE:
            yield from blocks
            continue
        resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1)
        yield from map(resampler.resample_chunk, blocks)
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
