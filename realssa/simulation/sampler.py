"""Drawing recipes. A recipe depends only on the seed, its split and its index, never on what was drawn before."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from realssa.corpora import Clip
from realssa.simulation import conditions
from realssa.simulation.draws import Draws
from realssa.simulation.placement import Floor, place_mics
from realssa.simulation.pools import ClipPool, Piece
from realssa.simulation.recipe import RECIPE_FORMAT, Kind, Recipe, Room, Track, is_responses_role, responses_role
from realssa.simulation.scene import NearSettings, RoomSettings, Scene
from realssa.simulation.splits import shortage
from realssa.units import SAMPLE_RATE, SAMPLES_PER_FRAME

_EVENT_HEARD = SAMPLE_RATE // 4
"""So much of an event, or all of a shorter one, falls inside the mixture."""
_READ_PAST_END = SAMPLE_RATE // 2
"""Rendering reads up to so much more of a far talker than the mixture lasts."""


class Cast(NamedTuple):
    """The voices whose faces matter. They are drawn first, so that only their clips need to be cropped."""

    recipe: Recipe
    """With the target and the near talkers alone, in time but not yet in space."""
    pieces: list[Piece]
    """What each of its tracks is cut from."""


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
        by_length = {length: ClipPool(clips["target"], target) for length, target in lengths.items()}
        self._targets = {name: by_length[scene.target.frames, scene.target.cut] for name, scene in scenes.items()}
        self._pools = {
            role: ClipPool(table, by="group" if is_responses_role(role) else "speaker")
            for role, table in clips.items()
            if role != "target"
        }

    def reseeded(self, seed: int | str) -> "Sampler":
        """A sampler of other recipes from the same clips."""
        other = copy.copy(self)
        other._seed = seed
        return other

    def check(self) -> None:
        """Refuse if some mixture could run out of talkers or files. Drawing would never end."""
        for name, scene in self._scenes.items():
            needs = scene.needs(name)
            for role, need in needs.items():
                if role == "speech":
                    need += min(needs["target"], len(self._pools[role].people & self._targets[name].people))
                if (found := self._available(name, role)) < need:
                    raise shortage(role, f"{need} in the {self._split} split", found)

    def cast(self, index: int) -> Cast:
        """The beginning of the recipe `index`."""
        name, seed = self._names[index % len(self._names)], Draws(self._seed, f"{self._split}/{index}").seed()
        scene, skipped = self._scenes[name], list[str]()
        piece = self._on_camera(Draws(seed, "target/clip"), name, [], skipped)
        target = Track("target", "target", "target", piece.clip, piece.start, piece.samples, at=0)
        count = Draws(seed, "near/count").whole(scene.near.count)
        pieces = self._near_pieces(Draws(seed, "near/clips"), name, count, [piece.clip], skipped)
        recipe = Recipe(
            id=f"{self._split}-{index:07d}",
            split=self._split,
            scene=name,
            seed=seed,
            samples=piece.samples,
            text=piece.text,
            level_lufs=scene.target.level_lufs,
            reference=scene.target.reference,
            room=None,
            tracks=(target, *_near_tracks(Draws(seed, "near/timing"), scene, pieces, piece.samples)),
            skipped=tuple(skipped),
            format_version=RECIPE_FORMAT,
        )
        if scene.near.overlap[0] < 1:
            recipe = conditions.with_overlap(recipe, Draws(seed, "near/overlap").uniform(scene.near.overlap))
        return Cast(recipe, [piece, *pieces])

    def recipe(self, index: int) -> Recipe:
        """The recipe `index` of this split."""
        cast = self.cast(index).recipe
        scene, seed = self._scenes[cast.scene], cast.seed
        cast = cast._replace(room=_room(seed, scene.room, self._mics) if scene.room else None)
        placer = _Placer(cast, scene, self._measured_room(cast) if scene.responses else [])
        talkers = [
            *placer.put("target", [cast.target], scene.near.distance_m, [0.0]),
            *placer.put("near", cast.near, scene.near.distance_m, _near_sirs(seed, scene.near, len(cast.near))),
        ]
        tracks = (
            *(conditions.drawn_walk(cast, talker, scene) for talker in talkers),
            *self._events(cast, scene, placer),
            *self._far(cast, scene, placer),
            *self._noise(cast, scene),
        )
        return conditions.with_absence(cast._replace(tracks=tracks, video=scene.video.draw(seed)), scene.target.absent)

    def with_more_near(self, recipe: Recipe, count: int) -> Recipe:
        """The same mixture, with new near talkers up to `count`."""
        scene, seed, there = self._scenes[recipe.scene], recipe.seed, len(recipe.near)
        self._check_spare(recipe, count)
        heard = [talker.clip for talker in recipe.of_kind("target", "near", "far")]
        pieces = self._near_pieces(Draws(seed, "more/clips"), recipe.scene, count - there, heard, [])
        more = _near_tracks(Draws(seed, "more/timing"), scene, pieces, recipe.target.samples, first=there)
        placer = _Placer(recipe, scene, [track.response for track in recipe.tracks if track.response])
        more = placer.put("more", more, scene.near.distance_m, _sirs(seed, "more", scene.near.sir_db, len(more)))
        more = [conditions.drawn_walk(recipe, track, scene) for track in more]
        tracks = (*recipe.of_kind("target", "near"), *more, *recipe.of_kind("events", "far", "noise"))
        return conditions.with_overlap(recipe._replace(tracks=tracks), recipe.overlap)

    def _check_spare(self, recipe: Recipe, count: int) -> None:
        role = self._scenes[recipe.scene].near.source
        pool = self._pools.get(role, self._targets[recipe.scene])
        need = count + sum(talker.speaker.casefold() in pool.people for talker in recipe.of_kind("target", "far"))
        if (found := self._available(recipe.scene, role)) < need:
            raise shortage(role, f"{need} in the {self._split} split for {count} near talkers", found)

    def _available(self, scene: str, role: str) -> int:
        if role == "target":
            return self._targets[scene].count(self._unusable, self._by_clip)
        return len(self._pools[role].people) if role in self._pools else 0

    def _on_camera(self, draws: Draws, scene: str, others: list[Clip], skipped: list[str]) -> Piece:
        """A usable piece of the target corpus by someone other than in `others`."""

        def talker(clip: Clip) -> str:
            return clip.key if self._by_clip else clip.speaker.casefold()

        while True:
            piece = self._targets[scene].draw(draws)
            if self._unusable(piece):
                skipped.append(piece.name)
            elif talker(piece.clip) not in map(talker, others):
                return piece

    def _strangers(self, draws: Draws, count: int, others: list[Clip]) -> list[Piece]:
        """Pieces of the speech corpus, by people who differ from each other and from those in `others`."""
        pieces, taken = list[Piece](), {clip.speaker.casefold() for clip in others}
        while len(pieces) < count:
            piece = self._pools["speech"].draw(draws)
            if (person := piece.clip.speaker.casefold()) not in taken:
                taken.add(person)
                pieces.append(piece)
        return pieces

    def _near_pieces(self, draws: Draws, name: str, count: int, others: list[Clip], skipped: list[str]) -> list[Piece]:
        if self._scenes[name].near.source == "speech":
            return self._strangers(draws, count, others)
        pieces: list[Piece] = []
        for _ in range(count):
            pieces.append(self._on_camera(draws, name, [*others, *(piece.clip for piece in pieces)], skipped))
        return pieces

    def _measured_room(self, cast: Recipe) -> list[Clip]:
        pieces = self._pools[responses_role(cast.scene)].draw_speaker(Draws(cast.seed, "room/measured"))
        return [piece.clip for piece in pieces]

    def _events(self, cast: Recipe, scene: Scene, placer: "_Placer") -> list[Track]:
        seed, counting = cast.seed, Draws(cast.seed, "events/count")
        if not counting.happens(scene.events.probability):
            return []
        clips, timing = Draws(seed, "events/clips"), Draws(seed, "events/timing")
        pieces = [self._pools["events"].draw(clips) for _ in range(counting.whole(scene.events.count))]
        events = [Track(f"events{n}", "events", "events", p.clip, p.start, p.samples, 0) for n, p in enumerate(pieces)]
        sirs_db = _sirs(seed, "events", scene.events.sir_db, len(events))
        events = placer.put("events", events, scene.events.distance_m, sirs_db)
        return [_anywhere(timing, event, cast.samples) for event in events]

    def _far(self, cast: Recipe, scene: Scene, placer: "_Placer") -> list[Track]:
        seed, count = cast.seed, Draws(cast.seed, "far/count").whole(scene.far.count)
        pieces = self._strangers(Draws(seed, "far/clips"), count, [talker.clip for talker in cast.tracks])
        far = _endless(Draws(seed, "far/timing"), "far", "speech", pieces, cast.samples)
        return placer.put("far", far, scene.far.distance_m, _sirs(seed, "far", scene.far.sir_db, count))

    def _noise(self, cast: Recipe, scene: Scene) -> list[Track]:
        seed, role = cast.seed, scene.noise.source
        if not Draws(seed, "noise/count").happens(scene.noise.probability):
            return []
        piece = self._pools[role].draw(Draws(seed, "noise/clips"))
        (noise,) = _endless(Draws(seed, "noise/timing"), "noise", role, [piece], cast.samples)
        return [noise._replace(sir_db=Draws(seed, "noise/levels").uniform(scene.noise.sir_db))]


class _Placer:
    """Gives tracks their level and their place: a position, or one of the room's measured `responses`."""

    def __init__(self, recipe: Recipe, scene: Scene, responses: list[Clip]) -> None:
        self._seed, self._responses = recipe.seed, responses
        self._floor = Floor(recipe.room, scene.room.source_height_m) if recipe.room and scene.room else None

    def put(
        self, group: str, tracks: Sequence[Track], distance_m: tuple[float, float], sirs_db: list[float]
    ) -> list[Track]:
        draws, placed = Draws(self._seed, f"{group}/places"), []
        for (name, kind, role, clip, start, samples, at, *_), sir_db in zip(tracks, sirs_db, strict=True):
            position_m, distance = self._floor.place(draws, distance_m) if self._floor else (None, None)
            response = draws.pick(self._responses) if self._responses else None
            placed.append(Track(name, kind, role, clip, start, samples, at, sir_db, position_m, distance, response))
        return placed


