"""What a generated set sounds like, measured by other tools than ours."""

import io
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import soundfile

import realssa
from realssa.corpora import open_corpus
from realssa.datasets.card import read_card
from realssa.datasets.verification import verify
from realssa.generation import GenerationRequest, generate
from tests.generation.conftest import lufs, made, save, voice

STEP = 1 / 32768


@pytest.fixture(scope="module")
def real_set(shared, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("real") / "set", shared / "data"
    corpora = {"target": "grid", "speech": "LibriSpeech", "noise": "noise", "events": "events"}
    generate(
        GenerationRequest(
            folder, count=28, stems="all", corpora={role: str(data / name) for role, name in corpora.items()}
        )
    )
    return folder


def test_pyloudnorm_finds_the_manifests_levels_in_real_recordings(real_set):
    manifest = pd.read_parquet(real_set / "manifest.parquet")
    for example, row in zip(realssa.load(real_set), manifest.itertuples(), strict=True):
        target = lufs(example.target)
        assert target == pytest.approx(-23 + row.gain_db, abs=0.1)
        assert [target - lufs(near) for near in example.near] == pytest.approx(list(row.near_sir_db), abs=0.1)
        assert target - lufs(example.noise) == pytest.approx(row.noise_sir_db, abs=0.1)
        assert list(row.near_sir_db) == pytest.approx([source.sir_db for source in example.recipe.near], abs=0.3)
        if row.n_far:
            together = -10 * np.log10(np.sum(10 ** (-row.far_sir_db / 10)))
            assert target - lufs(example.far) == pytest.approx(together, abs=1)


def test_stems_sum_to_the_mixture_and_nothing_clips(real_set):
    for example in realssa.load(real_set):
        stems = [example.target, *example.near, example.far, example.noise, example.events]
        assert np.abs(sum(stems) - example.mixture).max() <= (len(stems) + 1) / 2 * STEP
        assert np.abs([example.mixture, *stems]).max() <= 10 ** (-1 / 20)
        assert example.mouth.shape == (len(example.mixture) / 640, 96, 96) and example.mouth.dtype == np.uint8
        assert [example.far.any(), example.events.any()] == [bool(example.recipe.far), bool(example.recipe.events)]
    assert verify(real_set) == (28, [], None)


def test_the_target_is_its_clip_after_the_time_of_flight_with_its_own_lips(real_set, shared):
    store = open_corpus(shared / "data" / "grid", "target").store
    for example in realssa.load(real_set):
        target = example.recipe.target
        assert np.array_equal(example.mouth, store.mouth(target.clip))
        if example.recipe.scene == "outdoor":
            lag = scipy.signal.correlate(example.target, store.audio(target.clip)).argmax() - target.samples + 1
            assert abs(lag - target.distance_m / 343 * 16_000) <= 1


def test_shards_are_plain_tars_of_flac_and_mouths_are_stored_once(demo_set):
    example = realssa.load(demo_set, "test")[0]
    with tarfile.open(demo_set / "test" / "test-000000.tar") as tar:
        stored = soundfile.read(io.BytesIO(tar.extractfile(f"{example.id}.mixture.flac").read()))[0]
    assert np.array_equal(stored, example.mixture)
    with tarfile.open(demo_set / "mouths" / "mouths-000000.tar") as tar:
        assert len(tar.getnames()) == realssa.load(demo_set).table.target_clip.nunique() < 80


def test_what_is_rendered_on_reading_equals_what_is_stored(tmp_path):
    stored, rendered = (made(tmp_path / stems, stems=stems) for stems in ("all", "none"))
    assert stored.fingerprint == rendered.fingerprint
    assert sum(f.stat().st_size for f in (tmp_path / "none").rglob("test-*.tar")) < 30_000
    for a, b in zip(stored, rendered, strict=True):
        for stem in ("mixture", "target", "near", "far", "noise", "events", "mouth"):
            assert np.array_equal(getattr(a, stem), getattr(b, stem))


def test_four_microphones_put_their_axis_before_time_and_begin_with_the_single_one(tmp_path):
    for one, four in zip(made(tmp_path / "1"), made(tmp_path / "4", mics=4), strict=True):
        assert four.near.shape == (len(one.near), 4, len(one.mixture)) and four.events.shape == four.mixture.shape
        assert np.corrcoef(one.mixture, four.mixture[0])[0, 1] > 0.99999
        assert 0.3 < np.corrcoef(four.mixture[0], four.mixture[3])[0, 1] < 0.999
    assert not verify(tmp_path / "4" / "set").problems


def test_more_microphones_than_flac_holds_are_stored_whole(tmp_path):
    array = np.random.default_rng(0).uniform(-0.1, 0.1, (16, 3)).tolist()
    (example,) = made(tmp_path, count=1, scenes=["street"], overrides={"room.mics_m": array, "far.count": 0})
    flights = np.linalg.norm(np.subtract(example.recipe.mics_m, example.recipe.target.position_m), axis=1) / 343 * 16e3
    lags = [scipy.signal.correlate(row, example.target[0]).argmax() - len(row) + 1 for row in example.target]
    assert lags == pytest.approx(flights - flights[0], abs=0.6)
    assert not verify(tmp_path / "set").problems


def test_only_a_decay_that_can_be_measured_is_stored(demo_set):
    table = realssa.load(demo_set).table
    indoors = table[table.scene != "outdoor"]
    assert table[table.scene == "outdoor"].rt60_measured_s.isna().all()
    assert (indoors.rt60_measured_s / indoors.rt60_s).between(0.8, 1.2).all()


def test_a_direct_reference_is_the_delayed_clip_in_the_same_mixture(tmp_path):
    store = open_corpus("demo", "target").store
    usual, direct = made(tmp_path / "a"), made(tmp_path / "b", overrides={"target.reference": "direct"})
    for a, b in zip(usual, direct, strict=True):
        assert np.abs(a.mixture - b.mixture).max() <= STEP
        assert np.abs(a.target - b.target - b.reverberation).max() <= 2 * STEP
        dry, delay = store.audio(b.recipe.target.clip), b.recipe.target.distance_m / 343 * 16_000
        size = 2 * len(dry)
        delayed = np.fft.irfft(np.fft.rfft(dry, size) * np.exp(-2j * np.pi * np.fft.rfftfreq(size) * delay))
        assert np.corrcoef(delayed[: len(dry)], b.target)[0, 1] > 0.995


@pytest.mark.parametrize(("seconds", "scale"), [(0.03, 1), (1, 1e-3), (0.2, 1e-3)])
def test_a_short_or_quiet_event_is_mixed_at_its_level(tmp_path, own_corpora, seconds, scale):
    tone = scale * np.sin(2 * np.pi * 997 * np.arange(seconds * 16_000) / 16_000)
    save(tmp_path / "tone" / "tone.wav", np.pad(tone, 8000))
    settings = {"events.probability": 1, "events.count": 1, "events.sir_db": 6, "far.count": 0}
    corpora = own_corpora | {"events": str(tmp_path / "tone")}
    for example in made(tmp_path, scenes=["street"], overrides=settings, corpora=corpora):
        (event,) = example.recipe.events
        power = np.sum(example.events**2) / event.samples  # K-weighting leaves 997 Hz at its plain level
        assert lufs(example.target) - 10 * np.log10(power) == pytest.approx(6, abs=0.5)


def test_an_excerpt_that_falls_in_silence_moves_and_is_recorded(tmp_path, own_corpora):
    save(tmp_path / "gappy" / "a.wav", np.concatenate([voice(0, 1), np.zeros(60 * 16_000), voice(1, 1)]))
    dataset = made(tmp_path, scenes=["meeting"], corpora=own_corpora | {"noise": str(tmp_path / "gappy")})
    assert any("a.wav" in moved for moved in dataset.table.moved)
    for example, sir_db in zip(dataset, dataset.table.noise_sir_db, strict=True):
        assert lufs(example.target) - lufs(example.noise) == pytest.approx(sir_db, abs=0.1)


def test_near_talkers_with_video_keep_their_lips_in_step(tmp_path):
    store = open_corpus("demo", "target").store
    for example in made(tmp_path, scenes=["meeting"], overrides={"near.source": "target"}):
        for source, mouth in zip(example.recipe.near, example.near_mouths, strict=True):
            first, at, frames = source.start // 640, source.at // 640, source.samples // 640
            assert mouth.shape == example.mouth.shape
            assert np.array_equal(mouth[at : at + frames], store.mouth(source.clip)[first : first + frames])


@pytest.mark.parametrize("scene", ["2mix", "3mix", "2mix_noise", "2mix_music"])
def test_the_standard_mixtures_are_dry(tmp_path, scene):
    store = open_corpus("demo", "target").store
    for example in made(tmp_path, scenes=[scene]):
        assert np.corrcoef(example.target, store.audio(example.recipe.target.clip, 0, 32_000))[0, 1] > 0.99999
        assert (len(example.near), example.noise.any()) == (int(scene[0]) - 1, "_" in scene)
    assert not verify(tmp_path / "set").problems


def test_a_scene_may_name_measured_responses(tmp_path, shared):
    (tmp_path / "hall.toml").write_text(f"base = 'meeting'\nresponses = '{shared / 'data' / 'rirs'}'")
    dataset = made(tmp_path, scenes=[str(tmp_path / "hall.toml")], count=12, split_by="speaker")
    rooms = {(example.recipe.split, example.recipe.target.response.key) for example in dataset}
    assert len(rooms) == len({room for _, room in rooms}) == 3
    assert dataset.table.rt60_s.isna().all() and dataset.table.rt60_measured_s.between(0.3, 4).all()
    assert str(shared) not in read_card(tmp_path / "set").model_dump_json()
    assert not verify(tmp_path / "set").problems


def test_a_stem_that_is_not_stored_raises_once_the_corpora_are_gone(tmp_path, own_corpora):
    made(tmp_path, scenes=["meeting"], corpora=own_corpora)
    Path(own_corpora["noise"]).rename(tmp_path / "elsewhere")
    example = realssa.load(tmp_path / "set")[0]
    assert example.mixture.any() and not example.far.any()
    with pytest.raises(realssa.RealssaError, match="corpora are gone: noise"):
        _ = example.noise


def test_fresh_mixtures_are_new_and_stay_inside_the_split(demo_set):
    train = realssa.load(demo_set, "train")
    known = {clip for example in train for clip in example.recipe.clips()}
    fresh = train.fresh(1, 40)
    assert all(set(example.recipe.clips()) <= known for example in fresh)
    assert not {example.recipe.seed for example in fresh} & {e.recipe.seed for e in [*train, *train.fresh(2, 40)]}
    assert lufs(fresh[3].target) < -22.9 and len(fresh[3].mouth) * 640 == len(fresh[3].mixture)


def test_fresh_mixtures_of_a_part_keep_to_its_scene_and_clips(demo_set):
    part = realssa.load(demo_set, "train").of_scenes(["meeting"])
    known = {clip for example in part for clip in example.recipe.clips()}
    assert all(e.recipe.scene == "small_meeting" and set(e.recipe.clips()) <= known for e in part.fresh(0, 20))


def test_a_fresh_crop_is_that_stretch_of_the_whole_mixture_at_nearly_its_levels(real_set):
    errors_db = []
    for example in realssa.load(real_set, "train").fresh(0, 24):
        mixture, target, near, far, noise, events = (
            example.cropped(stem, 20, 40) for stem in ("mixture", "target", "near", "far", "noise", "events")
        )
        assert np.allclose(mixture, target + near.sum(0) + far + noise + events, atol=1e-6) and len(mixture) == 25_600
        gains_db = []
        for crop, whole in zip([target, *near, noise], [example.target, *example.near, example.noise], strict=True):
            assert np.corrcoef(crop, whole[12_800:38_400])[0, 1] > 0.9999
            gains_db.append(20 * np.log10(crop.std() / whole[12_800:38_400].std()))
        errors_db += [gain - gains_db[0] for gain in gains_db[1:]]
        if far_db := [track.sir_db for track in example.recipe.far]:
            together = -23 + 10 * np.log10(np.sum(10 ** (-np.array(far_db) / 10)))
            assert together - 6 < lufs(far) < together + 1  # the peak limit may lower it
        assert len(example.voice) == len(example.mixture)
    assert abs(np.mean(errors_db)) < 0.7 and np.std(errors_db) < 1.2


def test_a_varied_set_changes_one_thing(demo_set):
    test = realssa.load(demo_set, "test")
    louder, crowded = test.varied("sir_db", -3)[0], test.varied("n_near", 5)
    assert lufs(louder.target) - lufs(louder.near[0]) == pytest.approx(-3, abs=0.1)
    assert np.corrcoef(louder.target, test[0].target)[0, 1] > 0.9999
    assert set(crowded.table.n_near) == {5} and crowded[1].recipe.near[0] == test[1].recipe.near[0]
    assert np.corrcoef(crowded[1].noise, test[1].noise)[0, 1] > 0.9999
    assert set(test.varied("rt60_s", 0.7).table.rt60_s) == {0.7}
