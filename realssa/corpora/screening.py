"""Reading a source once, to learn whether it is usable, how long it is and where its sound lies."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from realssa.corpora.locators import Files
from realssa.corpora.transcripts import Word, read_transcript
from realssa.media.audio import in_blocks
from realssa.media.containers import UnusableError
from realssa.media.mouths import count_frames
from realssa.units import FRAME_RATE, SAMPLE_RATE, Audio

_WINDOW = 160
_SILENCE_DB = 40  # below the loudest 10 ms
_LENGTH_GAP_S = 0.25  # a sound file and a picture file that differ by more are not in step


class Screening(NamedTuple):
    """What reading one source showed. Times are in samples."""

    fault: str = ""  # why the clip is unusable
    picture_fault: str = ""  # why its picture is, which matters only to a target
    lasting: bool = True  # false if the fault was the system's, so that the file is tried again next time
    digest: str = ""
    sound_digest: str = ""
    samples: int = 0
    frames: int = 0
    swing: float = 0.0  # highest sample minus lowest
    onset: int = 0
    offset: int = 0
    transcribed: str = ""
    words: Sequence[Word] = ()


def screen_all(files: Files, sources: Iterable[Sequence[str]]) -> list[Screening]:
    """Screen each (audio, video, transcript), where the last two may be empty."""
    return [_screen(files, *source) for source in sources]


def _screen(files: Files, audio: str, video: str, transcript: str) -> Screening:
    try:
        sound_digest = files.digest(audio.removesuffix("//channel=first"))  # the same in every role
        sound = _measure(files.audio_blocks(audio), audio)
        frames, picture_fault = _picture(files, audio, video, sound["samples"])
        text, words = read_transcript(files.path(transcript)) if transcript else ("", [])
        digest = files.digest(audio, video if frames else "")
    except UnusableError as error:
        return Screening(error.reason)
    except OSError as error:
        return Screening(f"is unreadable ({error.strerror})", lasting=False)
    return Screening(
        "", picture_fault, True, digest, sound_digest, frames=frames, transcribed=text, words=words, **sound
    )


def _measure(blocks: Iterable[Audio], name: str) -> dict[str, Any]:
    powers, samples, low, high = [], 0, np.inf, -np.inf
    for block in in_blocks(blocks, 400 * _WINDOW):
        if not np.isfinite(block).all():
            raise UnusableError(name, "holds NaN or infinite samples")
        samples, low, high = samples + len(block), min(low, float(block.min())), max(high, float(block.max()))
        windows = np.pad(block, (0, -len(block) % _WINDOW), "edge").reshape(-1, _WINDOW)
        powers.append(windows.var(axis=1, dtype=np.float64))
    if not samples:
        raise UnusableError(name, "is empty")
    power = np.concatenate(powers)
    active = np.flatnonzero(power >= power.max() * 10 ** (-_SILENCE_DB / 10))
    onset, offset = int(active[0]) * _WINDOW, min(int(active[-1] + 1) * _WINDOW, samples)
    return {"samples": samples, "swing": high - low, "onset": onset, "offset": offset}


def _picture(files: Files, audio: str, video: str, samples: int) -> tuple[int, str]:
    """The number of frames, or 0 and the reason."""
    try:
        files.digest(video)  # a file that the system will not open raises here, as an OSError
        frames = count_frames(files.source(video)) if video else 0
    except UnusableError as error:
        return 0, error.reason
    sound_s, picture_s = samples / SAMPLE_RATE, frames / FRAME_RATE
    if frames and video != audio and abs(sound_s - picture_s) > _LENGTH_GAP_S:
        return 0, f"has {picture_s:.1f} s of picture, but its sound file lasts {sound_s:.1f} s"
    return frames, "" if frames else "has no picture"