def _room(seed: int, room: RoomSettings, mics: int) -> Room:
    sides = Draws(seed, "room/size")
    size_m = sides.uniform(room.length_m), sides.uniform(room.width_m), sides.uniform(room.height_m)
    mics_m = place_mics(Draws(seed, "room/mics"), size_m, room.mic_height_m, room.array_m(mics))
    return Room(size_m, Draws(seed, "room/decay").uniform(room.rt60_s), room.absorption, mics_m)


def _sirs(seed: int, group: str, sir_db: tuple[float, float], count: int) -> list[float]:
    draws = Draws(seed, f"{group}/levels")
    return [draws.uniform(sir_db) for _ in range(count)]


def _near_sirs(seed: int, near: NearSettings, count: int) -> list[float]:
    if not near.ladder:
        return _sirs(seed, "near", near.sir_db, count)
    draws, rungs = Draws(seed, "near/ladder"), list(near.ladder)
    gain_db, own = draws.uniform(near.sir_db), rungs.pop(draws.below(len(rungs)))
    return [gain_db * (own - rung) for rung in rungs]


def _near_tracks(draws: Draws, scene: Scene, pieces: list[Piece], span: int, first: int = 0) -> list[Track]:
    """Talkers who start on a frame, and overlap the target's whole `span` if their clips are long enough."""
    tracks = []
    for number, piece in enumerate(pieces, first):
        length, start, at = min(span, piece.clip.samples), 0, 0
        if scene.target.cut != "start":
            start = min(piece.start + draws.below(max(0, piece.samples - length)), piece.clip.samples - length)
            at = draws.below(span - length)
        start, at = start - start % SAMPLES_PER_FRAME, at - at % SAMPLES_PER_FRAME
        tracks.append(Track(f"near{number}", "near", scene.near.source, piece.clip, start, length, at))
    return tracks


def _anywhere(draws: Draws, event: Track, samples: int) -> Track:
    in_time = max(1, samples - event.flight)
    at = draws.below(max(0, in_time - min(event.samples, _EVENT_HEARD)))
    return event._replace(at=at, samples=min(event.samples, in_time - at))


def _endless(draws: Draws, kind: Kind, role: str, pieces: list[Piece], samples: int) -> list[Track]:
    """Sources that are already sounding. A long one is entered early enough not to repeat."""
    tracks = []
    for number, piece in enumerate(pieces):
        spare = piece.samples - samples - _READ_PAST_END
        at = -draws.below(spare if spare > 0 else piece.samples)
        tracks.append(Track(f"{kind}{number}", kind, role, piece.clip, piece.start, piece.samples, at))
    return tracks
