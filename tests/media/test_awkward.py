"""Recordings as people really have them. Each is held against the plain clip that it was made from."""

import shutil

import av
import numpy as np
import pytest
import soundfile

from realssa.corpora import Clip, open_corpus
from realssa.media.audio import audio_blocks, read_audio
from realssa.media.containers import UnusableError
from realssa.media.mouths import NoFaceError, read_mouths
from realssa.media.video import Film
from tests.media.making import RATE, flat, lag, noise, write_sound, write_video


@pytest.fixture(scope="module")
def awkward(shared, tmp_path_factory):
    return shutil.copytree(shared / "awkward", tmp_path_factory.mktemp("awkward"), dirs_exist_ok=True)


@pytest.fixture(scope="module")
def lips(awkward):
    return read_mouths(awkward / "plain.mp4").astype(float)


@pytest.fixture(scope="module")
def voice(awkward):
    return read_audio(awkward / "plain.mp4")


def error_db(signal, reference):
    count = min(len(signal), len(reference))
    share = np.square(signal[:count] - reference[:count]).sum() / np.square(reference[:count]).sum()
    return 10 * np.log10(share + 1e-12)


def test_a_mirrored_file_gives_the_plain_crops(awkward, lips):
    assert np.abs(read_mouths(awkward / "mirrored.mp4") - lips).mean() < 3


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_every_display_matrix_is_applied(tmp_path, degrees, mirrored):
    stored = np.zeros((32, 48, 3), np.uint8)
    stored[:16, :16] = 255
    path = write_video(tmp_path / "a.mp4", [stored] * 2, rotation=degrees, mirrored=mirrored)
    shown = np.rot90(stored[..., 0], degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.abs(next(Film(path).pictures("gray")) - shown.astype(int)).mean() < 3


def test_opposed_channels_give_the_voice_at_its_level(awkward, voice):
    assert error_db(read_audio(awkward / "opposed-channels.mp4"), voice) < -15


def test_unrelated_channels_give_their_mean(tmp_path):
    channels = np.stack([noise(5, 0), noise(5, 1)], axis=1)
    path = write_sound(tmp_path / "a.wav", channels, subtype="FLOAT")
    np.testing.assert_allclose(read_audio(path), channels.mean(axis=1), atol=1e-7)


def test_the_default_track_is_taken_and_named(awkward, voice, capsys):
    assert error_db(read_audio(awkward / "two-tracks.mp4"), voice) < -15
    assert "track 2" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["joined.ts", "reshaped.ts"])
def test_joined_recordings_follow_one_another_in_step(awkward, lips, voice, name):
    sound, mouths = read_audio(awkward / name), read_mouths(awkward / name)
    assert len(sound) / RATE == pytest.approx(6, abs=0.1)
    assert len(mouths) / 25 == pytest.approx(6, abs=0.1)
    for first in (len(mouths) - 150, len(mouths) - 75):
        assert np.abs(mouths[first : first + 75] - lips).mean() < 3.5
        assert abs(lag(sound[first * 640 :][: len(voice)], voice)) <= 320


def test_a_killed_recorder_gives_what_decodes_and_says_so(awkward, voice, capsys):
    sound = read_audio(awkward / "cut-short.mp4")
    assert "cut short" in capsys.readouterr().err
    assert len(sound) / RATE == pytest.approx(2.4, abs=0.1)
    assert error_db(sound[lag(sound, voice) :], voice) < -15
    assert len(read_mouths(awkward / "cut-short.mp4")) > 60


