"""Planning by drawing new recipes from the corpora."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from realssa.corpora import Corpus
from realssa.datasets.card import LeftOut, Origin
from realssa.errors import RealssaError
from realssa.generation.plan import Faces, RecipePlan, screen
from realssa.simulation.clip_lists import ClipLists
from realssa.simulation.pools import Piece, with_groups
from realssa.simulation.sampler import Sampler
from realssa.simulation.splits import SHARES, share_out, share_out_around, split_counts
from realssa.terminal import console, counted
from realssa.units import SAMPLE_RATE, SAMPLES_PER_FRAME

_HOPELESS = 50
"""After so many clips without a face, and nine in ten of those tried, the corpus is not of faces."""
_NAMED = 8


class Drawing:
    """Making one shares out the corpora and refuses too few speakers; `plan` then crops the faces in use."""

    def __init__(self, origin: Origin, corpora: Mapping[str, Corpus]) -> None:
        self._origin, self._corpora, self._sizes = origin, corpora, _sizes(origin)
        self._left_out: LeftOut = {role: dict(corpus.rejected) for role, corpus in corpora.items()}
        shortest = min(scene.target.frames[0] for scene in origin.scenes.values()) * SAMPLES_PER_FRAME
        short = corpora["target"].clips.filter(pc.field("samples") < shortest)["key"].to_pylist()
        self._left_out["target"] |= dict.fromkeys(short, f"is shorter than {shortest / SAMPLE_RATE:g} s")
        for role, reasons in self._left_out.items():
            _report_left_out(role, reasons)

        self._unusable: dict[str, str] = {}
        shares = _shares(origin, {role: with_groups(role, corpus.clips) for role, corpus in corpora.items()})
        by_clip = origin.split_by == "clip"
        self.samplers = {
            split: Sampler(origin.scenes, shares[split], split, origin.seed, origin.mics, by_clip, self._is_unusable)
            for split in self._sizes
        }
        self._check()

    def plan(self, shard: tuple[int, int] = (1, 1)) -> RecipePlan:
        """Draw every cast, crop the faces, and draw again without the failures until none is left."""
        stores = {role: corpus.store for role, corpus in self._corpora.items()}
        tried: set[tuple[str, Piece]] = set()
        faceless: set[str] = set()
        while True:
            counts, faces, pieces = self._cast()
            failed = screen(pieces - tried, stores, shard)
            tried |= pieces
            faceless.update(failed["speech"])
            if not failed["target"]:
                break
            self._unusable |= failed["target"]
            if len(self._unusable) >= max(_HOPELESS, 0.9 * sum(role == "target" for role, _ in tried)):
                _report_left_out("target", self._unusable)
                raise RealssaError("Almost no target clip shows a face. Give videos of a face, or 96×96 mouth crops.")
            self._check()
        _report_left_out("target", unusable := dict(sorted(self._unusable.items())))
        faces.forget("speech", faceless)
        left_out = self._left_out | {"target": self._left_out["target"] | unusable}
        return RecipePlan(counts, lambda split, rows: [*map(self.samplers[split].recipe, rows)], faces, left_out)

    def _is_unusable(self, piece: Piece) -> bool:
        return bool(self._unusable) and piece.among(self._unusable)

    def _cast(self) -> tuple[dict[str, int], Faces, set[tuple[str, Piece]]]:
        """Each split's count of mixtures, the frames that they need, and the pieces that those are of."""
        counts, faces, filmed = {}, Faces(set), set[tuple[str, Piece]]()
        for split, size in self._sizes.items():
            count = samples = 0
            while (count if self._origin.count else samples) < size:
                recipe, pieces = self.samplers[split].cast(count)
                count, samples = count + 1, samples + recipe.samples
                faces.need(recipe)
                filmed.update((t.role, piece) for t, piece in zip(recipe.tracks, pieces, strict=True) if t.clip.video)
            counts[split] = count
        return counts, faces, filmed

    def _check(self) -> None:
        try:
            for sampler in self.samplers.values():
                sampler.check()
        except RealssaError:
            _report_left_out("target", self._unusable)
            raise


def _shares(origin: Origin, clips: Mapping[str, pa.Table]) -> dict[str, dict[str, pa.Table]]:
    if origin.split_by != "list":
        return share_out(clips, origin.split_by)
    lists = ClipLists(origin.listed, clips["target"]["key"].to_pylist())
    targets = lists.share_out(clips["target"])
    needed = max(scene.needs(name)["target"] for name, scene in origin.scenes.items())
    for split, table in targets.items():
        if (found := pc.count_distinct(table["group"]).as_py()) < needed:
            raise RealssaError(
                f"The protocol's splits.{split} has usable clips of {counted(found, 'speaker')}, and the scenes need "
                f"{needed}. List clips of more speakers there."
            )
    return share_out_around(targets, clips)


def _sizes(origin: Origin) -> Mapping[str, float]:
    """By split: mixtures, or with `hours` samples."""
    size = origin.count or (origin.hours or 0) * 3600 * SAMPLE_RATE
    if origin.split_by == "none":
        return {"test": size}
    total = sum(listed.mixtures for listed in origin.listed.values())
    shares = {split: listed.mixtures / total for split, listed in origin.listed.items()} or SHARES
    return split_counts(origin.count, shares) if origin.count else {split: x * size for split, x in shares.items()}


def _report_left_out(role: str, reasons: Mapping[str, str]) -> None:
    if reasons:
        console.print(f"Left out of the {role} corpus: {len(reasons)} unusable.")
        for key in list(reasons)[:_NAMED]:
            console.print(f"  {key} {reasons[key]}")
        if len(reasons) > _NAMED:
            console.print("  The card lists the rest.")
