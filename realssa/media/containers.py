"""Opening media files, and what we say about one that is not as it should be."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from realssa.errors import DISK_FULL, RealssaError
from realssa.terminal import console

if TYPE_CHECKING:
    from av.container import InputContainer

_MOST_REMARKS = 20
_remarked: dict[str, set[str]] = defaultdict(set)


class ArchivedFile(io.BytesIO):
    """A file taken out of an archive. It prints as its name."""

    def __init__(self, name: str, content: bytes) -> None:
        super().__init__(content)
        self._label = name

    def __str__(self) -> str:
        return self._label


type MediaFile = Path | ArchivedFile


class UnusableError(RealssaError):
    """The fault lies in a file's content. `reason` reads on from the file's name."""

    def __init__(self, source: object, reason: str) -> None:
        super().__init__(str(source), reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.args[0]} {self.reason}. Repair it, or use another file."


@contextmanager
def opened(source: MediaFile) -> Iterator[InputContainer]:
    """Open `source` for decoding. A playlist that poses as a media file cannot make this reach the network."""
    import av

    file = io.BytesIO(source.getvalue()) if isinstance(source, ArchivedFile) else str(Path(source).absolute())
    try:
        with av.open(file, "r", options={"protocol_whitelist": "file"}) as container:
            yield container
    except av.FFmpegError as error:
        if error.errno in DISK_FULL:  # from something that the block writes
            raise
        if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
            raise RealssaError(f"Cannot open {source}: {error.strerror}. Check the path.") from None
        raise UnusableError(source, f"is unreadable ({error.strerror})") from None


def remark(source: MediaFile, kind: str, text: str) -> None:
    """Say once how a file was read. `text` reads on from its name. Of each kind, only the first few files are named."""
    named = _remarked[kind]
    if str(source) not in named and len(named) < _MOST_REMARKS:
        named.add(str(source))
        console.print(f"{source} {text}." + " Further such files are not listed." * (len(named) == _MOST_REMARKS))
