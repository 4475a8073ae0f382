"""Synthesise the demo corpus's noise, events and music. Every file has its own seed, so no two splits share a sound."""

import zlib
from collections.abc import Callable

import numpy as np
import soundfile
from scipy import signal

from realssa.corpora.drawn_mouths import DEMO_DATA
from realssa.units import SAMPLE_RATE

Rng = np.random.Generator
TAKES = {"train": 2, "val": 1, "test": 1}
NOISE_S, MUSIC_S = 10.0, 8.0


def seconds(length_s: float) -> np.ndarray:
    return np.arange(round(length_s * SAMPLE_RATE)) / SAMPLE_RATE


def band(rng: Rng, length_s: float, low_hz: float, high_hz: float) -> np.ndarray:
    """Noise of unit power in a band with gentle edges."""
    sections = signal.butter(1, (low_hz, high_hz), "bandpass", fs=SAMPLE_RATE, output="sos")
    noise = signal.sosfilt(sections, rng.standard_normal(len(seconds(length_s))))
    return noise / noise.std()


def swell(rng: Rng, every_s: float, depth: float) -> np.ndarray:
    """A slow random gain."""
    knots = np.arange(0, NOISE_S + every_s, every_s)
    return np.exp(depth * np.interp(seconds(NOISE_S), knots, rng.standard_normal(len(knots))))


def struck(rng: Rng, pitch_hz: float, decay_s: float, modes: int) -> np.ndarray:
    """Inharmonic modes that die away, the higher the sooner."""
    t = seconds(5 * decay_s)
    ratios = np.concatenate([[1], 1 + np.sort(rng.uniform(0.3, 4, modes - 1))])
    ratios = ratios[ratios * pitch_hz < 7500]
    return sum(np.sin(2 * np.pi * pitch_hz * r * t) * np.exp(-t * r**0.5 / decay_s) / r for r in ratios)


def scattered(length_s: float, sounds: list[tuple[float, np.ndarray]]) -> np.ndarray:
    """Sounds placed at their times."""
    out = np.zeros(len(seconds(length_s)))
    for at_s, sound in sounds:
        place = out[round(at_s * SAMPLE_RATE) :][: len(sound)]
        place += sound[: len(place)]
    return out


def harmonics(pitch_hz: np.ndarray, count: int) -> np.ndarray:
    phase = 2 * np.pi * np.cumsum(pitch_hz) / SAMPLE_RATE
    return sum(np.sin(k * phase) / k for k in range(1, count + 1))


def ventilation(rng: Rng) -> np.ndarray:
    hum = harmonics(np.full_like(seconds(NOISE_S), rng.uniform(90, 130)), 6)
    return band(rng, NOISE_S, 60, rng.uniform(500, 1200)) * swell(rng, 2, 0.05) + 0.4 * hum


def traffic(rng: Rng) -> np.ndarray:
    engine = harmonics(rng.uniform(40, 70) * swell(rng, 3, 0.2), 12) * swell(rng, 2, 0.5)
    return (
        band(rng, NOISE_S, 40, 300) + band(rng, NOISE_S, 400, rng.uniform(1200, 2000)) * swell(rng, 1.5, 0.5) + engine
    )


def rain(rng: Rng) -> np.ndarray:
    drops = [
        (at, rng.exponential(1) * struck(rng, rng.uniform(900, 4000), 0.004, 2)) for at in rng.uniform(0, NOISE_S, 500)
    ]
    return band(rng, NOISE_S, rng.uniform(300, 700), 5000) * swell(rng, 1, 0.12) + scattered(NOISE_S, drops)


def canteen(rng: Rng) -> np.ndarray:
    murmur = sum(
        band(rng, NOISE_S, hz, 1.5 * hz) * swell(rng, 0.15, 0.35) * (300 / hz) ** 0.6 for hz in (200, 450, 1000, 2200)
    )
    dishes = [
        (at, rng.uniform(0.5, 3) * struck(rng, rng.uniform(1200, 2800), 0.05, 4)) for at in rng.uniform(0, NOISE_S, 18)
    ]
    return murmur + scattered(NOISE_S, dishes)


def knock(rng: Rng) -> np.ndarray:
    pitch_hz, gap_s = rng.uniform(130, 260), rng.uniform(0.15, 0.25)
    return scattered(1.0, [(k * gap_s, struck(rng, pitch_hz, 0.03, 8)) for k in range(rng.integers(2, 5))])


def bell(rng: Rng) -> np.ndarray:
    return struck(rng, rng.uniform(500, 1300), rng.uniform(0.25, 0.4), 5)


def glass(rng: Rng) -> np.ndarray:
    times_s = [0, *rng.exponential(0.15, 25)]
    return scattered(1.0, [(at, np.exp(-4 * at) * struck(rng, rng.uniform(1800, 5000), 0.03, 4)) for at in times_s])


def slam(rng: Rng) -> np.ndarray:
    burst = band(rng, 0.7, 80, rng.uniform(900, 2500)) * np.exp(-seconds(0.7) / rng.uniform(0.04, 0.1))
    return scattered(0.7, [(0, burst), (0, 2 * struck(rng, rng.uniform(60, 110), 0.1, 6))])


def alarm(rng: Rng) -> np.ndarray:
    beep = harmonics(np.full_like(seconds(0.14), rng.uniform(900, 2200)), 3) * signal.windows.tukey(
        len(seconds(0.14)), 0.2
    )
    return scattered(1.2, [(k * 0.24, beep) for k in range(rng.integers(3, 6))])


def horn(rng: Rng) -> np.ndarray:
    t, pitch_hz = seconds(rng.uniform(0.4, 1.0)), rng.uniform(330, 480)
    return sum(harmonics(np.full_like(t, hz), 10) for hz in (pitch_hz, 1.26 * pitch_hz)) * signal.windows.tukey(
        len(t), 0.1
    )


def tune(rng: Rng) -> np.ndarray:
    """A random walk on a pentatonic scale, over a slow bass."""
    beat_s, root_hz, scale = rng.uniform(0.2, 0.35), rng.uniform(180, 280), (0, 2, 4, 7, 9)
    notes = []
    for beat, degree in enumerate(np.cumsum(rng.integers(-2, 3, round(MUSIC_S / beat_s))) % 10):
        pitch_hz = root_hz * 2 ** (degree // 5 + scale[degree % 5] / 12)
        for hz, t in [(pitch_hz, seconds(0.8))] + [(pitch_hz / 4, seconds(1.6))] * (beat % 4 == 0):
            notes.append(
                (beat * beat_s, harmonics(np.full_like(t, hz), 6) * np.minimum(t / 0.01, np.exp(-6 * t / t[-1])))
            )
    return scattered(MUSIC_S, notes)


def write(role: str, kind: Callable[[Rng], np.ndarray]) -> None:
    for split, takes in TAKES.items():
        for take in range(takes):
            key = f"{role}/{kind.__name__}/{kind.__name__}-{split}-{take}"
            samples = kind(np.random.default_rng(zlib.crc32(key.encode())))
            path = DEMO_DATA / f"{key}.opus"
            path.parent.mkdir(parents=True, exist_ok=True)
            samples *= 0.6 / np.abs(samples).max()
            soundfile.write(path, samples, SAMPLE_RATE, format="OGG", subtype="OPUS", compression_level=0.92)


if __name__ == "__main__":
    for noise in (ventilation, traffic, rain, canteen):
        write("noise", noise)
    for event in (knock, bell, glass, slam, alarm, horn):
        write("events", event)
    write("music", tune)
