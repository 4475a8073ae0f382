"""Room impulse responses: image sources for the first 15 dB of decay, then a seeded diffuse tail to 60 dB."""

import math
from collections.abc import Callable

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from realssa.acoustics.diffuse import fast_size, further_microphones
from realssa.acoustics.images import PULSE_REACH, image_sources
from realssa.acoustics.walls import EARLY_SHARE, check_room, walls_of
from realssa.errors import RealssaError
from realssa.units import SAMPLE_RATE, SOUND_M_PER_S, Audio

type Engine = Callable[[NDArray, float, NDArray, NDArray, NDArray[np.int64]], Audio]
"""Makes the early part. It has the signature of `image_sources`."""

_DRIFT = 2 * math.pi * 50 / SAMPLE_RATE
"""Reflections are all positive and pile up into an offset that no room has. A 50 Hz high-pass removes it."""


def impulse_responses(
    room_m: ArrayLike,
    rt60_s: float,
    sources_m: ArrayLike,
    mics_m: ArrayLike,
    seed: int = 0,
    *,
    absorption: float | None = None,
    engine: Engine = image_sources,
) -> Audio:
    """Sources × microphones × samples at 16 kHz. Sample 0 is the moment of emission.

    The walls are fitted so that the response decays in `rt60_s`. With `absorption` given, or where no room of
    this size can decay so fast (then it is 0.99), the space is open air and `rt60_s` shapes only the tail.

    >>> impulse_responses([5, 4, 3], 0.5, [[1, 1, 1.5]], [[3, 2, 1.5]]).shape
    (1, 1, 8105)
    """
    room = np.array(room_m, float)
    check_room(room, rt60_s)
    sources, mics = _points("sources_m", sources_m, room), _points("mics_m", mics_m, room)
    distances_m = np.linalg.norm(sources[:, None] - mics, axis=-1)
    if distances_m.min() < 0.01:
        raise RealssaError("A source is within 1 cm of a microphone. Move it away.")
    reflection, enclosed = walls_of(room, rt60_s, absorption)

    decay = round(rt60_s * SAMPLE_RATE)
    arrivals = np.ceil(distances_m * (SAMPLE_RATE / SOUND_M_PER_S)).astype(np.int64)
    joins = arrivals + early_samples(rt60_s)
    early = engine(room, reflection, sources, mics, joins)

    responses = _diffuse_noise(len(sources), mics, arrivals.max() + decay, seed)
    envelope = np.exp(np.arange(decay, dtype=np.float32) * np.float32(-math.log(1000) / decay))
    # The power per sample of a diffuse field at the moment of emission, carried to each direct sound.
    power = SOUND_M_PER_S / (4 * math.pi * room.prod() * SAMPLE_RATE) * 10 ** (-6 * arrivals / decay)
    _join(np.ascontiguousarray(early), arrivals, joins, envelope, power, enclosed, responses)
    return responses


def early_samples(rt60_s: float) -> int:
    """For how long after the direct sound a response is made of image sources."""
    return round(EARLY_SHARE * round(rt60_s * SAMPLE_RATE))


def direct_paths(sources_m: ArrayLike, mics_m: ArrayLike) -> Audio:
    """Sources × microphones × samples: their sound with no walls."""
    sources, mics = np.array(sources_m, float, ndmin=2), np.array(mics_m, float, ndmin=2)
    ends = np.linalg.norm(sources[:, None] - mics, axis=-1) * (SAMPLE_RATE / SOUND_M_PER_S) + PULSE_REACH + 1
    return image_sources(np.ones(3), 0.0, sources, mics, ends.astype(np.int64))


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def remove_drift(reflections: Audio) -> None:
    """High-pass one row of image sources in place."""
    drift = 0.0
    for t in range(len(reflections)):
        heard = reflections[t]
        reflections[t] = heard - drift
        drift = drift * (1 - _DRIFT) + _DRIFT * heard


def _points(name: str, points_m: ArrayLike, room: NDArray) -> NDArray:
    points = np.array(points_m, float, ndmin=2)
    if points.ndim != 2 or points.shape[1] != 3 or not len(points):
        raise RealssaError(f"{name} must be rows of x, y, z in metres; its shape is {points.shape}.")
    inside = ((points >= 0) & (points <= room)).all(axis=1)
    if not inside.all():
        raise RealssaError(f"{name}: {points[~inside][0].tolist()} is outside the room of {room.tolist()} m.")
    return points


def _diffuse_noise(sources: int, mics_m: NDArray, samples: int, seed: int) -> Audio:
    """Sources × microphones × samples of unit power. The first microphone's does not depend on the others."""
    seeds = np.random.SeedSequence(seed).generate_state(2, np.uint64)
    first = np.empty((sources, 1, samples), np.float32)
    _fill_with_noise(seeds[0], 1.0, first)
    if len(mics_m) == 1:
        return first
    size = fast_size(samples)
    spectra = np.empty((sources, len(mics_m) - 1, size // 2 + 1), np.complex64)
    _fill_with_noise(seeds[1], math.sqrt(size / 2), spectra.view(np.float32))
    return np.concatenate([first, further_microphones(first[:, 0], spectra, size, mics_m)], axis=1)


@numba.njit(cache=True, nogil=True)
def _fill_with_noise(seed: np.uint64, deviation: float, out: Audio) -> None:
    """White noise. A sample is a hash (SplitMix64) of its place, so no shape changes another's."""
    low, step = np.uint64(0xFFFF), np.float32(deviation * 3**0.5 / 0x10000)
    for s in range(out.shape[0]):
        for m in range(out.shape[1]):
            row, first = out[s, m], seed + np.uint64((s << 44) + (m << 32))
            for t in range(len(row)):
                h = (first + np.uint64(t)) * np.uint64(0x9E3779B97F4A7C15)
                h = (h ^ (h >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
                h = (h ^ (h >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
                four = (h & low) + ((h >> np.uint64(16)) & low) + ((h >> np.uint64(32)) & low) + (h >> np.uint64(48))
                row[t] = np.float32(np.int32(four) - np.int32(2 * 0xFFFF)) * step


@numba.njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def _join(
    early: Audio, arrivals: NDArray, joins: NDArray, envelope: Audio, power: NDArray, enclosed: bool, out: Audio
) -> None:
    """Turn the noise in `out` into whole responses. Indoors, a tail starts at the level where its early part ends."""
    for s in range(out.shape[0]):
        for m in range(out.shape[1]):
            response, part, arrival, join = out[s, m], early[s, m], arrivals[s, m], joins[s, m]
            for t in range(arrival + 2):
                response[t] = part[t]
            drift = found = expected = 0.0
            for t in range(arrival + 2, join):
                response[t] = part[t] - drift
                drift = drift * (1 - _DRIFT) + _DRIFT * part[t]
                if 2 * t >= arrival + join:
                    found += response[t] ** 2
                    expected += envelope[t - arrival] ** 2
            level = np.float32(math.sqrt(found / expected if enclosed and found else power[s, m]))
            tail, shape = response[join:], envelope[join - arrival :]
            for t in range(len(shape)):
                tail[t] *= level * shape[t]
            tail[len(shape) :] = 0
