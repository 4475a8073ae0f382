"""A generated data set, and the new or changed mixtures that its recipes allow."""

import copy
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from realssa.corpora import Clip
from realssa.datasets import manifest
from realssa.datasets.base import Dataset, Example, TargetClip
from realssa.datasets.command import command_of
from realssa.datasets.examples import FreshExample, Home, RenderedExample, StoredExample
from realssa.datasets.origins import open_role
from realssa.errors import RealssaError
from realssa.media.degradation import VideoFaults
from realssa.simulation import variations
from realssa.simulation.pools import Piece, with_groups
from realssa.simulation.recipe import Recipe, is_responses_role
from realssa.simulation.sampler import Sampler
from realssa.simulation.splits import UNSEEN

if TYPE_CHECKING:
    import pandas as pd


class SimulatedSet(Dataset):
    """A folder that `realssa generate` wrote, or one split of it."""

    has_near = True

    def __init__(self, folder: Path, split: str | None) -> None:
        self._home = Home(folder)
        self.card = card = self._home.card
        self.name, self.fingerprint, self.split, self.splits = folder.name, card.fingerprint, split, tuple(card.splits)
        self.demo, self.bundled, self.drawn_mouths = card.demo, card.bundled, card.corpora["target"].demo
        self.redistributable = all(corpus.redistributable for corpus in card.corpora.values())
        self.protocol, self.metrics, self.microphones = card.protocol, card.metrics, card.mics
        self.most_near = max(scene.near.count[1] for scene in card.scenes.values())
        self.may_be_absent = any(scene.target.absent for scene in card.scenes.values())
        self.require_split()
        if damaged := card.damaged_files(folder):
            raise RealssaError(
                f"{folder}: {damaged[0]} is missing or has the wrong size ({len(damaged)} such in all). "
                "Copy the set again, or run the same `realssa generate` command to repair it."
            )
        self._span = card.rows_of(split)
        self._changed: list[Recipe] | None = None
        self._sounds_as_stored = True
        self._samplers: dict[tuple[int, ...] | None, Sampler] = {}

    @cached_property
    def command(self) -> str:  # type: ignore[override]
        """The `realssa generate` command that makes the set, without paths."""
        return command_of(self.card)

    @cached_property
    def split_label(self) -> str:  # type: ignore[override]
        """The test split is of seen speakers if all its targets' speakers are targets in the train split too."""
        if self.split == UNSEEN:
            return "unseen speakers"
        if self.split != "test" or not {"train", UNSEEN} <= set(self.splits):
            return ""
        tested, trained = (
            self._home.rows.flat(self.card.rows_of(each))["target_speaker"] for each in ("test", "train")
        )
        return "seen speakers" if set(tested.to_pylist()) <= set(trained.to_pylist()) else ""

    @cached_property
    def table(self) -> "pd.DataFrame":
        """The manifest's flat columns. For changed sound, only those that need no rendering."""
        flat = self._home.rows.flat(self._span)
        if self._changed is None:
            return flat.to_pandas()
        columns = dict(zip(flat.column_names, flat.columns, strict=True))
        if not self._sounds_as_stored:
            drawn_db = [[track.sir_db for track in recipe.near] for recipe in self._changed]
            columns = {"near_sir_db": drawn_db, "noise_sir_db": flat["noise_sir_db"]}
        decided = manifest.decided_columns(self._changed)
        return pa.table(decided | columns | decided).to_pandas()

    def __len__(self) -> int:
        return len(self._span)

    def example(self, index: int) -> Example:
        if self._changed is None:
            return StoredExample(self._home, self._span[index])
        if self._sounds_as_stored:
            return StoredExample(self._home, self._span[index], self._changed[index].video)
        return RenderedExample(self._home, self._changed[index])

    def target_clips(self) -> list[TargetClip]:
        return [clips[0] for clips in self._clips_on_camera]

    def near_target_clips(self) -> list[list[TargetClip]]:
        return [clips[1:] for clips in self._clips_on_camera]

    def fresh(self, seed: int, count: int, among: Sequence[int] | None = None) -> Sequence[Example]:
        return _Fresh(self._home, self._sampler(among).reseeded(f"{self.card.seed}+{seed}"), count)

    def varied(self, what: str, value: float) -> Dataset:
        variations.check_variation(what, value)
        recipes = self._changed or map(self._home.rows.recipe, self._span)
        other = copy.copy(self)
        vars(other).pop("table", None)
        other._changed = [variations.varied(recipe, what, value, self._sampler) for recipe in recipes]
        other._sounds_as_stored &= what in VideoFaults._fields
        other.fingerprint = hashlib.sha256(f"{self.fingerprint}/{what}={value:g}".encode()).hexdigest()[:32]
        other.microphones = other._changed[0].microphones
        other.may_be_absent |= any(recipe.target.absent for recipe in other._changed)
        return other

    @cached_property
    def _clips_on_camera(self) -> list[list[TargetClip]]:
        """For each item, its clips of the target corpus, with the target's first."""
        corpus, clips = self.card.corpora["target"], [list[TargetClip]() for _ in self._span]
        for tracks, rows in self._home.rows.tracks(self._span):
            on_camera = pc.equal(tracks.field("role"), "target")
            found = tracks.field("clip").filter(on_camera).to_pylist()
            for row, clip in zip(rows.filter(on_camera).to_pylist(), found, strict=True):
                clips[row - self._span.start].append(TargetClip.of(corpus.layout, corpus.digest, Clip(**clip)))
        return clips

    def _sampler(self, among: Sequence[int] | None = None) -> Sampler:
        key = None if among is None else tuple(among)
        if key not in self._samplers:
            self._samplers[key] = self._new_sampler(among)
        return self._samplers[key]

    def _new_sampler(self, among: Sequence[int] | None) -> Sampler:
        """Draws only clips that the items' recipes use, so nothing can cross a split, whatever the corpora became."""
        card, items = self.card, self.table if among is None else self.table.iloc[list(among)]
        if len(splits := items["split"].unique()) != 1:
            raise RealssaError(f"New mixtures are made within one split. Load one of {', '.join(self.splits)}.")
        names = card.scenes if among is None else set(items["scene"])
        scenes = {name: scene for name, scene in card.scenes.items() if name in names}
        used = _UsedClips(self._tracks_of(items.index))
        clips = {}
        for role, location in self._home.corpora.locations.items():
            table, digests = with_groups(role, open_role(role, location).clips), used.digests(role)
            clips[role] = table.filter(pc.is_in(table["digest"], pa.array(sorted(digests), table["digest"].type)))
            if len(clips[role]) < len(digests) and not is_responses_role(role):
                raise RealssaError(
                    f"{location} has changed since {self.name} was made. "
                    f"`realssa generate --from {self._home.folder}` names the files that differ."
                )
        return Sampler(scenes, clips, splits[0], 0, card.mics, card.split_by == "clip", used.is_unscreened)

    def _tracks_of(self, indexes: "pd.Index") -> Iterator[pa.Array]:
        wanted = pa.array(indexes.to_numpy() + self._span.start)
        for tracks, rows in self._home.rows.tracks(self._span):
            yield tracks if len(indexes) == len(self) else tracks.filter(pc.is_in(rows, wanted))


