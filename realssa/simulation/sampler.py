"""Drawing recipes. A recipe depends only on the seed, its split and its index, never on what was drawn before."""

import copy
from collections.abc import Callable, Mapping
from random import Random
from typing import NamedTuple

import pyarrow as pa

from realssa.simulation.placement import Floor, place_mics, uniform
from realssa.simulation.pools import Piece, Pool, pick
from realssa.simulation.recipe import Recipe, Room, Source, is_responses_role, responses_role
from realssa.simulation.scene import Scene
from realssa.simulation.splits import shortage
from realssa.units import SAMPLE_RATE, SAMPLES_PER_FRAME, SOUND_M_PER_S

_EVENT_HEARD = SAMPLE_RATE // 4
"""So much of an event, or all of a shorter one, falls inside the mixture."""


class Cast(NamedTuple):
    """The voices whose faces matter. They are drawn first, so that only their clips need to be cropped."""

    target: Piece
    near: list[tuple[Piece, Source]]
    skipped: list[str]


class Sampler:
    """Draws one split's recipes from its `clips`, by role. The scenes take turns.

    Target pieces that are `unusable` give way to the next draw. With `by_clip`, talkers from the target corpus
    need only differ in their clips.
    """

    def __init__(
        self,
        scenes: Mapping[str, Scene],
        clips: Mapping[str, pa.Table],
        split: str,
        seed: int | str,
        mics: int = 1,
        by_clip: bool = False,
        unusable: Callable[[Piece], bool] = lambda _: False,
    ) -> None:
        self._scenes, self._names = scenes, list(scenes)
        self._split, self._seed, self._mics, self._by_clip, self._unusable = split, seed, mics, by_clip, unusable
        lengths = {(scene.target.frames, scene.target.cut): scene.target for scene in scenes.values()}
        by_length = {length: Pool(clips["target"], target) for length, target in lengths.items()}
        self._targets = {name: by_length[scene.target.frames, scene.target.cut] for name, scene in scenes.items()}
        self._pools = {
            role: Pool(table, by="group" if is_responses_role(role) else "speaker")
            for role, table in clips.items()
            if role != "target"
        }

    def reseeded(self, seed: int | str) -> "Sampler":
        other = copy.copy(self)
        other._seed = seed
        return other

    def check(self) -> None:
        """Refuse if some mixture could run out of talkers or files. Drawing would never end."""
        for name, scene in self._scenes.items():
            needs = scene.needs(name)
            for role, need in needs.items():
                if role == "speech":
                    in_both = set(self._pools[role].speakers).intersection(self._targets[name].speakers)
                    need += min(needs["target"], len(in_both))
                if (found := self._available(name, role)) < need:
                    raise shortage(role, f"{need} in the {self._split} split", found)

    def cast(self, index: int) -> Cast:
        name, rng = self._names[index % len(self._names)], self._random(index, "cast")
        skipped: list[str] = []
        cast = Cast(self._on_camera(rng, name, [], skipped), [], skipped)
        for _ in range(_count(rng, self._scenes[name].near.count)):
            others = [cast.target, *(piece for piece, _ in cast.near)]
            cast.near.append(self._near(rng, name, others, cast.target.samples, skipped))
        return cast

    def recipe(self, index: int) -> Recipe:
        name, cast, rng = self._names[index % len(self._names)], self.cast(index), self._random(index, "scene")
        scene, samples = self._scenes[name], cast.target.samples
        seed, room = int(rng.random() * 2**53), self._room(rng, scene)
        stage = _Stage(rng, scene, room, self._pools[responses_role(name)].draw_speaker(rng) if scene.responses else [])
        target = stage.put(Source("target", *cast.target[:3], 0), scene.near.distance_m, 0.0)
        sirs_db = _near_sirs(rng, scene, len(cast.near))
        near = [stage.put(s, scene.near.distance_m, sir) for (_, s), sir in zip(cast.near, sirs_db, strict=True)]
        far, speakers = [], {source.speaker for source in (target, *near)}
        for _ in range(_count(rng, scene.far.count)):
            source = _endless(rng, "speech", self._stranger(rng, speakers), samples)
            far.append(stage.put(source, scene.far.distance_m, uniform(rng, scene.far.sir_db)))
        noise, events = [], []
        if rng.random() < scene.noise.probability:
            source = _endless(rng, scene.noise.source, self._pools[scene.noise.source].draw(rng), samples)
            noise.append(source._replace(sir_db=uniform(rng, scene.noise.sir_db)))
        if rng.random() < scene.events.probability:
            events = [self._event(rng, scene, stage, samples) for _ in range(_count(rng, scene.events.count))]
        return Recipe(
            f"{self._split}-{index:07d}", self._split, name, seed, samples, cast.target.text,
            scene.target.level_lufs, scene.target.reference, room, target,
            tuple(near), tuple(far), tuple(events), tuple(noise), tuple(cast.skipped),
        )  # fmt: skip

    def with_near_count(self, recipe: Recipe, count: int) -> Recipe:
        """The same mixture with its first `count` near talkers, and new ones where it has fewer."""
        rng, scene, near = Random(recipe.seed), self._scenes[recipe.scene], list(recipe.near[:count])
        heard = (recipe.target, *recipe.near, *recipe.far)
        stage = _Stage(rng, scene, recipe.room, [Piece(s.response, 0, 0) for s in heard if s.response])
        self._check_spare(recipe, count)
        while len(near) < count:
            others = [Piece(source.clip, 0, 0) for source in (*heard, *near)]
            _, source = self._near(rng, recipe.scene, others, recipe.samples, [])
            near.append(stage.put(source, scene.near.distance_m, uniform(rng, scene.near.sir_db)))
        return recipe._replace(near=tuple(near))

    def _check_spare(self, recipe: Recipe, count: int) -> None:
        role = self._scenes[recipe.scene].near.source
        pool = self._pools.get(role, self._targets[recipe.scene])
        need = count + sum(source.speaker in pool.speakers for source in (recipe.target, *recipe.far))
        if (found := self._available(recipe.scene, role)) < need:
            raise shortage(role, f"{need} in the {self._split} split for {count} near talkers", found)

    def _available(self, scene: str, role: str) -> int:
        if role == "target":
            return self._targets[scene].count(self._unusable, self._by_clip)
        return len(self._pools[role].speakers) if role in self._pools else 0

    def _random(self, index: int, step: str) -> Random:
        # Only `random()` is called on it: Python keeps that sequence the same from version to version.
        return Random(f"{self._seed}/{self._split}/{index}/{step}")

    def _on_camera(self, rng: Random, scene: str, others: list[Piece], skipped: list[str]) -> Piece:
        taken = [other.clip.key if self._by_clip else other.clip.speaker for other in others]
        while True:
            piece = self._targets[scene].draw(rng)
            if self._unusable(piece):
                skipped.append(piece.name)
            elif (piece.clip.key if self._by_clip else piece.clip.speaker) not in taken:
                return piece

    def _stranger(self, rng: Random, speakers: set[str]) -> Piece:
        """A piece of the speech corpus by someone who is not yet in `speakers`, and then is."""
        while (pieces := self._pools["speech"].draw_speaker(rng))[0].clip.speaker in speakers:
            pass
        speakers.add(pieces[0].clip.speaker)
        return pick(rng, pieces)

    def _near(
        self, rng: Random, name: str, others: list[Piece], samples: int, skipped: list[str]
    ) -> tuple[Piece, Source]:
        """A talker who overlaps the whole target if the clip is long enough, and starts on a frame."""
        scene = self._scenes[name]
        if scene.near.source == "target":
            piece = self._on_camera(rng, name, others, skipped)
        else:
            piece = self._stranger(rng, {other.clip.speaker for other in others})
        length = min(samples, piece.clip.samples)
        start, at = piece.start + rng.random() * max(0, piece.samples - length), rng.random() * (samples - length)
        if scene.target.cut == "start":
            start = at = 0
        start, at = (
            int(n / SAMPLES_PER_FRAME) * SAMPLES_PER_FRAME for n in (min(start, piece.clip.samples - length), at)
        )
        return piece, Source(scene.near.source, piece.clip, start, length, at)

    def _room(self, rng: Random, scene: Scene) -> Room | None:
        if (room := scene.room) is None:
            return None
        size_m = uniform(rng, room.length_m), uniform(rng, room.width_m), uniform(rng, room.height_m)
        mics_m = place_mics(rng, size_m, room.mic_height_m, self._mics, room.mic_spacing_m)
        return Room(size_m, uniform(rng, room.rt60_s), room.absorption, mics_m)

    def _event(self, rng: Random, scene: Scene, stage: "_Stage", samples: int) -> Source:
        source = Source("events", *self._pools["events"].draw(rng)[:3], 0)
        source = stage.put(source, scene.events.distance_m, uniform(rng, scene.events.sir_db))
        in_time = max(1, samples - travel_samples(source))
        at = int(rng.random() * max(0, in_time - min(source.samples, _EVENT_HEARD)))
        return source._replace(at=at, samples=min(source.samples, in_time - at))


