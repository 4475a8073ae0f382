"""Decoded sound and cropped mouths, made on first use and kept in the cache under the content's digest."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from realssa.corpora.corpus import Clip
from realssa.corpora.drawn_mouths import drawn_mouth
from realssa.corpora.locators import Files, options_of
from realssa.errors import RealssaError
from realssa.media.audio import Level, fitted
from realssa.media.containers import UnusableError
from realssa.media.mouths import NoFaceError, read_mouths
from realssa.storage.atomic import atomic_path, write_atomically
from realssa.storage.checked_blocks import checked_blocks, read_blocks
from realssa.storage.folders import cache_folder
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME, Audio, Mouth

CACHE_FORMAT = "corpora-v2"
"""The cache's subfolder. Raise the number when screening, decoding, cropping or drawing changes its output."""

_FULL_SCALE = 32767
_BLOCK_SAMPLES = 2048  # under one checksum
_COPY_SAMPLES = 1 << 20


@dataclass(frozen=True)
class Store:
    """Small enough to send to a worker. Any number of processes may share one cache."""

    files: Files
    cache: Path
    data_format: int = 2

    @classmethod
    def of(cls, files: Files) -> "Store":
        return cls(files, cache_folder(CACHE_FORMAT))

    def as_format(self, data_format: int) -> "Store":
        """The store that reads as it did for a data set of that format, so that such a set renders as before."""
        return replace(self, data_format=data_format)

    @property
    def root(self) -> Path:
        return self.files.root

    def audio(self, clip: Clip, start: int = 0, samples: int | None = None) -> Audio:
        """Part of a clip, shorter at the clip's end. The whole clip has no offset, and peaks at 1."""
        left = max(clip.samples - start, 0)
        count = left if samples is None else min(samples, left)
        first, skip = divmod(start, _BLOCK_SAMPLES)
        wanted = range(first, -(-(start + count) // _BLOCK_SAMPLES) if count else first)
        path = self._cached(clip, "pcm")
        if (blocks := read_blocks(path, 2 * _BLOCK_SAMPLES, wanted)) is None:
            self._decode(clip)
            blocks = read_blocks(path, 2 * _BLOCK_SAMPLES, wanted)
        if blocks is None:
            raise RealssaError(f"{path} does not read back as it was written. Set REALSSA_CACHE to another disk.")
        return np.multiply(blocks.view("<i2"), np.float32(1 / _FULL_SCALE)).ravel()[skip : skip + count]

    def mouth(self, clip: Clip) -> Mouth:
        """One frame for every 640 samples of the clip. Raises `NoFaceError` if it shows no clear talker."""
        count = clip.samples // SAMPLES_PER_FRAME
        if (blocks := read_blocks(self._cached(clip, "mouth"), MOUTH_PX**2, range(count))) is not None:
            return np.ascontiguousarray(blocks).reshape(count, MOUTH_PX, MOUTH_PX)
        if not clip.video:
            raise NoFaceError(clip.key, "has no picture")
        failure = Path(self._cached(clip, "noface"))
        if failure.exists() and (reason := failure.read_text("utf-8", "replace").strip("\0")):
            raise NoFaceError(clip.key, reason)
        try:
            frames = self._crop(clip, count)
        except UnusableError as error:
            self._require_unchanged(clip)
            write_atomically(failure, error.reason)
            raise NoFaceError(clip.key, error.reason) from None
        self._require_unchanged(clip)
        write_atomically(Path(self._cached(clip, "mouth")), checked_blocks(frames, MOUTH_PX**2))
        failure.unlink(missing_ok=True)
        return frames

    def has_mouth(self, clip: Clip) -> bool | None:
        """Whether `mouth` succeeds, or None if it has not been tried."""
        if not clip.video or self._holds(clip, "noface"):
            return False
        return self._holds(clip, "mouth") or None

    def uncached_bytes(self, clips: Iterable[Clip], mouths: bool) -> int:
        """What reading these clips, and their mouths if `mouths`, would still add to the cache."""
        total = 0
        for clip in set(clips):
            if not self._holds(clip, "pcm"):
                total += 2 * clip.samples
            if mouths and self.has_mouth(clip) is None:
                total += clip.samples // SAMPLES_PER_FRAME * MOUTH_PX**2
        return total

    def _cached(self, clip: Clip, kind: str) -> str:
        """Text, as a Path costs more than the read."""
        return f"{self.cache}/{clip.digest[:2]}/{clip.digest}.{kind}{self.data_format}"

    def _holds(self, clip: Clip, kind: str) -> bool:
        return Path(self._cached(clip, kind)).exists()

    def _decode(self, clip: Clip) -> None:
        """Keep the clip as 16-bit samples at full scale. The floats wait on disk until their range is known."""
        self._require_unchanged(clip)
        literal, level = self.data_format == 1, Level()
        with tempfile.SpooledTemporaryFile(4 * _COPY_SAMPLES, dir=str(self.cache)) as floats:
            for block in self.files.audio_blocks(clip.audio, literal):
                level.add(block)
                floats.write(block.tobytes())
            floats.seek(0)
            offset = np.float32(0 if literal else level.offset)
            peak = np.float32(max(level.highest - offset, offset - level.lowest))
            with atomic_path(Path(self._cached(clip, "pcm"))) as temporary, temporary.open("wb") as out:
                for at in range(0, clip.samples, _COPY_SAMPLES):
                    sound = np.frombuffer(floats.read(4 * _COPY_SAMPLES), np.float32)
                    pcm = np.rint((sound - offset) / peak * _FULL_SCALE).astype("<i2")
                    whole = fitted(pcm, min(_COPY_SAMPLES, clip.samples - at))  # decoders differ over a lossy end
                    out.write(checked_blocks(whole, 2 * _BLOCK_SAMPLES, at // _BLOCK_SAMPLES))
                self._require_unchanged(clip)

    def _crop(self, clip: Clip, frames: int) -> Mouth:
        if line := options_of(clip.video).get("drawn"):
            return drawn_mouth(line, frames)
        found = read_mouths(self.files.source(clip.video), refuse_black=self.data_format > 1)[:frames]
        if len(found) < frames - 1:
            raise UnusableError(clip.key, f"has a damaged picture ({len(found)} of {frames} frames decode)")
        return np.pad(found, ((0, frames - len(found)), (0, 0), (0, 0)), "edge")

    def _require_unchanged(self, clip: Clip) -> None:
        try:
            same = self.files.digest(clip.audio, clip.video) == clip.digest
        except FileNotFoundError as error:
            raise RealssaError(f"The source file {error.filename} is gone. Put the corpus back in its place.") from None
        if not same:
            raise RealssaError(
                f"{self.files.path(clip.audio)}{' or its video' if clip.video not in ('', clip.audio) else ''} has "
                "changed since it was indexed. Restore it, or generate a new data set."
            )
