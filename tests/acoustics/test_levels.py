import numpy as np
import pyloudnorm
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from realssa.acoustics.convolution import babble, convolve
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


@given(st.integers(1, 6), st.integers(1, 4), st.integers(1, 900), st.integers(1, 2000))
def test_convolution_equals_the_direct_sum(sources, mics, samples, taps):
    rng = np.random.default_rng(samples)
    dry, responses = rng.standard_normal((sources, samples), "f"), rng.standard_normal((sources, mics, taps), "f")
    exact = [[np.convolve(x, h)[:samples] for h in hs] for x, hs in zip(dry, responses, strict=True)]
    assert np.allclose(convolve(list(dry), responses, samples), exact, atol=1e-3)


@pytest.mark.parametrize("taps", [4000, 40_000])
def test_babble_is_built_up_from_the_start_and_at_its_level(taps):
    rng = np.random.default_rng(0)
    dry, response = rng.standard_normal(32_000, "f"), rng.standard_normal((1, 1, taps), "f")
    heard = babble([dry], response, [-45])[0]
    steady = scipy.signal.fftconvolve(np.tile(dry, 3), response[0, 0])[64_000:96_000]
    assert np.corrcoef(heard, steady)[0, 1] > 0.9999
    assert PEER.integrated_loudness(heard) == pytest.approx(-45, abs=0.1)
