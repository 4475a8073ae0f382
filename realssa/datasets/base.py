"""What every data set offers, whatever its format."""

from __future__ import annotations

import hashlib
import itertools
import json
import operator
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from realssa.errors import RealssaError
from realssa.units import SAMPLES_PER_FRAME, Audio, Mouth, first_microphone

if TYPE_CHECKING:
    import pandas as pd

    from realssa.corpora import Clip
    from realssa.simulation.recipe import Recipe


def _stem(name: str, description: str) -> cached_property[Audio]:
    def read(example: Example) -> Audio:
        return example.read_stem(name)

    read.__doc__ = description
    return cached_property(read)


class Example:
    """One mixture. Audio is float32 at 16 kHz; with several microphones, that axis comes just before time.

    Everything is read on first access. A format supplies `read_stem` and `read_mouth`.

    >>> import realssa
    >>> example = realssa.load("realssa-data", "test")[0]
    >>> len(example.mixture) == len(example.target) == 640 * len(example.mouth)
    True
    """

    id: str
    """Unique within its split."""
    text: str = ""
    """What the target says, or "" if that is unknown."""
    speaker: str = ""
    """The target's speaker, or "" if that is unknown."""
    mouth_key: str
    """Equal for equal mouth frames."""

    mixture = _stem("mixture", "The sum of all stems: samples.")
    target = _stem("target", "The reference, which is the voice to extract: samples. Zeros if the target is absent.")
    near = _stem("near", "Near talkers × samples.")
    far = _stem("far", "All far talkers together: samples.")
    noise = _stem("noise", "The background: samples.")
    events = _stem("events", "All sudden events together: samples.")
    reverberation = _stem("reverberation", "What a direct or early reference leaves out of the target: samples.")

    recording: tuple[str, int] | None = None
    """For a segment of a real recording: the recording, and the segment's place in it. `text` covers them all."""

    @cached_property
    def recipe(self) -> Recipe | None:
        """Every decision about this mixture, if realssa generated it."""
        return None

    @cached_property
    def mouth(self) -> Mouth:
        """The target's lips: uint8, frames × 96 × 96 at 25 frames a second."""
        return self.read_mouth()

    @cached_property
    def near_mouths(self) -> list[Mouth | None]:
        """For each near talker, lips in step with the mixture, or None without video."""
        return []

    @cached_property
    def enrolment(self) -> Audio | None:
        """Other, clean speech of the target, where a real recording comes with some."""
        return None

    @cached_property
    def voice(self) -> Audio:
        """Mono, on the mixture's timeline: enough to tell when the target talks."""
        return first_microphone(self.target)

    def cropped(self, stem: str, first: int, frames: int) -> Audio:
        """So many frames' worth of a stem from the frame `first`, shorter at the end."""
        return getattr(self, stem)[..., first * SAMPLES_PER_FRAME : (first + frames) * SAMPLES_PER_FRAME]

    def read_stem(self, name: str) -> Audio:
        """The stem `name`, read anew."""
        raise RealssaError(f"{self.id} has no {name} stem: its data set does not hold one.")

    def read_mouth(self) -> Mouth:
        """The target's lips, read anew."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"Example({self.id!r})"


class TargetClip(NamedTuple):
    """Where an item's target comes from. What is unknown is empty."""

    corpus: str
    """The name of a published corpus, or else a digest of the corpus. Names mean something only within it."""
    speaker: str
    name: str
    content: str = ""
    """A digest of the recording."""

    @classmethod
    def of(cls, layout: str, corpus_digest: str, clip: Clip) -> TargetClip:
        """A clip of an indexed corpus, named as others' sets from the same published corpus name it."""
        if layout.startswith(("lrs", "voxceleb")):
            return cls.published(clip.speaker, clip.key)._replace(content=clip.digest)
        corpus = layout if layout in ("demo", "grid") else corpus_digest
        return cls(corpus, clip.speaker.casefold(), clip.key.rpartition(".")[0] or clip.key, clip.digest)

    @classmethod
    def published(cls, speaker: str, path: str) -> TargetClip:
        """A clip of LRS2, LRS3 or VoxCeleb2, whose ids cannot be mistaken for each other.

        >>> TargetClip.published("0Fi83BHQsMA", "/data/lrs3/test/0Fi83BHQsMA/00002.mp4").name
        '0Fi83BHQsMA_00002'
        """
        name = speaker + path.rpartition(speaker)[2].partition(".")[0]
        return cls("published", speaker, name.replace("/", "_"))


