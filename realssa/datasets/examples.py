"""Examples of generated data sets: rendered from a recipe, or read from a shard where it has the stem."""

import functools
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from realssa.corpora.locators import Signature, signature
from realssa.datasets.base import Example
from realssa.datasets.card import MANIFEST, read_card
from realssa.datasets.manifest import as_source
from realssa.datasets.mouths import INDEX, StoredMouths, in_step
from realssa.datasets.origins import SetCorpora
from realssa.datasets.rows import Rows
from realssa.datasets.shards import Member, decode_flac, from_pcm, read_member, to_pcm
from realssa.datasets.writing import ENGINES, STORED, is_silent
from realssa.errors import RealssaError
from realssa.simulation.recipe import Recipe, Source
from realssa.simulation.renderer import Outcome, Stems, render
from realssa.units import Audio, Mouth

Index = TypeVar("Index")


class Home:
    """What the examples of one data set share."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.card = folder, read_card(folder)
        self.corpora = SetCorpora(self.card, folder)

    @property
    def rows(self) -> Rows:
        return _shared(Rows, self.folder / MANIFEST)

    @property
    def mouths(self) -> StoredMouths:
        return _shared(StoredMouths, self.folder / INDEX)


def _shared(kind: Callable[[Path], Index], path: Path) -> Index:
    """An index grows with the set, so a process opens it once, and it travels with no task."""
    return _opened(kind, path, signature(path))


@functools.lru_cache(maxsize=8)
def _opened(kind: Callable[[Path], Any], path: Path, _: Signature) -> Any:
    return kind(path)


class GeneratedExample(Example):
    """Stems are mixed on first access, and rounded to 16 bits as stored ones are."""

    recipe: Recipe

    def __init__(self, home: Home, name: str, text: str, target: Source, samples: int) -> None:
        self._home, self._target, self._samples = home, target, samples
        self.id, self.text, self.speaker = name, text, target.speaker
        self.mouth_key = f"{target.clip.digest}-{target.start}-{samples}"

    def read_stem(self, name: str) -> Audio:
        mics = self._home.card.mics
        if (stem := self._all_mics(name)) is None:
            stem = np.zeros((0,) * (name == "near") + (mics, self._samples), np.float32)
        return stem[..., 0, :] if mics == 1 else stem

    def read_mouth(self) -> Mouth:
        frames = self._mouth_of(self._target)
        if frames is None:
            raise RealssaError(f"{self._home.folder} lacks the mouth frames of {self.id}. Generate the set again.")
        return frames

    @cached_property
    def near_mouths(self) -> list[Mouth | None]:
        return [
            self._mouth_of(s) if s.clip.video and s.clip.key not in self._moved() else None for s in self.recipe.near
        ]

    @cached_property
    def _rendered(self) -> tuple[Stems, Outcome]:
        return render(self.recipe, self._home.corpora.stores, ENGINES[self._home.card.engine])

    def _all_mics(self, name: str) -> Audio | None:
        """None if the recipe has no such source."""
        return None if is_silent(self.recipe, name) else from_pcm(to_pcm(getattr(self._rendered[0], name)))

    def _moved(self) -> list[str]:
        return self._rendered[1].moved

    def _mouth_of(self, source: Source) -> Mouth | None:
        """From the corpus: a new recipe may use frames that the set does not store."""
        store = self._home.corpora.stores[source.role]
        if source.role != "target" and not store.has_mouth(source.clip):
            return None
        return in_step(store.mouth(source.clip), 0, source, self._samples)


class RenderedExample(GeneratedExample):
    """Of a recipe that is not in the manifest."""

    def __init__(self, home: Home, recipe: Recipe) -> None:
        super().__init__(home, recipe.id, recipe.text, recipe.target, recipe.samples)
        self.recipe = recipe


class StoredExample(GeneratedExample):
    """One row of the manifest. Most of the recipe is read only if something asks for it."""

    def __init__(self, home: Home, row: int) -> None:
        brief = home.rows.brief(row)
        super().__init__(home, brief["id"], brief["text"], as_source(brief["recipe"]["target"]), brief["samples"])
        self._row, self._was_moved = row, brief["moved"]
        self.shard, self.members = home.folder / brief["shard"], [Member(**member) for member in brief["members"]]

    @cached_property
    def recipe(self) -> Recipe:  # type: ignore[override]
        return self._home.rows.recipe(self._row)

    def _all_mics(self, name: str) -> Audio | None:
        if name not in STORED[self._home.card.stems]:
            return super()._all_mics(name)
        files = [decode_flac(read_member(self.shard, m)) for m in self.members if m.name.startswith(name)]
        return None if not files else np.stack(files) if name == "near" else files[0]

    def _moved(self) -> list[str]:
        return self._was_moved

    def _mouth_of(self, source: Source) -> Mouth | None:
        return self._home.mouths.read(source, self._samples)
