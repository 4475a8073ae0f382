"""A generated data set, and the new or changed mixtures that its recipes allow."""

import copy
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from realssa.datasets import manifest
from realssa.datasets.base import Dataset, Example, Variable
from realssa.datasets.examples import Home, RenderedExample, StoredExample
from realssa.datasets.origins import open_role
from realssa.errors import RealssaError
from realssa.simulation.pools import Piece, with_groups
from realssa.simulation.recipe import Recipe, is_responses_role
from realssa.simulation.sampler import Sampler

if TYPE_CHECKING:
    import pandas as pd


class SimulatedSet(Dataset):
    has_near = True

    def __init__(self, folder: Path, split: str | None) -> None:
        self._home = Home(folder)
        self.card = card = self._home.card
        self.name, self.fingerprint, self.split, self.splits = folder.name, card.fingerprint, split, tuple(card.splits)
        self.demo, self.drawn_mouths = card.demo, card.corpora["target"].demo
        self.redistributable = all(corpus.redistributable for corpus in card.corpora.values())
        self.protocol, self.metrics = card.protocol, card.metrics
        self.require_split()
        if damaged := card.damaged_files(folder):
            raise RealssaError(
                f"{folder}: {damaged[0]} is missing or has the wrong size ({len(damaged)} such in all). "
                "Copy the set again, or run the same `realssa generate` command to repair it."
            )
        self._changed: list[Recipe] | None = None
        ends = [0, *itertools.accumulate(size.count for size in card.splits.values())]
        self._span = range(*ends[self.splits.index(split) :][:2]) if split else range(ends[-1])

    @cached_property
    def table(self) -> "pd.DataFrame":
        flat = pa.concat_tables(self._home.rows.parts(self._span, manifest.FLAT))
        if self._changed is None:
            return flat.to_pandas()
        drawn = {
            "near_sir_db": [[source.sir_db for source in recipe.near] for recipe in self._changed],
            "noise_sir_db": flat["noise_sir_db"],
        }
        return pa.table(manifest.decided_columns(self._changed) | drawn).to_pandas()

    def __len__(self) -> int:
        return len(self._span)

    def example(self, index: int) -> Example:
        if self._changed is not None:
            return RenderedExample(self._home, self._changed[index])
        return StoredExample(self._home, self._span[index])

    def fresh(self, seed: int, count: int) -> Sequence[Example]:
        return _Fresh(self._home, self._sampler.reseeded(f"{self.card.seed}+{seed}"), count)

    def varied(self, what: Variable, value: float) -> Dataset:
        other = copy.copy(self)
        other._changed = [self._vary(self._recipe(index), what, value) for index in range(len(self))]
        other.fingerprint = hashlib.sha256(f"{self.fingerprint}/{what}={value:g}".encode()).hexdigest()[:32]
        vars(other).pop("table", None)
        return other

    def _vary(self, recipe: Recipe, what: Variable, value: float) -> Recipe:
        if what == "sir_db":
            return recipe._replace(near=tuple(source._replace(sir_db=float(value)) for source in recipe.near))
        if what == "n_near":
            if value <= len(recipe.near):
                return recipe._replace(near=recipe.near[: int(value)])
            return self._sampler.with_near_count(recipe, int(value))
        if recipe.room is None:
            raise RealssaError(f"The scene {recipe.scene} has no simulated room, so its RT60 cannot be changed.")
        return recipe._replace(room=recipe.room._replace(rt60_s=float(value)))

    def _recipe(self, index: int) -> Recipe:
        return self._changed[index] if self._changed else self._home.rows.recipe(self._span[index])

    @cached_property
    def _sampler(self) -> Sampler:
        """Draws only clips that this split's recipes use, so nothing can cross a split, whatever the corpora became."""
        if self.split is None and len(self.splits) > 1:
            raise RealssaError(f"New mixtures are made within one split. Load one of {', '.join(self.splits)}.")
        used, screened = _used_clips(part["recipe"] for part in self._home.rows.parts(self._span, ["recipe"]))
        clips = {}
        for role, location in self._home.corpora.locations.items():
            table = with_groups(role, open_role(role, location).clips)
            clips[role] = table.filter(pc.is_in(table["digest"], pa.array(sorted(used[role]), table["digest"].type)))
            if len(clips[role]) < len(used[role]) and not is_responses_role(role):
                raise RealssaError(
                    f"{location} has changed since {self.name} was made. "
                    f"`realssa generate --from {self._home.folder}` names the files that differ."
                )
        card = self.card
        return Sampler(
            card.scenes, clips, self.split or self.splits[0], 0, card.mics, card.split_by == "clip", screened
        )


class _Unscreened:
    """Names of the target pieces that were not checked when the set was made: all but those that it uses."""

    def __init__(self, screened: set[str]) -> None:
        self._screened = screened

    def __call__(self, piece: Piece) -> bool:
        return f"{piece.clip.key}@{piece.start}" not in self._screened and piece.samples != piece.clip.samples


def _used_clips(shards: Iterable[pa.ChunkedArray]) -> tuple[dict[str, set[str]], _Unscreened]:
    """The digests in use by role, and a test for pieces of long clips that no recipe has as its target."""
    used, responses, screened = defaultdict[str, set[str]](set), set[str](), set[str]()
    for recipes in shards:
        targets = pc.struct_field(recipes, "target")
        others = (pc.list_flatten(pc.struct_field(recipes, name)) for name in ("near", "far", "events", "noise"))
        for sources in (targets, *others):
            roles, digests = pc.struct_field(sources, "role"), pc.struct_field(sources, ["clip", "digest"])
            for role in pc.unique(roles).to_pylist():
                used[role].update(pc.unique(digests.filter(pc.equal(roles, role))).to_pylist())
            responses.update(pc.unique(pc.struct_field(sources, ["response", "digest"])).drop_null().to_pylist())
        keys, starts = (pc.struct_field(targets, field).to_pylist() for field in (["clip", "key"], "start"))
        screened.update(f"{key}@{start}" for key, start in zip(keys, starts, strict=True))
    return defaultdict(responses.copy, used), _Unscreened(screened)


class _Fresh(Sequence[Example]):
    def __init__(self, home: Home, sampler: Sampler, count: int) -> None:
        sampler.check()
        self._home, self._sampler, self._count = home, sampler, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self._count)[index]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        return RenderedExample(self._home, self._sampler.recipe(chosen))
