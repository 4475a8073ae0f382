"""Where a clip's sound or picture lies inside a corpus, and what its content is."""

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from realssa.media.audio import audio_blocks
from realssa.media.containers import Member, Source
from realssa.storage.disk import file_sha256
from realssa.units import Audio

_SEPARATOR = "//"  # never part of a normalised path
Signature = tuple[int, int, int]


def locator(path: str, **options: object) -> str:
    """A relative path, then any of `channel=first`, `bytes=OFFSET:SIZE`, `seconds=START:END`, `mount`, `drawn`."""
    return _SEPARATOR.join([path, *(f"{name}={value}" for name, value in options.items())])


def options_of(located: str) -> dict[str, str]:
    return dict(option.split("=", 1) for option in located.split(_SEPARATOR)[1:])


def signature(path: Path | str) -> Signature:
    """Differs after any write: no program can set the change time back."""
    status = Path(path).stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class Files:
    """Resolves locators. `mounts` names the folders outside the root that a corpus points into."""

    root: Path
    mounts: tuple[tuple[str, Path], ...] = ()

    def path(self, located: str) -> Path:
        name = located.partition(_SEPARATOR)[0]
        mount = self.mounts and options_of(located).get("mount")
        return (dict(self.mounts)[mount] if mount else self.root) / name

    def source(self, located: str) -> Source:
        path, member = self.path(located), options_of(located).get("bytes")
        if member is None:
            return path
        offset, size = map(int, member.split(":"))
        with path.open("rb") as archive:
            archive.seek(offset)
            return Member(f"{path} (at byte {offset})", archive.read(size))

    def audio_blocks(self, located: str, literal: bool = False) -> Iterator[Audio]:
        options = options_of(located)
        start, _, end = options.get("seconds", "").partition(":")
        span_s = (float(start), float(end)) if end else None
        return audio_blocks(self.source(located), "first" if "channel" in options else "mean", span_s, literal)

    def digest(self, audio: str, video: str = "") -> str:
        """16 hex digits of the content, and of how it is read. Names and places play no part."""
        hasher = hashlib.sha256()
        for located in dict.fromkeys(filter(None, (audio, video))):
            source = self.source(located)
            if isinstance(source, Member):
                hasher.update(hashlib.sha256(source.read()).digest())
            else:
                hasher.update(_file_hash(source, signature(source)))
            reading = [option for option in options_of(located).items() if option[0] not in ("bytes", "mount")]
            hasher.update(repr(reading).encode())
        return hasher.hexdigest()[:16]


@functools.lru_cache(maxsize=16)  # many clips can be parts of one long file
def _file_hash(path: Path, _: Signature) -> bytes:
    return bytes.fromhex(file_sha256(path))
