import numpy as np
import pyloudnorm
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from realssa.acoustics.convolution import babble, convolve, period
from realssa.acoustics.loudness import Meter

PEER = pyloudnorm.Meter(16_000)


def bursts(seed, samples):
    rng = np.random.default_rng(seed)
    envelope = np.repeat(10 ** rng.uniform(-3, 0, samples // 3000 + 1), 3000)[:samples]
    return (envelope * scipy.signal.lfilter([1], [1, -rng.uniform(0, 0.95)], rng.standard_normal(samples))).astype("f")


@given(st.integers(0, 999), st.integers(6400, 120_000), st.floats(-50, -10))
def test_a_gain_gives_the_loudness_that_pyloudnorm_measures(seed, samples, lufs):
    signal = bursts(seed, samples) * np.float32(10.0 ** -(seed % 7))
    gain = Meter(signal).gain_for(lufs)
    measured = PEER.integrated_loudness(signal.astype(float) * gain)
    assert Meter(signal).lufs(gain) == pytest.approx(measured, abs=1e-3)
    assert measured == pytest.approx(lufs, abs=0.05)


def test_a_full_scale_tone_reads_as_the_standard_says_however_short():
    tone = np.sin(2 * np.pi * 997 * np.arange(32_000) / 16_000).astype("f")
    assert Meter(tone).lufs() == pytest.approx(-3.01, abs=0.1)
    assert Meter(tone[:800]).lufs() == pytest.approx(-3.01, abs=0.1)


@given(st.integers(1, 3), st.integers(1, 3), *[st.integers(1, 20_000)] * 3, st.integers(0, 40_000))
def test_any_stretch_of_a_convolution_equals_scipys(sources, mics, length, taps, samples, first):
    rng = np.random.default_rng(samples)
    dry, responses = rng.standard_normal((sources, length), "f"), rng.standard_normal((sources, mics, taps), "f")
    exact = np.pad(
        scipy.signal.fftconvolve(dry[:, None].astype(float), responses, axes=2), [(0, 0), (0, 0), (0, 60_000)]
    )
    assert np.allclose(convolve(list(dry), responses, samples, first), exact[..., first : first + samples], atol=1e-3)


@pytest.mark.parametrize("taps", [300, 4000, 40_000])
def test_babble_is_built_up_from_the_start_and_at_its_level(taps):
    rng = np.random.default_rng(0)
    responses = rng.standard_normal((1, 2, taps), "f")
    dry = scipy.signal.lfilter([1], [1, -0.8], rng.standard_normal(period(responses, 32_000))).astype("f")
    heard = babble([dry], responses, [-45])
    steady = scipy.signal.fftconvolve(np.tile(dry, 3)[None], responses[0], axes=1)[:, 2 * len(dry) : 3 * len(dry)]
    assert np.corrcoef(heard.ravel(), steady.ravel())[0, 1] > 0.9999
    assert PEER.integrated_loudness(heard[0]) == pytest.approx(-45, abs=0.1)
