import numpy as np
import pyloudnorm
import pytest
import soundfile

import realssa
from realssa.generation import GenerationRequest, generate

lufs = pyloudnorm.Meter(16_000).integrated_loudness


def made(folder, **request):
    generate(GenerationRequest(folder / "set", **{"count": 4, "split_by": "none"} | request))
    return realssa.load(folder / "set")


def voice(seed, seconds):
    """Noise that swells and fades like syllables."""
    time = np.arange(round(seconds * 16_000)) / 16_000
    return 0.1 * np.random.default_rng(seed).standard_normal(len(time)) * (1.1 + np.sin(25 * time + seed))


def save(path, signal, rate=16_000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, signal, rate, "FLOAT")


@pytest.fixture
def own_corpora(tmp_path):
    """Plain folders of other talkers, noise and events, beside the demo corpus's faces. Tests may change them."""
    root = tmp_path / "corpora"
    for number in range(16):
        save(root / "speech" / f"person{number}" / "a.wav", voice(number, 2 + number / 3))
    for number in range(3):
        save(root / "noise" / f"{number}.wav", voice(100 + number, 3))
        save(root / "events" / f"{number}.wav", voice(200 + number, 1))
    return {"target": "demo"} | {role: str(root / role) for role in ("speech", "noise", "events")}
