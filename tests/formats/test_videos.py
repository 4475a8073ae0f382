import shutil

import numpy as np
import pytest

import realssa
from realssa import RealssaError
from realssa.media.audio import read_audio
from realssa.media.mouths import read_mouths
from tests.formats import builders as b


def test_videos_are_a_test_split_that_cannot_be_trained_on(tmp_path):
    truth = b.videos(tmp_path)
    data = realssa.load(tmp_path)
    b.assert_holds(data, truth)
    assert data.splits == ("test",) and not (data.trainable or data.has_reference)
    assert [(e.speaker, e.text, e.enrolment) for e in data] == [("ann", "", None)] * 2 + [("bob", "", None)]


def test_a_real_face_is_cropped_as_everywhere_else(tmp_path, shared):
    for name in ("bbaf2n.mpg", "bbaf2n.align"):
        shutil.copy(shared / "data/grid/s1" / name, tmp_path)
    example = realssa.load(tmp_path)[0]
    assert example.text == "bin blue at f two now"
    np.testing.assert_array_equal(example.mixture, read_audio(tmp_path / "bbaf2n.mpg"))
    np.testing.assert_array_equal(example.mouth[:74], read_mouths(tmp_path / "bbaf2n.mpg")[:74])


@pytest.mark.parametrize(
    "files",
    [
        {"ann/one.txt": "Hello, there\r\n", "bob/one.TXT": "Text:  café\nConf: 4"},
        {"Transcripts.csv": "file;text\nann/one.mkv;Hello, there\nbob\\one.mkv;café\n"},
        {"transcripts/ann/one.txt": "Hello, there", "transcripts/bob/one.txt": "café"},
        {"transcripts.json": '{"ann/one": "Hello, there", "bob/one": "café"}'},
    ],
)
def test_transcripts(tmp_path, files):
    b.videos(tmp_path)
    without = realssa.load(tmp_path).fingerprint
    for name, text in files.items():
        b.put(tmp_path / name, text)
    data = realssa.load(tmp_path)
    assert {e.id: e.text for e in data} == {"ann/one": "Hello, there", "ann/Two words": "", "bob/one": "café"}
    assert data.fingerprint != without


@pytest.mark.parametrize(
    "names",
    [
        ("ann/one.enrolment.wav", "ann/enrolment.wav", "enrolment.wav"),
        ("ann/one_Enroll.WAV", "enrollment/Ann.wav", "references/bob.wav"),
    ],
)
def test_the_most_particular_enrolment_audio_is_used(tmp_path, names):
    b.videos(tmp_path)
    sounds = b.voice(np.random.default_rng(0), 3, 8000)
    for name, sound in zip(names, sounds, strict=True):
        b.put(tmp_path / name, b.wav(sound))
    found = {example.id: example.enrolment for example in realssa.load(tmp_path)}
    np.testing.assert_array_equal([found[key] for key in ("ann/one", "ann/Two words", "bob/one")], sounds)


def test_a_sound_file_beside_a_video_or_ready_frames_is_its_sound(tmp_path):
    rng = np.random.default_rng(0)
    truth = {key: {"mixture": b.voice(rng, 6400), "mouth": b.lips(rng, 10)} for key in "ab"}
    b.video(tmp_path / "a.mkv", truth["a"]["mouth"])
    b.put(tmp_path / "b.npz", b.npz(truth["b"]["mouth"]))
    with pytest.raises(RealssaError, match=r"a\.mkv has no sound track"):
        realssa.load(tmp_path)
    for key, item in truth.items():
        b.put(tmp_path / f"{key}.wav", b.wav(item["mixture"]))
    b.assert_holds(realssa.load(tmp_path), truth)


def test_a_voice_extracted_beside_its_video_is_not_taken_for_the_recording(tmp_path):
    truth = b.videos(tmp_path, ["talk.mkv", "my reference.mkv"])
    b.put(tmp_path / "talk.wav", b.wav(truth["talk"]["mixture"] / 2))
    b.assert_holds(realssa.load(tmp_path), truth)


def test_two_videos_of_one_name_are_refused(tmp_path):
    b.videos(tmp_path, ["a.mkv", "a.mp4"])
    with pytest.raises(RealssaError, match="the item a twice"):
        realssa.load(tmp_path)
