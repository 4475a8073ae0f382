import numpy as np
import pyroomacoustics as pra
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from realssa import RealssaError
from realssa.acoustics import impulse_responses
from realssa.acoustics.decay import t30_s
from realssa.acoustics.diffuse import spread
from realssa.acoustics.images import image_sources

RATE, SPEED = 16_000, 343
ROOMS = {
    "small": ([(4, 6), (3, 5), (2.5, 3)], (0.3, 0.6)),
    "medium": ([(8, 15), (8, 12), (3, 4)], (0.5, 0.9)),
    "large": ([(20, 40), (15, 30), (4, 8)], (1, 2)),
}
LINE = np.array([[2 + 0.028 * k, 2, 1.5] for k in range(4)])


def drawn(kind, count):
    """Responses to a near and a far source in random rooms, each with its RT60 and its direct sound's sample."""
    rng, (sides, rt60s) = np.random.default_rng(0), ROOMS[kind]
    for seed in range(count):
        room, rt60 = np.array([rng.uniform(*side) for side in sides]), rng.uniform(*rt60s)
        mic, far = rng.uniform([0.5, 0.5, 1], [*(room[:2] - 0.5), 1.9], (2, 3))
        near = mic + (far - mic) * min(1, rng.uniform(0.5, 3) / np.linalg.norm(far - mic))
        for source, response in zip((near, far), impulse_responses(room, rt60, [near, far], [mic], seed), strict=True):
            yield response[0], rt60, np.linalg.norm(source - mic) / SPEED * RATE


def schroeder_t30(response):
    curve = 10 * np.log10(np.cumsum(response[::-1].astype(float) ** 2)[::-1] + 1e-40)
    fitted = np.flatnonzero((curve - curve[0] <= -5) & (curve - curve[0] >= -35))
    return -60 / np.polyfit(fitted / RATE, curve[fitted], 1)[0]


@pytest.mark.parametrize("kind", ROOMS)
def test_measured_decay_matches_the_label(kind):
    errors = np.array([schroeder_t30(response) / rt60 - 1 for response, rt60, _ in drawn(kind, 100)])
    assert np.mean(np.abs(errors) < 0.1) >= 0.95
    assert np.median(np.abs(errors)) < 0.03


def test_our_t30_agrees_with_an_independent_fit():
    for response, _, _ in drawn("medium", 5):
        assert t30_s(response) == pytest.approx(schroeder_t30(response), rel=2e-3)


@given(st.floats(0.5, 20), st.floats(0.05, 0.1))
def test_open_air_has_no_decay_to_measure(distance, rt60):
    response = impulse_responses([50, 50, 20], rt60, [[20 + distance, 25, 1.7]], [[20, 25, 1.3]], absorption=0.99)
    assert np.isnan(t30_s(response[0, 0]))


@pytest.mark.parametrize("kind", ROOMS)
def test_the_tail_joins_without_a_step(kind):
    steps = []
    for response, rt60, arrival in drawn(kind, 40):
        join, width = round(arrival + rt60 * RATE / 4), round(rt60 * RATE / 15)
        before, after = np.sum(response[join - width : join] ** 2), np.sum(response[join : join + width] ** 2)
        steps.append(10 * np.log10(after / before) + 60 / 15)
    assert abs(np.median(steps)) < 0.5
    assert np.percentile(np.abs(steps), 95) < 2.5


@pytest.mark.parametrize("absorption", [0.2, 0.6])
def test_early_reflections_are_pyroomacoustics_image_sources(absorption):
    size, source, mic = [6.2, 4.7, 2.9], [1.3, 3.1, 1.7], np.array([4.1, 1.2, 1.4])
    room = pra.ShoeBox(size, fs=RATE, materials=pra.Material(absorption), max_order=25)
    room.add_source(source).add_microphone(mic).image_source_model()
    distances = np.linalg.norm(room.sources[0].images.T - mic, axis=1)
    heights, times = room.sources[0].damping[0] / (4 * np.pi * distances), np.arange(1500)
    exact = heights @ np.sinc(times - distances[:, None] / SPEED * RATE)
    ours = impulse_responses(size, 0.5, [source], [mic], absorption=absorption)[0, 0, times]
    band = scipy.signal.butter(4, [500, 6000], "bandpass", fs=RATE, output="sos")
    exact, ours = scipy.signal.sosfilt(band, [exact, ours])
    assert np.linalg.norm(ours - exact) / np.linalg.norm(exact) < 0.05


