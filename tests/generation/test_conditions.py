"""Partial overlap, absent targets, moving talkers and bad video, measured in the stems and the frames."""

import numpy as np
import pytest
import scipy.signal

import realssa
from realssa.corpora import open_corpus
from realssa.datasets.verification import verify
from realssa.generation import GenerationRequest, generate
from realssa.simulation.variations import LIMITS
from tests.generation.conftest import lufs, made, save, voice

RATE, SPEED = 16_000, 343
ALONE = {"far.count": 0, "events.probability": 0, "noise.probability": 0}


def talkers(folder, signal, count=4):
    """Corpora in which the demo corpus's faces meet talkers who all make much the same `signal(number)`."""
    for number in range(count):
        save(folder / "speech" / f"person{number}" / "a.wav", signal(number))
    return {"target": "demo", "speech": str(folder / "speech")}


def span(stem):
    """The first and the end sample of what is within 30 dB of the peak."""
    loud = np.flatnonzero(np.abs(stem) > np.abs(stem).max() / 30)
    return loud[0], loud[-1] + 1


def motion(frames):
    return np.abs(np.diff(frames.astype(int), axis=0)).mean()


@pytest.mark.parametrize("share", [0, 0.3, 0.75])
def test_near_talkers_cover_their_share_of_the_target_at_their_sir_where_they_talk(tmp_path, share):
    settings = ALONE | {"near.overlap": share, "near.count": 2, "near.sir_db": 4}
    corpora, store = talkers(tmp_path, lambda n: voice(n, 12)), open_corpus("demo", "target").store
    data, sides = made(tmp_path, count=6, scenes=["street"], overrides=settings, corpora=corpora), set()
    for example, stated in zip(data, data.table.overlap, strict=True):
        track = example.recipe.target
        first = scipy.signal.correlate(example.target, store.audio(track.clip)).argmax() - track.samples + 1
        end = first + track.samples
        for near in example.near:
            begins, ends = span(near)
            assert max(0, min(ends, end) - max(begins, first)) / track.samples == pytest.approx(share, abs=0.02)
            assert ends - begins > RATE
            assert lufs(example.target[first:end]) - lufs(near[begins:ends]) == pytest.approx(4, abs=0.15)
            sides.add(begins < first)
        assert stated == pytest.approx(share, abs=0.01) and len(example.mouth) * 640 == len(example.mixture)
        talking = np.arange(first // 640, first // 640 + track.samples // 640)
        assert np.array_equal(example.mouth[talking], store.mouth(track.clip))
        assert motion(np.delete(example.mouth, talking, axis=0)) < 0.5 * motion(example.mouth[talking])
    assert sides == {True, False} and not verify(tmp_path / "set").problems


def test_an_absent_target_is_silent_and_its_real_face_rests_in_a_pause(tmp_path, shared):
    corpora = talkers(tmp_path, lambda n: voice(n, 4)) | {"target": str(shared / "data" / "grid")}
    settings = ALONE | {"target.absent": 1, "near.count": 1, "near.sir_db": 5}
    data = made(tmp_path, scenes=["meeting"], overrides=settings, corpora=corpora)
    store = open_corpus(corpora["target"], "target").store
    for example, row in zip(data, data.table.itertuples(), strict=True):
        assert row.target_absent and not example.target.any() and example.text == row.text == ""
        assert np.array_equal(example.mixture, example.near[0])
        assert lufs(example.mixture) == pytest.approx(-23 - 5 + row.gain_db, abs=0.1)
        frames, sound = store.mouth(clip := example.recipe.target.clip), store.audio(clip).reshape(-1, 640)
        shown = (frames[:, None] == example.mouth[:12]).all(axis=(2, 3)).any(axis=1)
        assert shown.sum() > 3 and sound[shown].std() < 0.1 * sound.std(axis=1).max()
        assert 0 < motion(example.mouth) < 0.7 * motion(frames)
    assert not verify(tmp_path / "set").problems


def walker(tmp_path, signal, scene, speed, **request):
    """An example whose one near talker walks, and that talker's dry sound."""
    corpora = talkers(tmp_path, lambda _: signal, 1)
    settings = ALONE | {"near.count": 1, "near.speed_m_per_s": speed}
    data = made(tmp_path, count=2, scenes=[scene], overrides=settings, corpora=corpora, **request)
    assert not verify(tmp_path / "set").problems
    store = open_corpus(corpora["speech"], "speech").store
    return [(e, store.audio((track := e.recipe.near[0]).clip, track.start, track.samples)) for e in data]


@pytest.mark.parametrize(("scene", "speed"), [("street", 1.4), ("street", 3), ("meeting", 1.4)])
def test_a_walkers_direct_sound_follows_the_distance_within_a_sample(tmp_path, scene, speed):
    clicks = np.zeros(10 * RATE)
    clicks[::4001] = 1
    for example, dry in walker(tmp_path, clicks, scene, speed, mics=2):
        track, moments = example.recipe.near[0], np.flatnonzero(dry[:-2000] > 0.5)
        course = np.subtract(track.end_m, track.position_m)
        length, walked = np.linalg.norm(course), speed * moments / RATE
        along = np.where(walked // length % 2, length - walked % length, walked % length)
        places = track.position_m + along[:, None] * course / length
        for mic, heard in zip(example.recipe.mics_m, example.near[0], strict=True):
            distances = np.linalg.norm(places - mic, axis=1)
            arrivals = moments + distances / SPEED * RATE
            around = heard[arrivals.astype(int)[:, None] + np.arange(-12, 13)]
            found = arrivals.astype(int) - 12 + scipy.signal.resample(around, 250, axis=1).argmax(axis=1) / 10
            assert np.ptp(arrivals - moments) > 10 and np.abs(found - arrivals).max() < 0.3
            if scene == "street":
                loudness = np.linalg.norm(around, axis=1) * distances
                assert loudness == pytest.approx(loudness.mean(), rel=0.08)


@pytest.mark.parametrize("scene", ["meeting", "mall"])
def test_a_walkers_tone_has_no_clicks(tmp_path, scene):
    tone = np.sin(2 * np.pi * 500 * np.arange(12 * RATE) / RATE)
    high = scipy.signal.butter(8, 1500, "highpass", fs=RATE, output="sos")
    for example, _ in walker(tmp_path, tone, scene, 1.4):
        settled = slice(round(example.recipe.rt60_s * RATE), -100)  # the tone's own start is a click
        assert np.abs(scipy.signal.sosfilt(high, example.near[0])[settled]).max() < 0.003 * example.near[0].std()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return made(tmp_path_factory.mktemp("plain"), mics=2)


def test_a_walker_is_in_the_same_room_as_one_who_stands(plain):
    for standing, creeping in zip(plain, plain.varied("target_speed_m_per_s", 1e-5), strict=True):
        assert creeping.recipe.target.end_m
        assert np.linalg.norm(creeping.target - standing.target) < 0.03 * np.linalg.norm(standing.target)


def test_a_walkers_direct_reference_has_no_reflections(tmp_path):
    settings = {"target.speed_m_per_s": 1, "target.reference": "direct"}
    store = open_corpus("demo", "target").store
    for example in made(tmp_path, count=2, scenes=["meeting"], overrides=settings):
        envelopes = [
            each.reshape(-1, 640).std(axis=1) for each in (store.audio(example.recipe.target.clip), example.target)
        ]
        pauses = np.convolve(envelopes[0] > 1e-3, [1, 1], "full")[:-1] == 0
        assert envelopes[1][pauses].max() < 0.01 * envelopes[1].max() and example.reverberation.any()
    assert not verify(tmp_path / "set").problems


def test_bad_video_is_in_the_frames_as_the_manifest_says_and_leaves_the_sound(tmp_path):
    def with_video(fault, bounds):
        data = made(tmp_path / fault, scenes=["2mix"], overrides={f"video.{fault}": bounds})
        assert data.table[fault].nunique() > 1 and not verify(tmp_path / fault / "set").problems
        for good, bad, value in zip(clean, data, data.table[fault], strict=True):
            assert np.array_equal(good.mixture, bad.mixture) and good.mouth_key != bad.mouth_key
            yield good.mouth, bad.mouth, value

    clean = made(tmp_path, scenes=["2mix"])
    for _, bad, share in with_video("occlusion", [0.2, 0.8]):
        assert np.mean(np.ptp(bad, axis=(1, 2)) == 0) == pytest.approx(share, abs=0.011)
    for _, bad, share in with_video("dropped", [0.2, 0.8]):
        assert np.mean((bad[1:] == bad[:-1]).all(axis=(1, 2))) == pytest.approx(share, abs=0.04)
    for good, bad, offset_ms in with_video("offset_ms", [-400, -40]):
        assert np.array_equal(bad[: int(offset_ms / 40)], good[-int(offset_ms / 40) :])
    for good, bad, pixels in with_video("resolution_px", [8, 24]):
        detail = [np.square(np.abs(np.fft.rfft(each * np.hanning(96)))[..., pixels:]).sum() for each in (good, bad)]
        assert detail[1] < 0.3 * detail[0]


SWEPT = {"overlap": 0.5, "target_absent": 1, "target_speed_m_per_s": 1, "near_speed_m_per_s": 1}
SWEPT |= {"occlusion": 0.5, "resolution_px": 16, "dropped": 0.5, "offset_ms": 80}


@pytest.mark.parametrize(("what", "value"), SWEPT.items())
def test_a_sweep_gives_what_the_setting_gives(tmp_path, what, value):
    table, _, rest = what.partition("_")
    key = f"{table}.{rest}" if table in ("target", "near") else "near.overlap" if what == "overlap" else f"video.{what}"
    options = {"count": 2, "scenes": ["meeting"], "stems": "none"}
    usual = made(tmp_path / "usual", overrides={"events.probability": 0, "noise.probability": 0}, **options)
    drawn = made(tmp_path, overrides={"events.probability": 0, "noise.probability": 0, key: value}, **options)
    swept = usual.varied(what, value)
    assert swept.table[what].astype(str).tolist() == drawn.table[what].astype(str).tolist()
    for before, a, b in zip(usual, swept, drawn, strict=True):
        assert np.array_equal(a.mixture, b.mixture) and np.array_equal(a.mouth, b.mouth) and a.text == b.text
        assert not (np.array_equal(a.mixture, before.mixture) and np.array_equal(a.mouth, before.mouth))


def test_fewer_microphones_are_the_first_ones_and_bad_values_are_refused(plain):
    one = plain.varied("n_mics", 1)
    assert one.microphones == 1 and np.corrcoef(one[0].mixture, plain[0].mixture[0])[0, 1] > 0.99999
    for what, value in [("n_mics", 3), ("n_near", 1.5), ("colour", 1), *((name, np.nan) for name in LIMITS)]:
        with pytest.raises(realssa.RealssaError, match=what):
            plain.varied(what, value)


def test_wild_mixes_them_all_and_every_use_of_a_set_works_on_it(tmp_path):
    generate(GenerationRequest(tmp_path / "a", protocol="wild", count=24, split_by="none"))
    data = realssa.load(tmp_path / "a")
    assert verify(tmp_path / "a") == (24, [], None) and data.may_be_absent
    for column in set(SWEPT) - {"near_speed_m_per_s"}:
        assert data.table[column].nunique() > 1
    again = generate(GenerationRequest(tmp_path / "b", manifest=tmp_path / "a", stems="none"))
    assert (again.fingerprint, again.edited) == (data.fingerprint, None)
    for what, value in [("overlap", 1), ("n_near", 6), ("target_absent", 0)]:
        for example in data.varied(what, value)[:4]:
            assert len(example.mouth) * 640 == len(example.mixture) and example.near.any(axis=1).all()
    for example in data.fresh(0, 12):
        assert np.isfinite(example.cropped("mixture", 30, 50)).all()
        assert example.voice.any() != example.recipe.target.absent and len(example.voice) == len(example.mouth) * 640
