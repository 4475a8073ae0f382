import tracemalloc

import av
import cv2
import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from realssa.cli.extract import extract
from realssa.errors import RealssaError
from realssa.extraction import extract_voice
from realssa.extraction.separation import Second, separate
from realssa.media.audio import read_audio
from realssa.media.mouths import read_mouths
from realssa.media.video import Film
from realssa.models import create, save
from tests.media.making import RATE, flat, grid_pictures, lag, noise, write_sound, write_video


class Echo(torch.nn.Module):
    """Returns the mixture, at a new random gain each time if `wild`, and keeps the last mouths that it saw."""

    def __init__(self, wild=False):
        super().__init__()
        self.rng = np.random.default_rng(0) if wild else None
        self.shown = []

    @property
    def saw(self):
        return self.shown[-1]

    def forward(self, mixture, mouth):
        assert mouth.shape[1] == -(-mixture.shape[1] // 640)
        self.shown[:] = [mouth[0].numpy()]
        return mixture * (self.rng.choice([-1, 1]) * 10 ** self.rng.uniform(-1, 1) if self.rng else 1)


def seconds(audio):
    pieces = np.split(audio, range(RATE, len(audio), RATE))
    return (Second(piece, np.zeros((-(-len(piece) // 640), 1, 1), np.uint8)) for piece in pieces)


def difference(mouths, others):
    return np.abs(mouths.astype(float) - others).mean()


@pytest.fixture(scope="module")
def people(shared, tmp_path_factory):
    """Two talkers' pictures, and the mouths of each when filmed alone."""
    images = [grid_pictures(shared, clip)[:48] for clip in ("s1/bbaf2n.mpg", "s23/priazn.mpg")]
    folder = tmp_path_factory.mktemp("alone")
    return images, [read_mouths(write_video(folder / "a.mp4", each)) for each in images]


@given(st.integers(1, 20 * RATE))
def test_windows_join_without_a_step_at_any_length(samples):
    audio = noise(20)[:samples]
    joined = np.concatenate(list(separate(Echo(wild=True), seconds(audio))))
    np.testing.assert_allclose(joined * (audio[0] / joined[0]), audio, atol=1e-5)


def test_gains_neither_drift_nor_lift_a_pause():
    class Imperfect(torch.nn.Module):
        def forward(self, mixture, mouth):
            return mixture * torch.linspace(0.9, 1.1, mixture.shape[1]) + 0.02 * torch.randn(mixture.shape)

    torch.manual_seed(0)
    talking = np.arange(600) % 60 < 48
    audio = noise(600) * np.repeat(talking, RATE)
    levels = np.concatenate(list(separate(Imperfect(), seconds(audio)))).reshape(600, -1).std(axis=1)
    assert np.ptp(20 * np.log10(levels[talking])) < 3
    assert levels[~talking].max() < 0.03


def test_a_causal_model_gives_its_whole_clip_output(tmp_path, cli):
    torch.manual_seed(0)
    model, audio = create("tiny"), noise(2.31)
    frames = np.random.default_rng(0).integers(0, 256, (58, 96, 96), dtype=np.uint8)
    save(model, tmp_path / "tiny.safetensors")
    np.savez(tmp_path / "m.npz", data=frames)
    write_sound(tmp_path / "a.wav", audio, subtype="FLOAT")
    cli(
        "extract",
        "a.wav",
        "--mouth",
        "m.npz",
        "--model",
        "tiny",
        "--checkpoint",
        "tiny.safetensors",
        "--out",
        "v.wav",
        cwd=tmp_path,
    )
    with torch.no_grad():
        whole = model(torch.from_numpy(audio)[None], torch.from_numpy(frames)[None])[0].numpy()
    np.testing.assert_allclose(
        soundfile.read(tmp_path / "v.wav")[0], whole * (whole @ audio) / (whole @ whole), atol=2e-4
    )


def test_several_faces_are_listed_and_chosen(tmp_path, people):
    images, alone = people
    video = write_video(
        tmp_path / "two.mp4", [np.hstack(pair) for pair in zip(*images, strict=True)], sound=noise(1.92)
    )
    model = Echo()
    with pytest.raises(RealssaError, match=r"(?s)2 faces.*--face 1 .*v\.face-1\.jpg.*--face 2"):
        extract_voice(model, video, tmp_path / "v.wav")
    assert cv2.imread(str(tmp_path / "v.face-2.jpg")).shape == (160, 160, 3)
    assert not (tmp_path / "v.wav").exists()
    for number in (1, 2):
        extract_voice(model, video, tmp_path / "v.wav", [number])
        assert difference(model.saw[:48], alone[number - 1]) < 3 < difference(model.saw[:48], alone[2 - number])
    written = extract_voice(model, video, tmp_path / "all.flac", "all")
    assert [path.name for path in written if path.exists()] == ["all.face-1.flac", "all.face-2.flac"]
    assert difference(model.saw[:48], alone[1]) < 3
    for faces, message in (([3], "2 faces"), ([1, 2], "different people")):
        with pytest.raises(RealssaError, match=message):
            extract_voice(model, video, tmp_path / "v.wav", faces)


def test_a_face_that_comes_late_and_returns_elsewhere_keeps_the_timeline(tmp_path, people, capsys):
    (images, _), (alone, _) = people
    wall = flat([90], (288, 360))[0]
    left, right = [np.hstack([each, wall]) for each in images], [np.hstack([wall, each]) for each in images]
    gone = flat([90] * 24, (288, 720))
    model = Echo()
    extract_voice(
        model,
        write_video(tmp_path / "a.mp4", gone + left[:24] + gone + right[24:], sound=noise(3.84)),
        tmp_path / "v.wav",
    )
    assert "0.0-1.0 s, 1.9-2.9 s" in capsys.readouterr().err
    assert difference(model.saw[np.r_[24:48, 72:96]], alone) < 3
    assert not model.saw[:24].std()
    assert (model.saw[48:72] == model.saw[47]).all()
    np.testing.assert_allclose(soundfile.read(tmp_path / "v.wav")[0], read_audio(tmp_path / "a.mp4"), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "settings", "out"),
    [
        ("a.MOV", {"rotation": -90, "codec": "libx265"}, "v.mp4"),
        ("a.mp4", {"rotation": 90, "sound_at_s": 5.3}, "v.mov"),
        ("a.ts", {"sound_at_s": 4.8}, "v.mp4"),
        ("a.mp4", {}, "v.mkv"),
    ],
)
def test_video_output_keeps_the_picture_and_its_timing(tmp_path, name, settings, out):
    images = list(np.random.default_rng(0).integers(0, 256, (30, 96, 96, 3), dtype=np.uint8))
    video = write_video(tmp_path / name, images, 5 + np.arange(30) / 25, noise(1.2), **{"sound_at_s": 5} | settings)
    extract_voice(Echo(), video, tmp_path / out)
    before, after = (np.stack(list(Film(path).pictures("rgb24"))) for path in (video, tmp_path / out))
    np.testing.assert_array_equal(after, before)
    assert abs(lag(read_audio(tmp_path / out), read_audio(video))) <= 16


def test_grids_mpeg_goes_into_mp4(tmp_path, shared):
    video = shared / "data/grid/s2/swwp2s.mpg"
    extract_voice(Echo(), video, tmp_path / "v.mp4")
    np.testing.assert_array_equal(
        *(np.stack(list(Film(path).pictures("gray"))) for path in (video, tmp_path / "v.mp4"))
    )
    assert lag(read_audio(tmp_path / "v.mp4"), read_audio(video)) == 0
    with av.open(str(tmp_path / "v.mp4")) as container:
        assert [stream.type for stream in container.streams] == ["video", "audio"]


def test_a_quiet_recording_is_raised_for_the_model_and_given_back_at_its_level(tmp_path):
    class Gate(torch.nn.Module):
        def forward(self, mixture, mouth):
            return -40 * mixture * (mixture.std() > 0.02)

    np.save(tmp_path / "m.npy", np.zeros((25, 96, 96), np.uint8))
    extract_voice(
        Gate(), write_sound(tmp_path / "a.wav", 0.02 * noise(1)), tmp_path / "v.flac", mouth=tmp_path / "m.npy"
    )
    np.testing.assert_allclose(soundfile.read(tmp_path / "v.flac")[0], 0.02 * noise(1), atol=1e-4)


def test_bad_requests_name_the_way_out(tmp_path, shared):
    sound = write_sound(tmp_path / "a.wav", noise(1))
    np.save(tmp_path / "m.npy", np.zeros((60, 96, 96), np.uint8))
    wall = flat([90] * 5, (120, 160))
    webm = write_video(tmp_path / "a.webm", wall, sound=noise(0.2), codec="libvpx", sound_codec="libopus")
    for video, out, mouth, message in (
        (sound, "a.wav", "m.npy", "would be lost"),
        (sound, "v.txt", None, r"ends in \.wav"),
        (sound, "v.wav", None, "--mouth"),
        (sound, "v.mp4", "m.npy", "no picture to keep"),
        (sound, "v.wav", "m.npy", r"lasts 2\.4 s"),
        (webm, "v.mp4", None, r"Write \.mkv"),
        (webm, "v.wav", None, "shows no face"),
        (write_video(tmp_path / "mute.mp4", wall), "v.wav", None, "no sound track"),
        (write_sound(tmp_path / "silent.wav", np.zeros(99)), "v.wav", None, "is silent"),
    ):
        with pytest.raises(RealssaError, match=message):
            extract_voice(Echo(), video, tmp_path / out, mouth=mouth and tmp_path / mouth)
    assert not list(tmp_path.glob("*v.*"))
    np.testing.assert_allclose(read_audio(sound), noise(1), atol=1e-4)


def test_memory_does_not_grow_with_the_video(tmp_path):
    peaks = []
    for length_s in (30, 300):
        video = write_video(
            tmp_path / "a.mkv", flat([9] * length_s), np.arange(length_s), noise(length_s), sound_codec="flac"
        )
        tracemalloc.start()
        extract_voice(Echo(), video, tmp_path / "v.wav")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert soundfile.info(tmp_path / "v.wav").frames == length_s * RATE
    assert peaks[1] < 1.2 * peaks[0]


def test_a_checkpoint_names_its_model_and_the_default_is_the_released_falcon(tmp_path, shared, monkeypatch):
    video, asked = shared / "awkward" / "plain.mp4", []
    save(create("tiny"), tmp_path / "m.safetensors")
    extract(video, tmp_path / "v.wav", checkpoint=str(tmp_path / "m.safetensors"))
    assert soundfile.info(tmp_path / "v.wav").duration == pytest.approx(3, abs=0.02)
    monkeypatch.setattr("realssa.models.load", lambda *arguments: asked.append(arguments) or Echo())
    extract(video, tmp_path / "v.wav")
    assert asked == [("falcon-release", "released")]


def test_awkward_files_give_their_whole_voice_with_no_offset(tmp_path, shared, capsys):
    awkward = shared / "awkward"
    for name in ("joined.ts", "reshaped.ts"):
        extract_voice(Echo(), awkward / name, tmp_path / "v.mkv")
        assert Film(tmp_path / "v.mkv").frames == pytest.approx(152, abs=2)
        assert len(read_audio(tmp_path / "v.mkv")) / RATE == pytest.approx(6.1, abs=0.15)
    extract_voice(Echo(), awkward / "offset.flac", tmp_path / "v.wav", mouth=awkward / "black-gap.mp4")
    assert abs(read_audio(tmp_path / "v.wav").mean()) < 0.001
    assert "out of sight at 1." in capsys.readouterr().err
    with pytest.raises(RealssaError, match=r"black-crop\.mp4 is all black"):
        extract_voice(Echo(), awkward / "black-crop.mp4", tmp_path / "v.wav")
