"""Our FLAC encoder against two decoders, which also check its checksums."""

import io

import av
import numpy as np
import pytest
import scipy.signal
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from realssa.datasets import flac

SIGNALS = {
    "noise at full scale": lambda rng, shape: rng.integers(-32768, 32768, shape),
    "the two extremes": lambda rng, shape: rng.choice([-32768, 32767], shape),
    "clicks in silence": lambda rng, shape: 32767 * (rng.random(shape) < 0.002),
    "constant": lambda rng, shape: np.full(shape, rng.integers(-9, 9)),
    "a walk": lambda rng, shape: rng.integers(-20, 21, shape).cumsum(axis=1),
    "a tone": lambda rng, shape: 32767 * np.sin(rng.random(shape[0])[:, None] * np.arange(shape[1])),
}


@pytest.mark.parametrize("kind", SIGNALS)
@given(st.integers(1, 8), st.sampled_from([1, 2, 3, 1152, 1153, 1154]) | st.integers(1, 5000))
def test_libflac_reads_back_every_sample(kind, channels, samples):
    pcm = SIGNALS[kind](np.random.default_rng(samples), (channels, samples)).astype(np.int16)
    decoded, rate = soundfile.read(io.BytesIO(flac.encode(pcm)), dtype="int16", always_2d=True)
    assert rate == 16_000 and np.array_equal(decoded.T, pcm)


def test_a_long_file_is_as_small_as_libflacs_and_can_be_sought_in_and_read_by_ffmpeg():
    noise = np.random.default_rng(0).standard_normal(2100 * 1152)  # frame numbers of one, two and three bytes
    pcm = scipy.signal.lfilter([100], [1, -1.8, 0.82], noise).astype(np.int16)
    content, theirs = flac.encode(pcm[None]), io.BytesIO()
    soundfile.write(theirs, pcm, 16_000, format="FLAC", compression_level=0.0)
    assert len(content) < 1.03 * len(theirs.getvalue())
    assert np.array_equal(soundfile.read(io.BytesIO(content), start=2_400_000, dtype="int16")[0], pcm[2_400_000:])
    with av.open(io.BytesIO(content)) as file:
        assert np.array_equal(np.hstack([frame.to_ndarray() for frame in file.decode(audio=0)])[0], pcm)
