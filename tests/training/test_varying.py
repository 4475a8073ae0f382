"""Varied crops, checked on tones whose pitch and timing are known."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import realssa
from realssa import RealssaError, models
from realssa.datasets import Example
from realssa.training.crops import ExampleStream
from realssa.training.varying import clip_weights, restyled, varied_crop
from tests.training.trials import planned

STEMS = ["mixture", "target", "near"]
TIME_S = np.arange(75 * 640) / 16_000
SEEDS = st.integers(0, 999)


def tones(reference="reverberant", delays=None):
    """The target hums 500 Hz while its mouth is white, and a near talker hums 2,000 Hz throughout."""
    is_open = np.arange(75) % 10 < 5
    target = np.repeat(is_open, 640) * np.sin(2 * np.pi * 500 * TIME_S)
    near = 0.5 * np.sin(2 * np.pi * 2000 * TIME_S)
    example = Example()
    example.recipe = reference and SimpleNamespace(reference=reference)
    example.mouth = np.broadcast_to(255 * is_open[:, None, None], (75, 96, 96)).astype(np.uint8)
    for name, stem in {"mixture": target + near, "target": target, "near": near[None]}.items():
        heard = np.stack([np.roll(stem, delay, -1) for delay in delays], -2) if delays else stem
        setattr(example, name, heard.astype(np.float32))
    return example


def pitch_hz(audio):
    return np.abs(np.fft.rfft(audio)).argmax() * 16_000 / len(audio)


@given(seed=SEEDS, frames=st.integers(20, 60), reference=st.sampled_from(["reverberant", "direct", None]))
def test_lips_stay_in_step_and_the_stems_still_add_up_at_their_levels(seed, frames, reference):
    sound, mouth = varied_crop(tones(reference), STEMS, frames, 1, np.random.default_rng(seed))
    assert mouth.shape == (frames, 96, 96) and {stem.dtype.name for stem in sound.values()} == {"float32"}
    assert np.allclose(sound["mixture"], sound["target"] + sound["near"][0], atol=1e-4)
    power = np.square(sound["target"]).reshape(frames, 640).mean(1) / np.square(sound["target"]).mean()
    is_open = mouth[:, 0, 0] > 0
    assert power[is_open].min() > 0.45 * power.max() and power[~is_open].max() < 0.55 * power.max()
    if reference == "reverberant":
        assert np.square(sound["near"]).mean() == pytest.approx(0.125, rel=0.01)


@pytest.mark.parametrize(("reference", "apart"), [("reverberant", True), ("direct", False), (None, False)])
def test_voices_change_apart_only_where_the_rest_holds_nothing_of_the_target(reference, apart):
    crops = [varied_crop(tones(reference), STEMS, 50, 1, np.random.default_rng(seed))[0] for seed in range(40)]
    own, other = np.array([(pitch_hz(crop["target"]) / 500, pitch_hz(crop["near"][0]) / 2000) for crop in crops]).T
    assert 0.88 < own.min() < 0.94 and 1.06 < own.max() < 1.13
    assert (np.abs(own - other).max() > 0.05) == apart


@given(seed=SEEDS)
def test_an_array_keeps_its_delays(seed):
    sound, _ = varied_crop(tones(delays=[0, 2]), STEMS, 50, 2, np.random.default_rng(seed))
    first, second = sound["mixture"]
    assert np.allclose(first[640:-642], second[642:-640], atol=1e-2)


@given(seed=SEEDS, frames=st.integers(5, 100), length=st.integers(1, 75))
def test_a_short_clip_or_a_silent_target_gives_a_whole_finite_crop(seed, frames, length):
    example = tones()
    example.near, example.mouth = example.near[:, : length * 640], example.mouth[:length]
    example.mixture, example.target = example.near[0], np.zeros(length * 640, np.float32)
    sound, mouth = varied_crop(example, STEMS, frames, 1, np.random.default_rng(seed))
    assert len(mouth) == frames and sound["mixture"].shape == (frames * 640,)
    assert not sound["target"].any() and np.isfinite(sound["mixture"]).all() and sound["mixture"].any()


def test_a_restyled_mouth_stays_near_the_centre_and_adds_no_motion():
    frames = np.full((3, 96, 96), 150, np.uint8)
    frames[:, 44:52, 32:64] = 40
    views = [restyled(frames, np.random.default_rng(seed)) for seed in range(50)]
    assert all((view == view[0]).all() for view in views)
    lips = [np.argwhere(view[0] < (int(view.min()) + int(view.max())) / 2) for view in views]
    assert max(np.abs(pixels.mean(0) - 47.5).max() for pixels in lips) < 5.6
    assert min(map(len, lips)) < 0.85 * 8 * 32 and max(map(len, lips)) > 1.15 * 8 * 32
    assert np.ptp([view.max() for view in views]) > 50


class Casts(list):
    """Mixtures as strings, with a letter for each clip. The first is the target's."""

    def target_clips(self):
        return [cast[0] for cast in self]

    def near_target_clips(self):
        return [list(cast[1:]) for cast in self]


def test_a_clip_in_nine_mixtures_is_visited_three_times_as_often_as_a_clip_in_one():
    casts = Casts("xxxxxxxxxabc")
    stream = ExampleStream(casts, 0, False, clip_weights(casts))
    assert Counter(stream[index][0] for index in range(120)) == {"x": 60, "a": 20, "b": 20, "c": 20}


def test_the_weights_make_no_clip_likelier_to_be_the_target_than_the_near_talker():
    weights = clip_weights(Casts(["ax", "xa", *["xy", "yx"] * 4]))
    assert weights[0] == weights[1] > weights[2] == weights[3]


def test_equal_weights_visit_each_mixture_once_in_a_pass(demo_set):
    data = realssa.load(demo_set, "train")
    stream = ExampleStream(data, 0, False, np.full(len(data), 0.3))
    assert sorted(stream[index][0].id for index in range(len(data))) == sorted(data.table.id)


def test_speakers_are_varied_by_default_unless_the_lip_encoder_is_frozen(demo_set, tmp_path):
    models.save(models.create("tiny"), tmp_path / "lips.safetensors")
    frozen = {"model": "tiny", "lip_weights": str(tmp_path / "lips.safetensors")}
    assert planned(demo_set).recipe.vary_speakers and planned(demo_set, model="tiny").recipe.vary_speakers
    assert not planned(demo_set, model="tiny", augment=False).recipe.vary_speakers
    assert not planned(demo_set, **frozen).recipe.vary_speakers and planned(demo_set, **frozen).objective.cut.cache
    assert planned(demo_set, **frozen, vary_speakers=True).objective.cut.cache is None
    with pytest.raises(RealssaError, match="cannot be cached"):
        planned(demo_set, **frozen, vary_speakers=True, cache_lips=True)
