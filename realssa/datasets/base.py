"""What every data set offers, whatever its format."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, overload

from realssa.errors import RealssaError
from realssa.units import Audio, Mouth

if TYPE_CHECKING:
    import pandas as pd

    from realssa.simulation.recipe import Recipe

Variable = Literal["sir_db", "rt60_s", "n_near"]


def _stem(name: str, description: str) -> cached_property[Audio]:
    def read(example: Example) -> Audio:
        return example.read_stem(name)

    read.__doc__ = description
    return cached_property(read)


class Example:
    """One mixture. Audio is float32 at 16 kHz; with several microphones, that axis comes just before time.

    Everything is read on first access. A format supplies `read_stem` and `read_mouth`.
    """

    id: str
    text: str = ""
    speaker: str = ""
    mouth_key: str
    """Equal for equal mouth frames."""

    mixture = _stem("mixture", "The sum of all stems.")
    target = _stem("target", "The reference: the voice to extract.")
    near = _stem("near", "One row for each near talker.")
    far = _stem("far", "All far talkers together.")
    noise = _stem("noise", "The background.")
    events = _stem("events", "All sudden events together.")
    reverberation = _stem("reverberation", "What a direct or early reference leaves out of the target.")

    recording: tuple[str, int] | None = None
    """For a segment of a real recording: the recording, and the segment's place in it. `text` covers them all."""

    @cached_property
    def recipe(self) -> Recipe | None:
        """Every decision about this mixture, if realssa generated it."""
        return None

    @cached_property
    def mouth(self) -> Mouth:
        """The target's lips: frames × 96 × 96 at 25 frames a second."""
        return self.read_mouth()

    @cached_property
    def near_mouths(self) -> list[Mouth | None]:
        """For each near talker, lips in step with the mixture, or None without video."""
        return []

    @cached_property
    def enrolment(self) -> Audio | None:
        """Other, clean speech of the target, where a real recording comes with some."""
        return None

    def read_stem(self, name: str) -> Audio:
        raise RealssaError(f"{self.id} has no {name} stem: its data set does not hold one.")

    def read_mouth(self) -> Mouth:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"Example({self.id!r})"


class Dataset(Sequence[Example]):
    """A whole data set or one split of it. It can be pickled, and shared with forked workers."""

    name: str
    fingerprint: str
    """Of the whole set."""
    split: str | None
    splits: tuple[str, ...]
    """All that the set has."""
    table: pd.DataFrame
    """One row an item. Always has `id`, `split`, `scene`, `samples` and `target_speaker`."""

    demo: bool = False
    drawn_mouths: bool = False
    redistributable: bool = False
    protocol: str | None = None
    metrics: tuple[str, ...] = ()
    has_near: bool = False
    has_reference: bool = True
    trainable: bool = True

    @abstractmethod
    def example(self, index: int) -> Example:
        """The item at `index`, from 0 to the length less one."""

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Example]:
        return map(self.example, range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> list[Example]: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self.example(each) for each in range(len(self))[index]]
        return self.example(range(len(self))[operator.index(index)])

    def fresh(self, seed: int, count: int) -> Sequence[Example]:
        """`count` new mixtures of the same scenes, from this split's sources alone, rendered on access."""
        raise RealssaError(f"{self.name} has no recipes to mix from. Use its stored mixtures.")

    def varied(self, what: Variable, value: float) -> Dataset:
        """The same recipes with one thing changed, rendered on access."""
        raise RealssaError(f"{self.name} has no recipes to change. Use a set from `realssa generate`.")

    def require_split(self) -> None:
        if self.split is not None and self.split not in self.splits:
            raise RealssaError(f"{self.name} has no split {self.split!r}. It has {', '.join(self.splits)}.")

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, split={self.split!r}, {len(self)} examples)"