class _UsedClips:
    """What some recipes' tracks are cut from."""

    def __init__(self, parts: Iterator[pa.Array]) -> None:
        self._by_role, self._responses, self._on_camera = defaultdict[str, set[str]](set), set[str](), set[str]()
        for tracks in parts:
            roles, digests = tracks.field("role"), pc.struct_field(tracks, ["clip", "digest"])
            for role in pc.unique(roles).to_pylist():
                self._by_role[role].update(pc.unique(digests.filter(pc.equal(roles, role))).to_pylist())
            self._responses.update(pc.unique(pc.struct_field(tracks, ["response", "digest"])).drop_null().to_pylist())
            on_camera = tracks.filter(pc.equal(roles, "target"))
            keys, starts = (pc.struct_field(on_camera, field).to_pylist() for field in (["clip", "key"], "start"))
            self._on_camera.update(f"{key}@{start}" for key, start in zip(keys, starts, strict=True))

    def digests(self, role: str) -> set[str]:
        return self._responses if is_responses_role(role) else self._by_role[role]

    def is_unscreened(self, piece: Piece) -> bool:
        """Of a long clip, only the pieces in use were checked for speech when the set was made."""
        return piece.samples != piece.clip.samples and f"{piece.clip.key}@{piece.start}" not in self._on_camera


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
        return FreshExample(self._home, self._sampler.recipe(chosen))
