"""Recipe → stems. The only randomness is the recipe's own seed."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from realssa.acoustics import convolution, decay, movement, whole_convolution
from realssa.acoustics.diffuse import spread
from realssa.acoustics.images import image_sources
from realssa.acoustics.loudness import Meter
from realssa.acoustics.responses import Engine, direct_paths, early_samples, impulse_responses
from realssa.acoustics.walls import walls_of
from realssa.corpora import Store
from realssa.simulation.excerpts import Excerpts
from realssa.simulation.faces import find_rest
from realssa.simulation.recipe import Recipe, Track, responses_role
from realssa.units import SAMPLE_RATE, Audio

PEAK_LIMIT = 0.891
"""Just under −1 dBFS."""
_EARLY_REFERENCE = SAMPLE_RATE // 20
_FAR_PLACES_A_MIC = 3
"""In a crop. That is still more directions than the microphones can cancel."""


class Stems(NamedTuple):
    """Microphones × samples each, and `near` with talkers first. `mixture` is the sum of all the others."""

    mixture: Audio
    target: Audio
    near: Audio
    far: Audio
    noise: Audio
    events: Audio
    reverberation: Audio
    """What a direct or early reference leaves out of the target. Otherwise zeros."""


class Measurements(NamedTuple):
    """What rendering measured, at the first microphone and after the final gain. NaN where there is nothing to."""

    gain_db: float
    rt60_measured_s: float
    drr_db: float
    near_sir_db: list[float]
    noise_sir_db: float
    event_sir_db: list[float]
    moved: list[str]
    rest_frame: int | None


def render(recipe: Recipe, stores: Mapping[str, Store], engine: Engine = image_sources) -> tuple[Stems, Measurements]:
    """Mix one recipe from the corpora in `stores`, by role."""
    studio = _Studio(recipe, stores, engine)
    heard = [*studio.placed_signals(), *studio.noise(0, recipe.samples)]
    tracks = (*studio.placed, *recipe.noise)
    meters = [Meter(signal[0, measured_span(recipe, track)]) for signal, track in zip(heard, tracks, strict=True)]
    gains = _gains(recipe, tracks, meters)
    stems, final = _mix(recipe, heard, gains, studio.far(recipe.samples), studio.reference())

    levels = [meter.lufs(gain * final) for meter, gain in zip(meters, gains, strict=True)]
    target_lufs = recipe.level_lufs + 20 * math.log10(final) if recipe.target.absent else levels[0]

    def sirs_db(kind: str) -> list[float]:
        return [target_lufs - lufs for track, lufs in zip(tracks, levels, strict=True) if track.kind == kind]

    response = studio.responses[0, 0]
    drr_db = decay.drr_db(response, studio.arrival) if len(response) > 1 else math.nan
    return stems, Measurements(
        gain_db=20 * math.log10(final),
        rt60_measured_s=decay.t30_s(response) if drr_db <= decay.DRIEST_DRR_DB else math.nan,
        drr_db=drr_db,
        near_sir_db=sirs_db("near"),
        noise_sir_db=sirs_db("noise")[0] if recipe.noise else math.nan,
        event_sir_db=sirs_db("events"),
        moved=studio.excerpts.moved,
        rest_frame=find_rest(recipe, stores["target"]),
    )


def render_crop(recipe: Recipe, stores: Mapping[str, Store], engine: Engine, first: int, samples: int) -> Stems:
    """`samples` of the stems from sample `first`, with the reverberation of what came before.

    The rest is not rendered, so it cannot be measured. A voice's or event's level is instead foretold from its dry
    loudness and its response's energy. The noise's level, the far talkers and the peak limit are the crop's own, and
    the far talkers share a few of their places. With a walker or another reference, the whole is rendered and cut.
    """
    samples = min(samples, recipe.samples - first)
    if recipe.reference != "reverberant" or any(track.speed_m_per_s for track in recipe.tracks):
        return Stems._make(stem[..., first : first + samples] for stem in render(recipe, stores, engine)[0])
    studio = _Studio(recipe, stores, engine, far_places=_FAR_PLACES_A_MIC * recipe.microphones)
    responses = studio.responses[: len(studio.placed)]
    heard = convolution.convolve(studio.dry, responses, samples, first)
    noise = studio.noise(first, samples)
    meters = [Meter(dry[track.at :]) for dry, track in zip(studio.dry, studio.placed, strict=True)]
    gains = _gains(recipe, (*studio.placed, *recipe.noise), [*meters, *(Meter(each[0]) for each in noise)])
    for number, response in enumerate(responses):
        gains[number] /= float(np.linalg.norm(response[0]))
    return _mix(recipe, [*heard, *noise], gains, studio.far(samples), None)[0]


def measured_span(recipe: Recipe, track: Track) -> slice:
    """The samples over which a track's loudness counts: its own for an event, and for voices in partial overlap."""
    if track.kind == "events" or (recipe.overlap < 1 and track.kind in ("target", "near")):
        first = min(track.at + track.flight, recipe.samples - 1)
        return slice(first, first + track.samples)
    return slice(None)


