"""Examples of generated data sets: rendered from a recipe, or read from a shard where it has the stem."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from realssa.datasets.base import Example
from realssa.datasets.card import read_card
from realssa.datasets.mouths import in_step, stored_mouths
from realssa.datasets.origins import SetCorpora
from realssa.datasets.shards import Member, decode_flac, from_pcm, read_member, to_pcm
from realssa.datasets.writing import ENGINES, STORED, is_silent
from realssa.errors import RealssaError
from realssa.simulation.recipe import Recipe, Source
from realssa.simulation.renderer import Outcome, Stems, render
from realssa.units import Audio, Mouth


class Home:
    """What the examples of one data set share."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.card = folder, read_card(folder)
        self.corpora = SetCorpora(self.card, folder)


class RenderedExample(Example):
    """Mixed on first access, and rounded to 16 bits as a stored one is."""

    def __init__(self, home: Home, recipe: Recipe) -> None:
        self._home, self._recipe = home, recipe
        self.id, self.text, self.speaker = recipe.id, recipe.text, recipe.target.speaker
        self.mouth_key = f"{recipe.target.clip.digest}-{recipe.target.start}-{recipe.samples}"

    @cached_property
    def recipe(self) -> Recipe:
        return self._recipe

    @cached_property
    def _rendered(self) -> tuple[Stems, Outcome]:
        return render(self._recipe, self._home.corpora.stores, ENGINES[self._home.card.engine])

    def read_stem(self, name: str) -> Audio:
        mics = self._home.card.mics
        if is_silent(self._recipe, name):
            stem = np.zeros((0,) * (name == "near") + (mics, self._recipe.samples), np.float32)
        else:
            stem = self._all_mics(name)
        return stem[..., 0, :] if mics == 1 else stem

    def _all_mics(self, name: str) -> Audio:
        return from_pcm(to_pcm(getattr(self._rendered[0], name)))

    def read_mouth(self) -> Mouth:
        frames = self._mouth_of(self._recipe.target)
        if frames is None:
            raise RealssaError(f"{self._home.folder} lacks the mouth frames of {self.id}. Generate the set again.")
        return frames

    @cached_property
    def near_mouths(self) -> list[Mouth | None]:
        return [
            self._mouth_of(s) if s.clip.video and s.clip.key not in self._moved() else None for s in self._recipe.near
        ]

    def _moved(self) -> list[str]:
        return self._rendered[1].moved

    def _mouth_of(self, source: Source) -> Mouth | None:
        """From the corpus: a new recipe may use frames that the set does not store."""
        store = self._home.corpora.stores[source.role]
        if source.role != "target" and not store.has_mouth(source.clip):
            return None
        return in_step(store.mouth(source.clip), 0, source, self._recipe.samples)


class StoredExample(RenderedExample):
    """`cell` gives a column of this item's row in the manifest."""

    def __init__(self, home: Home, recipe: Recipe, cell: Callable[[str], Any]) -> None:
        super().__init__(home, recipe)
        self._shard, self._was_moved = home.folder / cell("shard"), cell("moved")
        self._members = [Member(**member) for member in cell("members")]

    def _all_mics(self, name: str) -> Audio:
        if name not in STORED[self._home.card.stems]:
            return super()._all_mics(name)
        files = [decode_flac(read_member(self._shard, m)) for m in self._members if m.name.startswith(name)]
        return np.stack(files) if name == "near" else files[0]

    def _moved(self) -> list[str]:
        return self._was_moved

    def _mouth_of(self, source: Source) -> Mouth | None:
        return stored_mouths(self._home.folder).read(source, self._recipe.samples)
