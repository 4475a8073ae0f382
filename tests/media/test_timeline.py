"""Each test picture's brightness tells its time, so the chosen frames can be checked against the clock."""

import numpy as np
import pytest

from realssa.media.audio import read_audio
from realssa.media.mouths import count_frames, read_mouths
from realssa.media.video import Film
from tests.media.making import RATE, flat, lag, noise, write_video

LEVELS_PER_S = 100


def clock_video(path, times_s, first_s=0.0, **settings):
    return write_video(path, flat(np.round(20 + LEVELS_PER_S * times_s)), first_s + times_s, **settings)


def shown_s(path):
    return (read_mouths(path).mean(axis=(1, 2)) - 20) / LEVELS_PER_S


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("fps", [10, 15, 24, 25, 30_000 / 1001, 50, 60, 120])
def test_frames_follow_the_clock_at_any_rate(tmp_path, fps, suffix):
    path = clock_video(tmp_path / f"a{suffix}", np.arange(round(2 * fps)) / fps)
    late_s = (np.arange(50) + 0.5) / 25 - shown_s(path)
    assert count_frames(path) == 50
    assert late_s.min() > -0.02
    assert late_s.max() < 1 / fps + 0.02


def test_a_variable_rate_follows_the_timestamps(tmp_path):
    times_s = np.concatenate([np.arange(30) / 60, [0.5, 1.2], 1.5 + np.arange(15) / 30])
    expected = times_s[np.searchsorted(times_s, (np.arange(50) + 0.5) / 25) - 1]
    np.testing.assert_allclose(shown_s(clock_video(tmp_path / "a.mp4", times_s)), expected, atol=0.03)


def test_a_long_video_does_not_drift(tmp_path):
    times_s = np.arange(6000) * 1001 / 30_000
    path = write_video(tmp_path / "a.mp4", flat(255 * (times_s >= 199), (16, 16)), times_s)
    assert abs(np.argmax([picture[0, 0] > 128 for picture in Film(path).pictures("gray")]) - 199 * 25) <= 1


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
@pytest.mark.parametrize(("picture_at_s", "sound_at_s"), [(0, 0.4), (0.4, 0), (10, 10), (10.2, 10)])
def test_sound_and_picture_stay_in_step_whichever_starts_first(tmp_path, picture_at_s, sound_at_s, suffix):
    sound = noise(2, rate=48_000)
    path = tmp_path / f"a{suffix}"
    sound[: round((picture_at_s + 1 - sound_at_s) * 48_000)] = 0  # it starts as the picture flashes
    times_s = picture_at_s + np.arange(60) / 30
    write_video(path, flat([20] * 30 + [255] * 30), times_s, sound, 48_000, sound_at_s)
    flash_s, bang_s = np.argmax(read_mouths(path)[:, 0, 0] > 128) / 25, np.argmax(read_audio(path) > 0.1) / RATE
    assert abs(flash_s - bang_s) <= 0.03
    assert bang_s < 1.5


def test_late_sound_is_padded_to_the_sample(tmp_path):
    path = write_video(tmp_path / "a.mov", flat([20] * 40), sound=noise(1), sound_at_s=0.5, sound_codec="pcm_s16le")
    assert lag(read_audio(path), noise(1)) == RATE // 2