def _gains(recipe: Recipe, tracks: Sequence[Track], meters: Sequence[Meter]) -> list[float]:
    return [
        0.0 if track.absent else meter.gain_for(recipe.level_lufs - track.sir_db)
        for track, meter in zip(tracks, meters, strict=True)
    ]


def _mix(
    recipe: Recipe, heard: list[Audio], gains: list[float], far: Audio | None, reference: Audio | None
) -> tuple[Stems, float]:
    """The stems, and the one gain on them all that limits their peak. `heard` is each track but the far talkers."""
    by_kind: dict[str, list[Audio]] = {"target": [], "near": [], "events": [], "noise": []}
    for track, signal, gain in zip(recipe.of_kind(*by_kind), heard, gains, strict=True):
        signal *= np.float32(gain)
        by_kind[track.kind].append(signal)
    (target,) = by_kind["target"]
    silence = reverberation = np.zeros(target.shape, np.float32)
    if reference is not None:
        reference *= np.float32(gains[0])
        target, reverberation = reference, target - reference
    far = silence if far is None else far
    near = np.array(by_kind["near"], np.float32).reshape(-1, *silence.shape)
    noise = by_kind["noise"][0] if by_kind["noise"] else silence
    stems = Stems(sum(heard, far), target, near, far, noise, sum(by_kind["events"], silence), reverberation)

    sounding = [stem for stem in stems if stem is not silence and stem.size]
    peak = float(max(max(stem.max(), -stem.min()) for stem in sounding))
    if peak <= PEAK_LIMIT:
        return stems, 1.0
    for stem in sounding:
        stem *= np.float32(PEAK_LIMIT / peak)
    return stems, PEAK_LIMIT / peak


def _joined(voices: list[Audio], lufs: list[float], count: int) -> tuple[list[Audio], list[float]]:
    """The voices as `count` groups, and each group's level. Within a group they are levelled by plain energy."""
    powers = 10 ** (np.array(lufs) / 10)
    for voice, power in zip(voices, powers, strict=True):
        voice *= np.float32(math.sqrt(power / np.einsum("i,i", voice, voice)))
    for number in range(count, len(voices)):
        voices[number % count] += voices[number]
    return voices[:count], [10 * math.log10(powers[group::count].sum()) for group in range(count)]