class Dataset(Sequence[Example]):
    """A whole data set, one split of it, or some of its items. It can be pickled, and shared with forked workers.

    A number or an id gives an `Example`, and a slice a list of them. A list of numbers or of ids gives a `Dataset` of
    those items, and so does a mask.

    >>> import realssa
    >>> data = realssa.load("realssa-data")
    >>> data[data[2].id].id == data[2].id
    True
    >>> set(data[data.table.split == "test"].table.split)
    {'test'}
    """

    name: str
    """For people to read. Two sets may share it."""
    fingerprint: str
    """Equal for equal items. A generated set has one for all of its splits."""
    split: str | None
    """The split that was loaded, or None for all."""
    splits: tuple[str, ...]
    """All that the set has."""
    table: pd.DataFrame
    """One row an item. Always has `id`, `split`, `scene`, `samples` and `target_speaker`."""

    split_label: str = ""
    """`seen speakers` or `unseen speakers`, for the two test splits of a set that has both kinds."""
    demo: bool = False
    """Whether the synthetic demo corpus stands in for any source."""
    bundled: tuple[str, ...] = ()
    """The sounds, such as `noise`, that its protocol takes from the demo corpus by design. That is not `demo`."""
    drawn_mouths: bool = False
    """Whether the lips are the demo corpus's drawings."""
    redistributable: bool = False
    """Whether the licences of its corpora let anyone publish it, with credit."""
    protocol: str | None = None
    """The protocol that it was generated to, if any."""
    command: str | None = None
    """The `realssa generate` command that makes the set, without paths."""
    metrics: tuple[str, ...] = ()
    """Those that its protocol asks for."""
    microphones: int = 1
    """Channels in each stem."""
    has_near: bool = False
    """Whether examples have the stem `near`."""
    most_near: int | None = None
    """The most near talkers that a fresh mixture can have."""
    may_be_absent: bool = False
    """Whether the target of a mixture, stored or fresh, can be absent."""
    has_reference: bool = True
    """Whether examples have the stem `target`. Real recordings do not."""
    trainable: bool = True
    """Whether a model can be trained on it."""
    splits_overlap_as_published: bool = False
    """True for the released RealSSA-Sim, half of whose test items reuse a training clip."""

    @abstractmethod
    def example(self, index: int) -> Example:
        """The item at `index`, from 0 to the length less one."""

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Example]:
        return map(self.example, range(len(self)))

    @overload
    def __getitem__(self, index: int | np.integer | str) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> list[Example]: ...
    @overload
    def __getitem__(self, index: Iterable[Any]) -> Dataset: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self.example(each) for each in range(len(self))[index]]
        if isinstance(index, str) or not np.iterable(index):
            return self.example(self._row_of(index))
        return self._part(self._rows_of(index))

    def of_scenes(self, scenes: Iterable[str]) -> Dataset:
        """The items of these scenes, named as for `realssa generate`. With no scene, all items."""
        from realssa.simulation.scene_files import scene_name

        present = list(self.table["scene"].unique())
        chosen = sorted({each if each in present else scene_name(each) for each in scenes})
        if missing := [each for each in chosen if each not in present]:
            place = self.name if self.split is None else f"The {self.split} split of {self.name}"
            raise RealssaError(f"{place} has no scene {missing[0]!r}. Choose from {', '.join(present)}.")
        return self._part(self._rows_of(self.table["scene"].isin(chosen or present)), ", ".join(chosen))

    def target_clips(self) -> list[TargetClip]:
        """Each item's target."""
        names = self.table.get("target_clip", self.table["split"] + "/" + self.table["id"])
        return [TargetClip(self.fingerprint, *each) for each in zip(self.table["target_speaker"], names, strict=True)]

    def near_target_clips(self) -> list[list[TargetClip]]:
        """For each item, the near talkers that `fresh` may make targets."""
        return [[] for _ in range(len(self))]

    def fresh(self, seed: int, count: int, among: Sequence[int] | None = None) -> Sequence[Example]:
        """`count` new mixtures, rendered on access, from the scenes and sources of all items, or of those `among`."""
        raise RealssaError(f"{self.name} has no recipes to mix from. Use its stored mixtures.")

    def varied(self, what: str, value: float) -> Dataset:
        """The same recipes with one thing changed, rendered on access."""
        raise RealssaError(f"{self.name} has no recipes to change. Use a set from `realssa generate`.")

    def require_split(self) -> None:
        """Refuse a split that the set does not have."""
        if self.split is not None and self.split not in self.splits:
            raise RealssaError(f"{self.name} has no split {self.split!r}. It has {', '.join(self.splits)}.")

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, split={self.split!r}, {len(self)} examples)"

    @cached_property
    def _rows_by_id(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, each in enumerate(self.table["id"]):
            rows.setdefault(each, []).append(row)
        return rows

    def _row_of(self, key: Any) -> int:
        if not isinstance(key, str):
            return range(len(self))[operator.index(key)]
        if key not in self._rows_by_id:
            raise KeyError(f"{self!r} has no item {key!r}. Its ids are in `.table.id`.")
        if len(self._rows_by_id[key]) > 1:
            raise KeyError(f"{self.name} has the item {key!r} in several splits. Load one split.")
        return self._rows_by_id[key][0]

    def _rows_of(self, selection: Any) -> list[int]:
        import pandas as pd

        if isinstance(selection, pd.Series) and pd.api.types.is_bool_dtype(selection):
            selection = selection.fillna(False).sort_index()  # the mask of a sorted table is in another order
        keys = selection.tolist() if hasattr(selection, "tolist") else list(selection)
        if not keys or not all(isinstance(key, bool | np.bool_) for key in keys):
            return [self._row_of(key) for key in keys]
        if len(keys) != len(self):
            raise IndexError(f"The mask has {len(keys)} values, but {self!r} needs one for each item.")
        return list(itertools.compress(range(len(self)), keys))

    def _part(self, rows: list[int], label: str = "") -> Dataset:
        return self if rows == list(range(len(self))) else Subset(self, rows, label or f"{len(rows):,} items")


class Subset(Dataset):
    """The items `rows` of the data set `whole`. It follows no protocol, and has a fingerprint of its own."""

    def __init__(self, whole: Dataset, rows: list[int], label: str) -> None:
        self.whole, self.rows, self._label = whole, rows, label
        self.name, self.split, self.splits = f"{whole.name} ({label})", whole.split, whole.splits
        self.split_label = whole.split_label
        self.demo, self.drawn_mouths, self.redistributable = whole.demo, whole.drawn_mouths, whole.redistributable
        self.metrics, self.microphones, self.has_near = whole.metrics, whole.microphones, whole.has_near
        self.most_near, self.may_be_absent = whole.most_near, whole.may_be_absent
        self.has_reference, self.trainable, self.bundled = whole.has_reference, whole.trainable, whole.bundled
        self.command, self.splits_overlap_as_published = whole.command, whole.splits_overlap_as_published

    @cached_property
    def table(self) -> pd.DataFrame:
        """The whole's rows, numbered anew."""
        return self.whole.table.iloc[self.rows].reset_index(drop=True)

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        """Of the whole, and of which items were chosen."""
        chosen = [self.whole.fingerprint, list(self.table["split"]), list(self.table["id"])]
        return hashlib.sha256(json.dumps(chosen).encode()).hexdigest()[:32]

    def __len__(self) -> int:
        return len(self.rows)

    def example(self, index: int) -> Example:
        return self.whole.example(self.rows[index])

    def target_clips(self) -> list[TargetClip]:
        clips = self.whole.target_clips()
        return [clips[row] for row in self.rows]

    def near_target_clips(self) -> list[list[TargetClip]]:
        clips = self.whole.near_target_clips()
        return [clips[row] for row in self.rows]

    def fresh(self, seed: int, count: int, among: Sequence[int] | None = None) -> Sequence[Example]:
        return self.whole.fresh(seed, count, self.rows if among is None else [self.rows[each] for each in among])

    def varied(self, what: str, value: float) -> Dataset:
        return Subset(self.whole.varied(what, value), self.rows, self._label)
