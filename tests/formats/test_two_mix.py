import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import realssa
from realssa import RealssaError
from realssa.datasets.foreign.two_mix import parse_name
from tests.formats import builders as b

TEST = "audio/wav16k/min/tt"


@pytest.mark.parametrize(
    ("utterances", "gains"),
    [(b.LRS2, (0.53084, -0.53084)), (b.LRS3, (9e-05, -9e-05)), (b.VOX, (1.5, 0, -1.5)), (b.LRS2, (1, 0, -0.5, -1))],
)
def test_every_speaker_is_the_target_in_turn(tmp_path, utterances, gains):
    truth = b.two_mix(tmp_path / "download/rebuild", utterances, gains)
    data = realssa.load(tmp_path / "download")
    b.assert_holds(data, truth)
    assert (
        data.splits == ("train", "val", "test") and data.has_near and set(data.table["scene"]) == {f"{len(gains)}mix"}
    )
    rows = data.table[data.table["split"] == "train"].set_index(
        ["target_clip", data.table["id"].str[:2][: 2 * len(gains)]]
    )
    assert list(rows["near_sir_db"][utterances[0], "s1"]) == pytest.approx([gains[0] - gain for gain in gains[1:]])
    assert not (data[0].far.any() or data[0].noise.any()) and data[0].events.shape == (32000,)


@given(
    st.lists(
        st.tuples(st.integers(0, 99999), st.text("_-09aZ", min_size=11, max_size=11), st.floats(-5, 5)),
        min_size=2,
        max_size=4,
    )
)
def test_voxceleb_names_parse_whatever_underscores_they_hold(talkers):
    expected = [(f"id{n:05d}_{clip}_00001", f"id{n:05d}", float(f"{gain:.5g}")) for n, clip, gain in talkers]
    name = "_".join(f"{utterance}_{gain:.5g}" for utterance, _, gain in expected)
    assert parse_name(name, len(talkers)) == ("VoxCeleb2", expected)


def test_the_set_is_found_from_any_of_its_folders_and_the_8_khz_copy_is_ignored(tmp_path):
    b.two_mix(tmp_path)
    b.put(tmp_path / "audio/wav8k/min/tt/mix/other.wav", b"")
    b.put(tmp_path / TEST / "mix/._resource.wav", b"")
    places = ["", "audio", "audio/wav16k/min", TEST]
    assert len({realssa.load(tmp_path / place, "tt").fingerprint for place in places}) == 1


def test_the_older_lrs3_layout_with_float_frames(tmp_path):
    truth = b.two_mix(tmp_path, b.LRS3, splits=["test"], audio="audio")
    for file in (tmp_path / "mouths").iterdir():
        b.put(tmp_path / "npz/test" / file.name, b.npz(np.load(file)["data"] / 255))
    shutil.rmtree(tmp_path / "mouths")
    b.assert_holds(realssa.load(tmp_path), truth)


def test_files_saved_again_as_stereo_floats_at_48_khz(tmp_path):
    b.two_mix(tmp_path, splits=["tt"])
    for file in (tmp_path / TEST).rglob("*.wav"):
        tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(96000) / 48000)
        file.unlink()
        b.put(file.with_suffix(".WAV"), b.wav(np.stack([tone, tone]), 48000, "FLOAT"))
    expected = 0.5 * np.sin(2 * np.pi * 440 * np.arange(32000) / 16000)
    np.testing.assert_allclose(realssa.load(tmp_path)[0].target[200:-200], expected[200:-200], atol=1e-4)


@pytest.mark.parametrize(
    ("gone", "message"),
    [(f"{TEST}/s2/*", r"s2/\d+_.*wav is missing"), (f"mouths/{b.LRS2[0]}*", rf"{b.LRS2[0]}\.npz is missing")],
)
def test_a_missing_file_is_named_at_once(tmp_path, gone, message):
    b.two_mix(tmp_path, splits=["tt"])
    next(tmp_path.glob(gone)).unlink()
    with pytest.raises(RealssaError, match=message):
        realssa.load(tmp_path)


def test_signals_and_lips_that_cannot_be_in_step_are_refused(tmp_path):
    b.two_mix(tmp_path, splits=["tt"])
    example, rng = realssa.load(tmp_path)[0], np.random.default_rng(0)
    b.put(tmp_path / TEST / "s1" / f"{example.id[3:]}.wav", b.wav(b.voice(rng, 16000)))
    b.put(tmp_path / "mouths" / f"{b.LRS2[0]}.npz", b.npz(b.lips(rng, 30)))
    with pytest.raises(RealssaError, match="16,000 samples, where 32,000"):
        _ = example.target
    with pytest.raises(RealssaError, match=r"1\.20 s of lips for 2\.00 s"):
        _ = example.mouth


def test_two_sets_in_one_folder_are_not_merged(tmp_path):
    b.two_mix(tmp_path / "lrs2", splits=["tt"])
    b.two_mix(tmp_path / "lrs3", b.LRS3, splits=["tr"])
    with pytest.raises(RealssaError, match="Give one of them"):
        realssa.load(tmp_path)