def test_two_mp3s_end_to_end_and_a_cut_flac(awkward, tmp_path, voice):
    with av.open(str(tmp_path / "one.mp3"), "w") as container:
        track = container.add_stream("mp3", RATE, layout="mono", bit_rate=64_000)
        frame = av.AudioFrame.from_ndarray(voice[None], "flt", "mono")
        frame.sample_rate = RATE
        container.mux([*track.encode(frame), *track.encode(None)])
    (tmp_path / "two.mp3").write_bytes((tmp_path / "one.mp3").read_bytes() * 2)
    both = read_audio(tmp_path / "two.mp3")
    assert len(both) / RATE == pytest.approx(6, abs=0.3)
    assert error_db(both[len(voice) :][lag(both[len(voice) :], voice) :], voice) < -12
    whole = (awkward / "offset.flac").read_bytes()
    (tmp_path / "cut.flac").write_bytes(whole[: 2 * len(whole) // 3])
    part = read_audio(tmp_path / "cut.flac")
    assert len(part) > RATE
    np.testing.assert_array_equal(part, soundfile.read(awkward / "offset.flac", dtype="float32")[0][: len(part)])


def test_a_file_that_is_damaged_throughout_is_refused(tmp_path):
    content = bytearray(write_video(tmp_path / "a.mp4", flat([99] * 50), sound=noise(2)).read_bytes())
    start, end = content.index(b"mdat") + 4000, content.index(b"moov") - 4
    content[start:end] = bytes(end - start)
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(UnusableError, match="unreadable"):
        read_audio(tmp_path / "a.mp4")


def test_black_crops_are_refused_by_name(awkward, tmp_path):
    np.save(tmp_path / "zeros.npy", np.zeros((10, 96, 96), np.uint8))
    for path in (awkward / "black-crop.mp4", tmp_path / "zeros.npy"):
        with pytest.raises(NoFaceError, match=f"{path.name} is all black"):
            read_mouths(path, refuse_black=True)


def test_a_black_gap_is_reported_and_holds_the_last_crop(awkward, lips, capsys):
    black = np.flatnonzero([picture.max() < 10 for picture in Film(awkward / "black-gap.mp4").pictures("gray")])
    mouths = read_mouths(awkward / "black-gap.mp4")
    assert len(black) == 10
    assert f"shows no face at {black[0] / 25:.1f}-{(black[-1] + 1) / 25:.1f} s" in capsys.readouterr().err
    assert (mouths[black] == mouths[black[0] - 1]).all()
    assert np.delete(np.abs(mouths - lips), black, axis=0).mean() < 3


def stored(path, folder, data_format=2):
    (folder / "a").mkdir(exist_ok=True)
    shutil.copy(path, folder / "a")
    corpus = open_corpus(folder, "speech")
    clip = Clip(**corpus.clips.select(Clip._fields).to_pylist()[0])
    return corpus.store.as_format(data_format).audio(clip)


def test_an_offset_is_removed_except_for_sets_of_format_1(awkward, tmp_path):
    raw = soundfile.read(awkward / "offset.flac")[0]
    assert error_db(stored(awkward / "offset.flac", tmp_path), (raw - 0.02) / np.abs(raw - 0.02).max()) < -35
    np.testing.assert_allclose(stored(awkward / "offset.flac", tmp_path, 1), raw / np.abs(raw).max(), atol=2e-5)


def test_the_silence_around_a_bang_stays_silent(tmp_path):
    bang = np.zeros(3 * RATE, np.float32)
    bang[:800] = np.linspace(0.9, 0, 800)
    (tmp_path / "corpus").mkdir()
    assert not stored(write_sound(tmp_path / "bang.wav", bang), tmp_path / "corpus")[800:].any()


def test_a_literal_reading_takes_the_first_track_and_the_plain_mean(awkward, voice):
    hiss, cancelled = (
        np.concatenate(list(audio_blocks(awkward / name, literal=True)))
        for name in ("two-tracks.mp4", "opposed-channels.mp4")
    )
    assert error_db(hiss, voice) > -1
    assert cancelled.std() < voice.std() / 10


def test_a_tag_that_is_not_utf8_does_not_matter(tmp_path):
    with soundfile.SoundFile(tmp_path / "a.wav", "w", RATE, 1) as file:
        file.title = "cafXY"
        file.write(noise(1))
    (tmp_path / "a.wav").write_bytes((tmp_path / "a.wav").read_bytes().replace(b"cafXY", b"caf\xe9\xff"))
    assert len(read_audio(tmp_path / "a.wav")) == RATE
