"""Where a clip's sound or picture lies inside a corpus, and what its content is."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from realssa.media.audio import audio_blocks
from realssa.media.containers import ArchivedFile, MediaFile
from realssa.storage.disk import file_sha256
from realssa.storage.file_cache import opened_once
from realssa.storage.tars import read_span
from realssa.units import Audio

_SEPARATOR = "//"  # never part of a normalised path


def locator(path: str, **options: object) -> str:
    """A relative path, then any of `channel=first`, `bytes=OFFSET:SIZE`, `seconds=START:END`, `mount`, `drawn`."""
    return _SEPARATOR.join([path, *(f"{name}={value}" for name, value in options.items())])


def options_of(located: str) -> dict[str, str]:
    """The options of a locator."""
    return dict(option.split("=", 1) for option in located.split(_SEPARATOR)[1:])


@dataclass(frozen=True)
class Files:
    """Resolves locators. `mounts` names the folders outside the root that a corpus points into."""

    root: Path
    mounts: tuple[tuple[str, Path], ...] = ()

    def path(self, located: str) -> Path:
        """The file that a locator points into."""
        return Path(self.place(located))

    def place(self, located: str) -> str:
        """`path` as text, which is several times quicker to make."""
        name = located.partition(_SEPARATOR)[0]
        mount = self.mounts and options_of(located).get("mount")
        return os.path.join(dict(self.mounts)[mount] if mount else self.root, name)  # noqa: PTH118

    def source(self, located: str) -> MediaFile:
        """That file, or the member of an archive that the locator names."""
        path, member = self.path(located), options_of(located).get("bytes")
        if member is None:
            return path
        offset, size = map(int, member.split(":"))
        return ArchivedFile(f"{path} (at byte {offset})", read_span(path, offset, size))

    def audio_blocks(self, located: str, literal: bool = False) -> Iterator[Audio]:
        """Its sound at 16 kHz, in blocks. `literal` reads it as for data format 1."""
        options = options_of(located)
        start, _, end = options.get("seconds", "").partition(":")
        span_s = (float(start), float(end)) if end else None
        return audio_blocks(self.source(located), "first" if "channel" in options else "mean", span_s, literal)

    def digest(self, audio: str, video: str = "") -> str:
        """16 hex digits of the content, and of how it is read. Names and places play no part."""
        hasher = hashlib.sha256()
        for located in dict.fromkeys(filter(None, (audio, video))):
            source = self.source(located)
            if isinstance(source, ArchivedFile):
                hasher.update(hashlib.sha256(source.read()).digest())
            else:
                hasher.update(bytes.fromhex(opened_once(file_sha256, source)))  # clips may be parts of one long file
            reading = [option for option in options_of(located).items() if option[0] not in ("bytes", "mount")]
            hasher.update(repr(reading).encode())
        return hasher.hexdigest()[:16]