@given(st.floats(0.2, 45), st.floats(0.05, 0.1))
def test_the_direct_sound_arrives_at_distance_over_c_however_far(distance, rt60):
    response = impulse_responses([50, 50, 20], rt60, [[2 + distance, 25, 10]], [[2, 25, 10]])[0, 0]
    assert abs(np.abs(response).argmax() - distance / SPEED * RATE) <= 0.51
    peak = np.abs(response).argmax()
    assert np.linalg.norm(response[max(0, peak - 20) : peak + 20]) == pytest.approx(
        1 / (4 * np.pi * distance), rel=0.05
    )


def coherence_error(signals, mics):
    """The worst distance, below 7 kHz, from the coherence of a diffuse field. The last axes are microphones, time."""
    hertz, _, spectra = scipy.signal.stft(signals, RATE, nperseg=256, boundary=None, padded=False)
    cross = np.einsum("saft,sbft->fab", spectra, spectra.conj(), optimize=True)
    powers = np.einsum("faa->fa", cross).real
    wanted = np.sinc(2 * hertz[:, None, None] * np.linalg.norm(mics[:, None] - mics, axis=-1) / SPEED)
    return np.abs(cross / np.sqrt(powers[:, None] * powers[..., None]) - wanted)[hertz < 7000].max()


TURNS = np.arange(16) * np.pi / 8
ARRAYS = {
    "line": LINE,
    "circle": np.c_[2 + 0.05 * np.cos(TURNS), 2 + 0.05 * np.sin(TURNS), np.full(16, 1.5)],
    "scattered": np.random.default_rng(0).uniform(1.5, 1.9, (7, 3)),
}


@pytest.mark.parametrize("mics", ARRAYS.values(), ids=ARRAYS)
def test_tail_and_noise_have_the_coherence_of_a_diffuse_field(mics):
    sources = np.random.default_rng(0).uniform(2.2, 2.9, (60, 3))
    tails = impulse_responses([9, 8, 3], 0.9, sources, mics)[..., 4000:14_000]
    assert coherence_error(tails * 1000 ** (np.arange(10_000) / 0.9 / RATE), mics) < 0.08
    recording = np.random.default_rng(1).standard_normal(30 * RATE).astype(np.float32)
    field = spread(recording, mics, np.random.default_rng(2))
    assert coherence_error(field[None], mics) < 0.08
    assert np.array_equal(field[0], recording)
    assert field.std(axis=1) == pytest.approx(1, abs=0.03)


def test_the_seed_changes_only_the_tail():
    first, again, other = (
        impulse_responses([5, 4, 3], 0.4, [[1, 1, 1]], [[3, 2, 1]], seed)[0, 0] for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert np.array_equal(first[:1600], other[:1600])
    assert abs(np.corrcoef(first[2000:], other[2000:])[0, 1]) < 0.15


def test_the_engine_is_reciprocal():
    room, a, b, ends = np.array([5.0, 4, 3]), np.array([[1, 1.2, 1]]), np.array([[3.3, 2, 1.6]]), np.array([[2000]])
    assert np.allclose(image_sources(room, 0.8, a, b, ends), image_sources(room, 0.8, b, a, ends), atol=1e-4)


@pytest.mark.parametrize(
    ("room", "rt60", "source", "cause"),
    [
        ([5, 4, 3], 300, [1, 1, 1], "rt60_s"),
        ([5, 4], 0.5, [1, 1, 1], "three sides"),
        ([5, 4, 3], 0.5, [6, 1, 1], "outside the room"),
        ([5, 4, 3], 0.5, [np.nan, 1, 1], "outside the room"),
        ([5, 4, 3], 0.5, [1, 1], "rows of x, y, z"),
        ([5, 4, 3], 0.5, [0.5, 0.5, 0.5], "1 cm"),
        ([1, 1, 1], 9, [0.2, 0.2, 0.2], "image sources"),
    ],
)
def test_bad_input_names_its_cause(room, rt60, source, cause):
    with pytest.raises(RealssaError, match=cause):
        impulse_responses(room, rt60, [source], [[0.5, 0.5, 0.5]])
