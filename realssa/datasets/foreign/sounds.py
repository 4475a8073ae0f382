"""WAV and FLAC files with all their channels, and their lengths from the header alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile

from realssa.media.containers import Source, UnusableError
from realssa.units import SAMPLE_RATE, Audio


def read_channels(source: Source) -> Audio:
    """Channels × samples at 16 kHz."""
    with _opened(source) as file:
        samples, rate = file.read(dtype="float32", always_2d=True), file.samplerate
    if rate != SAMPLE_RATE:
        import soxr

        samples = soxr.resample(samples, rate, SAMPLE_RATE)
    return np.ascontiguousarray(samples.T)


def count_samples(source: Source) -> int:
    """The length at 16 kHz."""
    with _opened(source) as file:
        if not file.frames:
            raise UnusableError(source, "holds no sound")
        return round(file.frames * SAMPLE_RATE / file.samplerate)


@contextmanager
def _opened(source: Source) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(source) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise UnusableError(source, f"is unreadable ({error.error_string.rstrip('.')})") from None