class _Stage:
    """Gives sources their level and their place: a position, or one of the room's measured `responses`."""

    def __init__(self, rng: Random, scene: Scene, room: Room | None, responses: list[Piece]) -> None:
        self._rng, self._responses = rng, responses
        self._floor = Floor(room, scene.room.source_height_m) if room and scene.room else None

    def put(self, source: Source, distance_m: tuple[float, float], sir_db: float) -> Source:
        if self._floor:
            return Source._make((*source[:5], sir_db, *self._floor.place(self._rng, distance_m), None))
        return source._replace(
            sir_db=sir_db, response=pick(self._rng, self._responses).clip if self._responses else None
        )


def travel_samples(source: Source) -> int:
    return round((source.distance_m or 0) * SAMPLE_RATE / SOUND_M_PER_S)


def _count(rng: Random, bounds: tuple[int, int]) -> int:
    return bounds[0] + int(rng.random() * (bounds[1] - bounds[0] + 1))


def _near_sirs(rng: Random, scene: Scene, count: int) -> list[float]:
    if not scene.near.ladder:
        return [uniform(rng, scene.near.sir_db) for _ in range(count)]
    gain_db, rungs = uniform(rng, scene.near.sir_db), list(scene.near.ladder)
    own = rungs.pop(_count(rng, (0, count)))
    return [gain_db * (own - rung) for rung in rungs]


def _endless(rng: Random, role: str, piece: Piece, samples: int) -> Source:
    """A source that is already sounding. A long one is entered early enough not to repeat."""
    spare = piece.samples - samples - samples // 8
    return Source(
        role, piece.clip, piece.start, piece.samples, -int(rng.random() * (spare if spare > 0 else piece.samples))
    )
