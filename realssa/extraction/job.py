"""From a video to one face's voice. Each pass streams, so memory does not grow with the video."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from torch import nn

from realssa.errors import RealssaError
from realssa.extraction.output import check_output, write_output
from realssa.extraction.separation import in_seconds, separate
from realssa.extraction.talker import Faces, face_file, talkers_mouths
from realssa.media.audio import Level, audio_blocks, in_blocks
from realssa.media.containers import UnusableError
from realssa.media.mouths import count_frames
from realssa.models import microphones_of
from realssa.storage.atomic import writing_to
from realssa.terminal import progress
from realssa.units import FRAME_RATE, SAMPLE_RATE, Audio, Mouth

_USUAL_RMS = (10 ** (-32 / 20), 10 ** (-14 / 20))  # around the level of training mixtures
_PEAK = 10 ** (-1 / 20)
_LENGTH_GAP_S = 0.5


def extract_voice(
    model: nn.Module, video: Path | str, out: Path | str, faces: Faces = (), mouth: Path | str | None = None
) -> list[Path]:
    """Write the voice of one face in `video` to `out`, on the video's timeline and at its level in the recording.

    `faces` counts from 1, left to right. With `faces="all"`, face N's voice goes to `OUT.face-N.wav` or the like.
    `mouth` is a file that shows the talker, if `video` does not. Returns the files that were written.

    >>> import numpy, realssa, soundfile
    >>> example = realssa.load("realssa-data", "test")[0]
    >>> soundfile.write("mixture.wav", example.mixture, 16_000)
    >>> numpy.save("mouth.npy", example.mouth)
    >>> written = extract_voice(realssa.models.create("tiny"), "mixture.wav", "voice.wav", mouth="mouth.npy")
    >>> soundfile.info(written[0]).frames == len(example.mixture)
    True
    """
    video, out, mouth = Path(video), Path(out), Path(mouth) if mouth else None
    check_output(out, video, mouth)
    if (microphones := microphones_of(model)) > 1:
        raise RealssaError(
            f"This model hears {microphones} microphones, and extract reads a recording as one. "
            "Use a model for one microphone, or give the array's channels to realssa.Stream."
        )
    level = _survey(video)
    sound_s = level.samples / SAMPLE_RATE
    if mouth and abs((shown_s := count_frames(mouth) / FRAME_RATE) - sound_s) > _LENGTH_GAP_S:
        raise RealssaError(
            f"{video} lasts {sound_s:.1f} s, but {mouth} lasts {shown_s:.1f} s at {FRAME_RATE} frames a "
            "second. Give mouth frames of the same stretch, at that rate."
        )
    talkers = talkers_mouths(mouth or video, faces, out)
    files = [face_file(out, number + 1) for number in range(len(talkers))] if faces == "all" else [out]
    for file in files:
        check_output(file, video, mouth)
    for file, frames in zip(files, talkers, strict=True):
        _extract(model, video, level, frames, file)
    return files


def _extract(model: nn.Module, video: Path, level: Level, frames: Iterable[Mouth], out: Path) -> None:
    offset, rms = level.offset, math.sqrt(level.power)
    gain = float(np.clip(rms, *_USUAL_RMS)) / rms
    seconds = in_seconds((gain * (block - offset) for block in audio_blocks(video)), frames)
    out.parent.mkdir(parents=True, exist_ok=True)
    with writing_to(out), tempfile.TemporaryFile(dir=out.parent) as spool:
        for piece in separate(model, progress(seconds, "Extracting", math.ceil(level.samples / SAMPLE_RATE))):
            spool.write(piece.astype(np.float32).tobytes())
        fit = _fitting_gain(_replayed(spool), (block - offset for block in audio_blocks(video)))
        write_output(out, video, (fit * block for block in _replayed(spool)))


def _survey(source: Path) -> Level:
    level = Level()
    for block in audio_blocks(source):
        if not np.isfinite(block).all():
            raise UnusableError(source, "holds NaN or infinite samples")
        level.add(block)
    if level.highest <= level.lowest:
        raise UnusableError(source, "is silent")
    return level


def _replayed(spool: IO[bytes]) -> Iterator[Audio]:
    spool.seek(0)
    while chunk := spool.read(4 * SAMPLE_RATE):
        yield np.frombuffer(chunk, np.float32)


def _fitting_gain(voice: Iterable[Audio], mixture: Iterable[Audio]) -> float:
    """The one gain that best fits the voice to the recording without clipping. An SI-SNR loss leaves it arbitrary."""
    shared, energy, peak = 0.0, 0.0, 0.0
    for block, heard in zip(voice, in_blocks(mixture, SAMPLE_RATE), strict=True):
        said = block.astype(np.float64)
        shared, energy = shared + float(said @ heard), energy + float(said @ said)
        peak = max(peak, float(np.abs(said).max()))
    if not math.isfinite(energy):
        raise RealssaError("The model's output holds NaN or infinity. Check the checkpoint.")
    return float(np.clip(shared / energy, -_PEAK / peak, _PEAK / peak)) if energy else 1.0
