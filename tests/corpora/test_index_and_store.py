import os
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from realssa.corpora import open_corpus, screening_cache
from realssa.errors import RealssaError
from realssa.media import faces
from realssa.media.mouths import NoFaceError
from realssa.workers import workers
from tests.corpora.test_layouts import build, clips, listing
from tests.media.making import RATE, noise, write_clip, write_sound


def test_unusable_sources_are_named_with_reasons(tmp_path):
    build(
        tmp_path, "a/good.wav", "a/text.wav", texts={"a/junk.mp3": "junk" * 99, "a/zero.mp4": "", "a/text.align": "x"}
    )
    write_sound(tmp_path / "a/silent.wav", np.zeros(RATE))
    write_sound(tmp_path / "a/dither.wav", np.resize(np.int16([0, 1, -1]), RATE))
    write_sound(tmp_path / "a/nan.wav", np.append(noise(1), np.nan), subtype="FLOAT")
    write_sound(tmp_path / "a/short.wav", noise(0.1))
    write_sound(tmp_path / "a/empty.wav", np.zeros(0))
    write_clip(tmp_path / "a/mute.mp4", 0, with_sound=False)
    (tmp_path / "a/dangling.wav").symlink_to(tmp_path / "nowhere")
    shutil.copy(tmp_path / "a/good.wav", tmp_path / "a" / os.fsdecode(b"caf\xe9.wav"))
    shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=lambda _, names: set(names) - {"good.wav"})
    corpus = open_corpus(tmp_path, "speech")
    assert listing(corpus, "key") == [("a/good.wav",)]
    assert {key: reason.partition(" (")[0] for key, reason in corpus.rejected} == {
        "a/caf?.wav": "has a name that is not UTF-8",
        "a/dangling.wav": "is unreadable",
        "a/dither.wav": "is silent",
        "a/empty.wav": "is empty",
        "a/junk.mp3": "is unreadable",
        "a/mute.mp4": "has no sound track",
        "a/nan.wav": "holds NaN or infinite samples",
        "a/short.wav": "is shorter than 0.4 s",
        "a/silent.wav": "is silent",
        "a/text.wav": "has a transcript, text.align, whose word times are malformed",
        "a/zero.mp4": "is unreadable",
        "b/good.wav": "is a copy of a/good.wav",
    }


def test_a_sound_file_out_of_step_with_its_video_is_refused(tmp_path):
    write_clip(tmp_path / "a/x.mp4", 0, seconds=2, with_sound=False)
    write_sound(tmp_path / "a/x.wav", noise(1))
    with pytest.raises(RealssaError, match=r"2\.0 s of picture, but its sound file lasts 1\.0 s"):
        open_corpus(tmp_path, "target")


def test_wrong_places_say_what_to_give(tmp_path):
    (tmp_path / "a.zip").touch()
    for place, message in (("gone", "does not exist"), ("a.zip", "Unpack"), ("", "no usable recording")):
        with pytest.raises(RealssaError, match=message):
            open_corpus(tmp_path / place, "noise")


def test_very_short_and_quiet_events_keep_their_detail(tmp_path):
    write_sound(tmp_path / "click.wav", noise(0.002))
    write_sound(tmp_path / "faint.wav", np.pad(1e-6 * noise(0.2), (RATE, RATE)), subtype="FLOAT")
    corpus = open_corpus(tmp_path, "events")
    assert listing(corpus, "onset", "offset") == [(0, 32), (RATE, RATE + 3200)]
    np.testing.assert_allclose(
        corpus.store.audio(clips(corpus)[1], RATE, 3200), noise(0.2) / np.abs(noise(0.2)).max(), atol=2e-5
    )


@pytest.fixture(scope="module")
def one_noise(tmp_path_factory):
    return open_corpus(
        write_sound(tmp_path_factory.mktemp("one") / "a.wav", noise(0.1), subtype="FLOAT").parent, "noise"
    )


@given(start=st.integers(0, 1700), samples=st.none() | st.integers(0, 1700))
def test_any_excerpt_is_that_slice_of_the_clip(one_noise, start, samples):
    store, whole = pickle.loads(pickle.dumps(one_noise.store)), noise(0.1) / np.abs(noise(0.1)).max()
    np.testing.assert_allclose(store.audio(clips(one_noise)[0], start, samples), whole[start:][:samples], atol=2e-5)


