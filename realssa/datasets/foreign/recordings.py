"""Real recordings, which have no clean target."""

from functools import cached_property
from pathlib import Path

from realssa.datasets.foreign.base import ForeignExample, ItemRow, Listing
from realssa.errors import RealssaError
from realssa.media.audio import audio_blocks, read_audio
from realssa.media.containers import UnusableError
from realssa.storage.file_cache import remembered
from realssa.units import Audio


class RecordedExample(ForeignExample):
    """`_sounds` is the recording and then any enrolment audio. Channels are averaged."""

    has_reference = False
    defining = ("id", "text", "recording", "part")

    def __init__(self, row: ItemRow) -> None:
        super().__init__(row)
        self.recording = row["recording"], row["part"]

    def read_stem(self, name: str) -> Audio:
        if name != "mixture":
            raise RealssaError(f"{self.id} is a real recording, and has no {name} stem. Use its mixture.")
        return self._whole(read_audio(Path(self._row["_sounds"][0])), self._row["_sounds"][0])

    @cached_property
    def enrolment(self) -> Audio | None:
        return next((read_audio(Path(path)) for path in self._row["_sounds"][1:]), None)


def recorded_listing(name: str, rows: list[ItemRow]) -> Listing:
    """All of it is a test split. The rows need no `samples`."""

    def measured() -> list[ItemRow]:
        lengths = remembered(decoded_samples, (row["_sounds"][0] for row in rows), f"Indexing {name}")
        return [row | {"samples": lengths[row["_sounds"][0]]} for row in rows]

    return Listing(name, RecordedExample, {"test": measured})


def decoded_samples(path: Path) -> int:
    """A container's header does not give this exactly."""
    if samples := sum(map(len, audio_blocks(path))):
        return samples
    raise UnusableError(path, "holds no sound")
