"""Opening media files, and the timeline that their sound and picture share."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from realssa.errors import RealssaError
from realssa.storage.atomic import DISK_FULL

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video.stream import VideoStream


class Member(io.BytesIO):
    """A file taken out of an archive. It prints as its name."""

    def __init__(self, name: str, content: bytes) -> None:
        super().__init__(content)
        self._label = name

    def __str__(self) -> str:
        return self._label


Source = Path | Member


class UnusableError(RealssaError):
    """The fault lies in a file's content. `reason` reads on from the file's name."""

    def __init__(self, source: object, reason: str) -> None:
        super().__init__(str(source), reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.args[0]} {self.reason}. Repair it, or use another file."


@contextmanager
def opened(source: Source) -> Iterator[InputContainer]:
    """Open `source` for decoding. A playlist that poses as a media file cannot make this reach the network."""
    import av

    if isinstance(source, Member):
        source.seek(0)
    file = source if isinstance(source, Member) else str(Path(source).absolute())
    try:
        with av.open(file, "r", options={"protocol_whitelist": "file"}, metadata_errors="ignore") as container:
            yield container
    except av.FFmpegError as error:
        if error.errno in DISK_FULL:  # from something that the block writes
            raise
        if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
            raise RealssaError(f"Cannot open {source}: {error.strerror}. Check the path.") from None
        raise UnusableError(source, f"is unreadable ({error.strerror})") from None


def picture_stream(container: InputContainer) -> VideoStream | None:
    """The moving picture, if there is one. Cover art does not count."""
    from av.stream import Disposition

    return next((each for each in container.streams.video if not each.disposition & Disposition.attached_pic), None)


def origin_s(container: InputContainer) -> float:
    """Time zero of a file: when its sound or its picture begins, whichever is first."""
    streams = [*container.streams.audio[:1], picture_stream(container)]
    starts = [
        each.start_time * each.time_base for each in streams if each and each.time_base and each.start_time is not None
    ]
    return float(min(starts, default=0))