def test_only_changed_files_are_read_again(tmp_path, monkeypatch):
    build(tmp_path, "a/1.wav", "a/2.wav", "a/3.wav", texts={"a/3.txt": "old"})
    before = open_corpus(tmp_path, "speech")
    before.store.audio(clips(before)[0])
    screened, screen_all = [], screening_cache.screen_all
    monkeypatch.setattr(
        screening_cache, "screen_all", lambda files, rows: screened.extend(rows) or screen_all(files, rows)
    )
    assert open_corpus(tmp_path, "speech").clips == before.clips
    assert not screened

    times = (tmp_path / "a/1.wav").stat()
    write_sound(tmp_path / "a/1.wav", noise(0.6, 777))  # the same size, and below the same time
    os.utime(tmp_path / "a/1.wav", ns=(times.st_atime_ns, times.st_mtime_ns))
    (tmp_path / "a/3.txt").write_text("new")
    after = open_corpus(tmp_path, "speech")
    assert [audio for audio, *_ in screened] == ["a/1.wav", "a/3.wav"]
    assert listing(after, "text")[2] == ("new",)
    assert np.corrcoef(after.store.audio(clips(after)[0]), noise(0.6, 777))[0, 1] > 0.9999


def test_a_file_changed_after_indexing_is_never_cached_under_its_old_digest(tmp_path):
    original = write_clip(tmp_path / "a/1.mp4", 4242).read_bytes()
    corpus = open_corpus(tmp_path, "target")
    (clip,) = clips(corpus)
    write_clip(tmp_path / "a/1.mp4", 1)
    for read in (corpus.store.audio, corpus.store.mouth):
        with pytest.raises(RealssaError, match=r"1\.mp4 has changed"):
            read(clip)
    assert corpus.store.uncached_bytes([clip], mouths=True) == 2 * 9600 + 15 * 96 * 96
    (tmp_path / "a/1.mp4").write_bytes(original)
    assert abs(int(corpus.store.mouth(clip)[0, 0, 0]) - 42) <= 2
    assert (corpus.store.has_mouth(clip), corpus.store.uncached_bytes([clip], mouths=True)) == (True, 2 * 9600)


@pytest.mark.parametrize("kind", ["pcm", "mouth"])
@pytest.mark.parametrize(
    "damage", [lambda old: old[:2], lambda old: bytes(len(old)), lambda old: old[:9000] + b"damage" + old[9006:]]
)
def test_a_damaged_cache_file_is_made_again(tmp_path, kind, damage):
    corpus = open_corpus(write_clip(tmp_path / "a/1.mp4", 31).parent.parent, "target")
    (clip,), read = clips(corpus), corpus.store.audio if kind == "pcm" else corpus.store.mouth
    whole = read(clip)
    (file,) = corpus.store.cache.rglob(f"{clip.digest}.{kind}*")
    file.write_bytes(damage(file.read_bytes()))
    np.testing.assert_array_equal(read(clip), whole)


def test_the_index_is_the_same_wherever_the_corpus_lies_and_for_any_workers(tmp_path, monkeypatch):
    build(tmp_path / "here", *(f"{speaker}/{take}.wav" for speaker in "ab" for take in range(3)))
    shutil.copytree(tmp_path / "here", tmp_path / "far/away")
    here = open_corpus(tmp_path / "here", "speech")
    monkeypatch.setattr(screening_cache, "_TASK_CLIPS", 4)
    with workers(2):
        assert open_corpus(tmp_path / "far/away", "speech").clips == here.clips


def test_no_face_is_remembered_but_a_missing_model_is_not(tmp_path, monkeypatch, shared):
    write_clip(tmp_path / "a/wall.mp4", 7, size=(120, 160))
    corpus = open_corpus(tmp_path, "target")
    (clip,) = clips(corpus)

    def unavailable(*_):
        raise RealssaError("Could not download the model.")

    with monkeypatch.context() as patch:
        patch.setattr(faces, "web_file", unavailable)
        faces.face_finder.cache_clear()
        with pytest.raises(RealssaError, match="Could not download") as error:
            corpus.store.mouth(clip)
    assert not isinstance(error.value, NoFaceError)
    assert corpus.store.has_mouth(clip) is None
    for _ in range(2):
        with pytest.raises(NoFaceError, match=r"wall\.mp4 shows no face"):
            corpus.store.mouth(clip)
        assert corpus.store.has_mouth(clip) is False


def test_a_long_noise_file_needs_little_memory(tmp_path):
    write_sound(tmp_path / "long.wav", noise(900))
    tracemalloc.start()
    corpus = open_corpus(tmp_path, "noise")
    end = corpus.store.audio(clips(corpus)[0], 899 * RATE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.corrcoef(end, noise(900)[-RATE:])[0, 1] > 0.9999
    assert peak < 25e6  # the samples alone are 58 MB
