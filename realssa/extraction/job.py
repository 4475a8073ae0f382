"""From a video to one face's voice. Each pass streams, so memory does not grow with the video."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from torch import nn

from realssa.errors import RealssaError
from realssa.extraction.output import check_output, write_output
from realssa.extraction.separation import in_seconds, separate
from realssa.extraction.talker import talker_mouths
from realssa.media.audio import audio_blocks, in_blocks
from realssa.media.containers import UnusableError
from realssa.media.mouths import count_frames
from realssa.storage.atomic import writing_to
from realssa.terminal import progress
from realssa.units import FRAME_RATE, SAMPLE_RATE, Audio

_USUAL_RMS = (10 ** (-32 / 20), 10 ** (-14 / 20))  # around the level of training mixtures
_PEAK = 10 ** (-1 / 20)
_LENGTH_GAP_S = 0.5


def extract_voice(
    model: nn.Module, video: Path, out: Path, faces: Sequence[int] = (), mouth: Path | None = None
) -> None:
    """Write the voice of one face in `video` to `out`, on the video's timeline and at its level in the recording.

    `faces` counts from 1, left to right. `mouth` is a file that shows the talker, if `video` does not.
    """
    check_output(out, video, mouth)
    samples, rms = _survey(video)
    if mouth and abs((shown_s := count_frames(mouth) / FRAME_RATE) - samples / SAMPLE_RATE) > _LENGTH_GAP_S:
        raise RealssaError(
            f"{video} lasts {samples / SAMPLE_RATE:.1f} s, but {mouth} lasts {shown_s:.1f} s at {FRAME_RATE} frames a "
            "second. Give mouth frames of the same stretch, at that rate."
        )
    frames = talker_mouths(mouth or video, faces, out)
    gain = float(np.clip(rms, *_USUAL_RMS)) / rms
    seconds = in_seconds((gain * block for block in audio_blocks(video)), frames)
    out.parent.mkdir(parents=True, exist_ok=True)
    with writing_to(out), tempfile.TemporaryFile(dir=out.parent) as spool:
        for piece in separate(model, progress(seconds, "Extracting", math.ceil(samples / SAMPLE_RATE))):
            spool.write(piece.astype(np.float32).tobytes())
        level = _level(_replayed(spool), audio_blocks(video))
        write_output(out, video, (level * block for block in _replayed(spool)))


def _survey(source: Path) -> tuple[int, float]:
    """The number of samples, and their RMS."""
    samples, energy = 0, 0.0
    for block in audio_blocks(source):
        samples, energy = samples + len(block), energy + float(np.square(block, dtype=np.float64).sum())
    if not math.isfinite(energy):
        raise UnusableError(source, "holds NaN or infinite samples")
    if not energy:
        raise UnusableError(source, "is silent")
    return samples, math.sqrt(energy / samples)


def _replayed(spool: IO[bytes]) -> Iterator[Audio]:
    spool.seek(0)
    while chunk := spool.read(4 * SAMPLE_RATE):
        yield np.frombuffer(chunk, np.float32)


def _level(voice: Iterable[Audio], mixture: Iterable[Audio]) -> float:
    """The one gain that best fits the voice to the recording without clipping. An SI-SNR loss leaves it arbitrary."""
    shared, energy, peak = 0.0, 0.0, 0.0
    for block, heard in zip(voice, in_blocks(mixture, SAMPLE_RATE), strict=True):
        said = block.astype(np.float64)
        shared, energy = shared + float(said @ heard), energy + float(said @ said)
        peak = max(peak, float(np.abs(said).max()))
    if not math.isfinite(energy):
        raise RealssaError("The model's output holds NaN or infinity. Check the checkpoint.")
    return float(np.clip(shared / energy, -_PEAK / peak, _PEAK / peak)) if energy else 1.0
