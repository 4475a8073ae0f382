"""Planning by drawing new recipes from the corpora."""

from collections import Counter
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from realssa.corpora import Corpus
from realssa.corpora.corpus import VOICE_ROLES
from realssa.datasets.card import Origin
from realssa.errors import RealssaError
from realssa.generation.plan import Faces, LeftOut, Plan, screen
from realssa.generation.sources import report_left_out
from realssa.simulation.pools import Piece, with_groups
from realssa.simulation.recipe import Source
from realssa.simulation.sampler import Sampler
from realssa.simulation.scene import Scene
from realssa.simulation.splits import SHARES, partition, split_counts
from realssa.units import SAMPLE_RATE, SAMPLES_PER_FRAME

_HOPELESS = 50
"""After so many clips without a face, and nine in ten of those tried, the corpus is not of faces."""


def scene_needs(scenes: Mapping[str, Scene]) -> Counter[str]:
    """For each role, the most that any one scene needs."""
    needs: Counter[str] = Counter()
    for name, scene in scenes.items():
        needs |= scene.needs(name)
    return needs


class Drawing:
    """Making one shares out the corpora and refuses too few speakers; `plan` then crops the faces in use."""

    def __init__(self, origin: Origin, corpora: Mapping[str, Corpus]) -> None:
        self._origin, self._corpora, self._unusable = origin, corpora, dict[str, str]()
        self.left_out: LeftOut = {role: dict(corpus.rejected) for role, corpus in corpora.items()}
        shortest = min(scene.target.frames[0] for scene in origin.scenes.values()) * SAMPLES_PER_FRAME
        targets = corpora["target"].clips
        self._short = targets.filter(pc.field("samples") < shortest)["key"].to_pylist()
        self.left_out["target"] |= dict.fromkeys(self._short, f"is shorter than {shortest / SAMPLE_RATE:g} s")
        for role, reasons in self.left_out.items():
            report_left_out(role, reasons)
        self._sizes = _sizes(origin)
        self.samplers = self._share_out()

    def plan(self, shard: tuple[int, int] = (1, 1)) -> Plan:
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
                report_left_out("target", self._unusable)
                raise RealssaError("Almost no target clip shows a face. Give videos of a face, or 96×96 mouth crops.")
            try:
                self._check(self.samplers)
            except RealssaError:
                report_left_out("target", self._unusable)
                self.samplers = self._share_out()
        report_left_out("target", unusable := dict(sorted(self._unusable.items())))
        for role, clip in [(role, clip) for role, clip in faces if role == "speech" and clip.key in faceless]:
            del faces[role, clip]
        left_out = self.left_out | {"target": self.left_out["target"] | unusable}
        return Plan(counts, lambda split, rows: [*map(self.samplers[split].recipe, rows)], faces, left_out)

    def _cast(self) -> tuple[dict[str, int], Faces, set[tuple[str, Piece]]]:
        counts, faces, targets, pieces = {}, Faces(set), set(), set()
        for split, size in self._sizes.items():
            count = samples = 0
            while (count if self._origin.count else samples) < size:
                target, near, _ = self.samplers[split].cast(count)
                count, samples = count + 1, samples + target.samples
                targets.add(target)
                for piece, source in near:
                    if source.clip.video:
                        pieces.add((source.role, piece))
                        faces.need([source])
            counts[split] = count
        faces.need(Source("target", *target[:3], 0) for target in targets)
        return counts, faces, pieces | {("target", target) for target in targets}

    def _share_out(self) -> dict[str, Sampler]:
        origin, by_clip = self._origin, self._origin.split_by == "clip"
        clips = {role: with_groups(role, corpus.clips) for role, corpus in self._corpora.items()}
        gone = pa.array([*self._short, *self._unusable], clips["target"]["key"].type)
        clips["target"] = clips["target"].filter(pc.invert(pc.is_in(clips["target"]["key"], gone)))
        needs = scene_needs(origin.scenes)
        if "speech" in clips:
            on_camera = pc.is_in(pc.unique(clips["speech"]["speaker"]), pc.unique(clips["target"]["speaker"]))
            in_both = pc.sum(on_camera).as_py() or 0
            needs["speech"] += min(needs["target"], in_both // len(SHARES))
        for role in VOICE_ROLES if by_clip else ():
            if role == "target" or (role in clips and origin.corpora[role].digest == origin.corpora["target"].digest):
                table = clips[role]
                clips[role] = table.set_column(table.column_names.index("group"), "group", table["key"])
        shares = {"test": clips} if origin.split_by == "none" else partition(clips, needs)
        unusable = self._unusable
        samplers = {
            split: Sampler(
                origin.scenes, shares[split], split, origin.seed, origin.mics, by_clip, lambda p: p.among(unusable)
            )
            for split in self._sizes
        }
        self._check(samplers)
        return samplers

    @staticmethod
    def _check(samplers: Mapping[str, Sampler]) -> None:
        for sampler in samplers.values():
            sampler.check()


def _sizes(origin: Origin) -> Mapping[str, float]:
    """By split: mixtures, or with `hours` samples."""
    if origin.count:
        return {"test": origin.count} if origin.split_by == "none" else split_counts(origin.count)
    samples = (origin.hours or 0) * 3600 * SAMPLE_RATE
    return (
        {"test": samples} if origin.split_by == "none" else {split: share * samples for split, share in SHARES.items()}
    )
