"""Recipe → stems. The only randomness is the recipe's own seed."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from realssa.acoustics import decay
from realssa.acoustics.convolution import babble, convolve, fast_size
from realssa.acoustics.diffuse import spread
from realssa.acoustics.images import image_sources
from realssa.acoustics.loudness import Meter
from realssa.acoustics.responses import Engine, direct_paths, impulse_responses
from realssa.corpora import Store
from realssa.simulation.excerpts import Excerpts
from realssa.simulation.recipe import Recipe, responses_role
from realssa.simulation.sampler import travel_samples
from realssa.units import SAMPLE_RATE, Audio

PEAK_LIMIT = 0.891
"""Just under −1 dBFS."""
_EARLY_SAMPLES = SAMPLE_RATE // 20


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


class Outcome(NamedTuple):
    """What rendering measured, at the first microphone and after the final gain. NaN where there is nothing to."""

    gain_db: float
    rt60_measured_s: float
    drr_db: float
    near_sir_db: list[float]
    noise_sir_db: float
    event_sir_db: list[float]
    moved: list[str]


def render(recipe: Recipe, stores: Mapping[str, Store], engine: Engine = image_sources) -> tuple[Stems, Outcome]:
    """Mix one recipe from the corpora in `stores`, by role."""
    samples, excerpts = recipe.samples, Excerpts(stores)
    spots, talkers = (recipe.target, *recipe.near, *recipe.events), 1 + len(recipe.near)
    responses = _responses(recipe, excerpts, engine)
    silence = np.zeros((responses.shape[1], samples), np.float32)

    dry = [excerpts.once(source) for source in spots]
    heard = list(convolve(dry, responses[: len(spots)], samples))
    spans = [slice(None)] * talkers
    spans += [slice(first := min(e.at + travel_samples(e), samples - 1), first + e.samples) for e in recipe.events]
    for source in recipe.noise:
        mics_m, rng = np.array(recipe.mics_m or [(0, 0, 0)]), np.random.default_rng([recipe.seed, 1])
        heard.append(np.array(spread(excerpts.repeated(source, samples), mics_m, rng)))
        spans.append(slice(None))
    meters = [Meter(signal[0, span]) for signal, span in zip(heard, spans, strict=True)]
    gains = [m.gain_for(recipe.level_lufs - s.sir_db) for m, s in zip(meters, (*spots, *recipe.noise), strict=True)]
    for signal, gain in zip(heard, gains, strict=True):
        signal *= np.float32(gain)

    far = silence
    if recipe.far:
        voices = [excerpts.repeated(source, fast_size(samples)) for source in recipe.far]
        far = babble(voices, responses[len(spots) :], [recipe.level_lufs - s.sir_db for s in recipe.far])[:, :samples]
    arrival = travel_samples(recipe.target) if recipe.room else int(np.abs(responses[0, 0]).argmax())
    target, reverberation = heard[0], silence
    if recipe.reference != "reverberant":
        target = convolve(dry[:1], _reference(recipe, responses[0], arrival)[None], samples)[0] * np.float32(gains[0])
        reverberation = heard[0] - target
    near = np.array(heard[1:talkers], np.float32).reshape(-1, *silence.shape)
    events, noise = sum(heard[talkers : len(spots)], silence), heard[-1] if recipe.noise else silence
    stems = Stems(sum(heard, far), target, near, far, noise, events, reverberation)

    sounding = [stem for stem in stems if stem is not silence and stem.size]
    final = min(1.0, PEAK_LIMIT / float(max(max(stem.max(), -stem.min()) for stem in sounding)))
    if final < 1:
        for stem in sounding:
            stem *= np.float32(final)
    target_lufs, *others = (meter.lufs(gain * final) for meter, gain in zip(meters, gains, strict=True))
    sirs_db, dry_scene = [target_lufs - lufs for lufs in others], responses.shape[-1] == 1
    return stems, Outcome(
        gain_db=20 * math.log10(final),
        rt60_measured_s=math.nan if dry_scene else decay.t30_s(responses[0, 0]),
        drr_db=math.nan if dry_scene else decay.drr_db(responses[0, 0], arrival),
        near_sir_db=sirs_db[: talkers - 1],
        noise_sir_db=sirs_db[-1] if recipe.noise else math.nan,
        event_sir_db=sirs_db[talkers - 1 : len(spots) - 1],
        moved=excerpts.moved,
    )


def _responses(recipe: Recipe, excerpts: Excerpts, engine: Engine) -> Audio:
    """For the target, near talkers, events and far talkers, in that order."""
    sources = (recipe.target, *recipe.near, *recipe.events, *recipe.far)
    if room := recipe.room:
        positions_m = np.array([source.position_m for source in sources])
        return impulse_responses(
            room.size_m, room.rt60_s, positions_m, room.mics_m, recipe.seed, absorption=room.absorption, engine=engine
        )
    unit = np.ones(1, np.float32)
    rows = [excerpts.response(responses_role(recipe.scene), s.response) if s.response else unit for s in sources]
    return np.array([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows])[:, None]


def _reference(recipe: Recipe, response: Audio, arrival: int) -> Audio:
    """The part of the target's response that makes the reference: the direct sound, or that and 50 ms more."""
    if recipe.reference == "early":
        return response[:, : arrival + _EARLY_SAMPLES]
    if recipe.room and recipe.target.position_m:
        return direct_paths(recipe.target.position_m, recipe.room.mics_m)
    return response[:, : arrival + decay.DIRECT_SAMPLES]