class _Studio:
    """One recipe's dry tracks and responses, and each of them as the microphones hear it, before any gain."""

    def __init__(
        self, recipe: Recipe, stores: Mapping[str, Store], engine: Engine, far_places: int | None = None
    ) -> None:
        self._recipe, self._engine = recipe, engine
        self._convolution = whole_convolution if recipe.format_version == 1 else convolution
        self.excerpts = Excerpts(stores)
        self.placed = recipe.of_kind("target", "near", "events")
        self.responses = self._responses((*self.placed, *recipe.far[:far_places]))
        self.arrival = recipe.target.flight if recipe.room else int(np.abs(self.responses[0, 0]).argmax())
        self.dry = [self.excerpts.once(track, recipe.overlap < 1 and track.kind != "events") for track in self.placed]

    def placed_signals(self) -> Audio:
        """Tracks × microphones × samples, for the target, the near talkers and the events."""
        recipe, responses = self._recipe, self.responses[: len(self.placed)]
        walkers = [number for number, track in enumerate(self.placed) if track.speed_m_per_s]
        if not walkers:
            return self._convolution.convolve(self.dry, responses, recipe.samples)
        early, responses = early_samples(recipe.rt60_s or 0), responses.copy()
        for number in walkers:
            responses[number, :, : self.placed[number].flight + early] = 0
        heard = self._convolution.convolve(self.dry, responses, recipe.samples)
        for number in walkers:
            heard[number] += self._walking(number, early)
        return heard

    def noise(self, first: int, samples: int) -> list[Audio]:
        """Microphones × samples of the background, if there is one."""
        recipe = self._recipe
        recordings = [self.excerpts.repeated(track._replace(at=track.at - first), samples) for track in recipe.noise]
        if recipe.microphones == 1:
            return [recording[None] for recording in recordings]
        mics_m, rng = np.array(recipe.mics_m), np.random.default_rng([recipe.seed, 1])
        return [spread(recording, mics_m, rng) for recording in recordings]

    def far(self, samples: int) -> Audio | None:
        """Microphones × samples of all far talkers, at their levels."""
        if not (tracks := self._recipe.far):
            return None
        responses = self.responses[len(self.placed) :]
        period = self._convolution.period(responses, samples)
        voices = [self.excerpts.repeated(track, period) for track in tracks]
        levels = [self._recipe.level_lufs - track.sir_db for track in tracks]
        if len(responses) < len(tracks):
            voices, levels = _joined(voices, levels, len(responses))
        return self._convolution.babble(voices, responses, levels)[:, :samples]

    def reference(self) -> Audio | None:
        """The target's direct sound, or that and 50 ms more; None if the reference is all of it."""
        recipe, target = self._recipe, self._recipe.target
        if recipe.reference == "reverberant":
            return None
        lasting = _EARLY_REFERENCE if recipe.reference == "early" else 0
        if target.speed_m_per_s:
            return self._walking(0, min(lasting, early_samples(recipe.rt60_s or 0)))
        response = self.responses[:1, :, : self.arrival + (lasting or decay.DIRECT_SAMPLES)]
        if recipe.room and target.position_m and not lasting:
            response = direct_paths(target.position_m, recipe.room.mics_m)
        return self._convolution.convolve(self.dry[:1], response, recipe.samples)[0]

    def _walking(self, number: int, lasting: int) -> Audio:
        """A moving talker's direct sound, and its reflections of the first `lasting` samples."""
        room, track, dry, samples = self._recipe.room, self.placed[number], self.dry[number], self._recipe.samples
        assert room and track.position_m and track.end_m
        walk = movement.Walk(track.position_m, track.end_m, track.speed_m_per_s)
        size_m, mics_m = np.array(room.size_m), np.array(room.mics_m)
        reflection, _ = walls_of(size_m, room.rt60_s, room.absorption)

        def images(places_m: np.ndarray, ends: np.ndarray) -> Audio:
            return self._engine(size_m, reflection, places_m, mics_m, ends)

        heard = movement.direct_sound(dry, walk, mics_m, samples)
        return heard + movement.reflected_sound(dry, walk, mics_m, samples, images, lasting) if lasting else heard

    def _responses(self, tracks: Sequence[Track]) -> Audio:
        recipe = self._recipe
        if room := recipe.room:
            positions_m = np.array([track.position_m for track in tracks])
            size_m, rt60_s, absorption, mics_m = room
            return impulse_responses(
                size_m, rt60_s, positions_m, mics_m, recipe.seed, absorption=absorption, engine=self._engine
            )
        role, unit = responses_role(recipe.scene), np.ones(1, np.float32)
        rows = [self.excerpts.response(role, track.response) if track.response else unit for track in tracks]
        longest = max(map(len, rows))
        return np.array([np.pad(row, (0, longest - len(row))) for row in rows])[:, None]
