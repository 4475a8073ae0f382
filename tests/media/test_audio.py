import io

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from realssa.errors import RealssaError
from realssa.media.audio import audio_blocks, in_blocks, read_audio, write_audio
from realssa.media.containers import ArchivedFile
from tests.media.making import RATE, flat, lag, noise, write_sound, write_video


@pytest.mark.parametrize("channels", [1, 2, 4, 8, 11])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT", "DOUBLE"])
def test_samples_equal_libsndfiles(tmp_path, subtype, channels):
    path = write_sound(tmp_path / "a: é.WAV", noise(0.1 * channels).reshape(-1, channels), subtype=subtype)
    expected = soundfile.read(path, always_2d=True)[0]
    np.testing.assert_allclose(read_audio(path), expected.mean(axis=1), atol=1e-6)
    np.testing.assert_allclose(read_audio(path, "first"), expected[:, 0], atol=1e-7)


@pytest.mark.parametrize("rate", [8000, 22_050, 48_000])
def test_resampling_keeps_level_and_time(tmp_path, rate):
    path = write_sound(tmp_path / "a.flac", 0.5 * np.sin(2 * np.pi * 440 * np.arange(5 * rate) / rate), rate)
    expected = 0.5 * np.sin(2 * np.pi * 440 * np.arange(5 * RATE) / RATE)
    np.testing.assert_allclose(read_audio(path)[500:-500], expected[500:-500], atol=1e-3)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
@pytest.mark.parametrize("span_s", [(0.0, 0.5), (0.25, 1.5), (7.3, 8.1), (9.5, 12.0)])
def test_a_span_is_that_part_of_the_whole(tmp_path, name, span_s):
    path = write_sound(tmp_path / name, noise(10))
    expected = soundfile.read(path, dtype="float32")[0][round(span_s[0] * RATE) : round(span_s[1] * RATE)]
    np.testing.assert_array_equal(np.concatenate(list(audio_blocks(path, span_s=span_s))), expected)


def test_a_gap_in_a_videos_sound_stays_a_gap(tmp_path):
    first, second = noise(0.5, 1), noise(0.5, 2)
    sound = [(0, first), (1.25, second)]
    heard = read_audio(write_video(tmp_path / "a.mkv", flat([0] * 50), sound=sound, sound_codec="pcm_f32le"))
    np.testing.assert_array_equal(heard, np.concatenate([first, np.zeros(12_000), second]))


def test_an_encoders_delay_is_removed(tmp_path):
    assert lag(read_audio(write_video(tmp_path / "a.mp4", flat([0] * 25), sound=noise(1))), noise(1)) == 0


def test_a_member_of_an_archive_reads_like_a_file():
    file = io.BytesIO()
    soundfile.write(file, noise(0.1), RATE, "FLOAT", format="WAV")
    np.testing.assert_array_equal(read_audio(ArchivedFile("a.wav", file.getvalue())), noise(0.1))


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "unreadable"), (b"words" * 99, "unreadable"), (None, "Cannot open")]
)
def test_bad_files_are_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "bad.wav").write_bytes(content)
    with pytest.raises(RealssaError, match=message) as error:
        read_audio(tmp_path / "bad.wav")
    assert "bad.wav" in str(error.value)


def test_written_wav_is_exact_and_never_clips(tmp_path):
    samples = 9 * noise(0.2).reshape(2, -1)
    write_audio(tmp_path / "new" / "a.wav", samples)
    np.testing.assert_array_equal(soundfile.read(tmp_path / "new" / "a.wav", dtype="float32")[0].T, samples)
    with pytest.raises(RealssaError, match=r"\.flac"):
        write_audio(tmp_path / "a.xyz", samples)


@given(st.lists(st.integers(0, 20)), st.integers(1, 9))
def test_regrouping_keeps_every_value_in_order(lengths, size):
    values = np.arange(sum(lengths))
    blocks = list(in_blocks(np.split(values, np.cumsum(lengths, dtype=int)), size))
    assert [list(block) for block in blocks] == [list(values[at : at + size]) for at in range(0, len(values), size)]
