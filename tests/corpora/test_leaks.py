"""Folders as people arrange them must not put a test speaker, or one sound, on both sides of a split."""

import shutil

import pytest

import realssa
from realssa.corpora import open_corpus
from realssa.corpora.layouts.labels import label_fault
from realssa.generation import GenerationRequest, generate
from realssa.simulation.splits import share_out
from tests.corpora.test_layouts import build, listing

OWN = [("bob", "test"), ("cat", "test"), ("ann", "train")]


@pytest.mark.parametrize("stray", ["sample.wav", "extras/old/1.wav"])
def test_a_stray_file_beside_the_splits_is_left_out(tmp_path, stray):
    build(tmp_path, "train/ann/1.wav", "test/bob/1.wav", "test/cat/1.wav", stray)
    corpus = open_corpus(tmp_path, "speech")
    assert listing(corpus, "speaker", "split") == OWN
    assert corpus.rejected == [(stray, "lies outside the folders of the splits")]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["zip/Test set/bob/1", "zip/Test set/cat/1", "zip/training_data/ann/1"], OWN),
        (["test/bob/1", "test/cat/1", "zoe/1"], [*OWN[:2], ("zoe", "")]),
        (["train/ann/1", "train/bob/1"], [("ann", "train"), ("bob", "train")]),
        (["ann/test/1", "ann/train/1", "bob/1"], [("ann", "test"), ("ann", "train"), ("bob", "")]),
        (["Dev/1", "Val/1", "ann/test/1"], [("Dev", ""), ("Val", ""), ("ann", "")]),
        (["test/s2/bbaf2n", "train/s1/bbaf2n"], [("s1", "train"), ("s2", "test")]),  # a known layout with no splits
    ],
)
def test_the_users_splits_are_found_however_they_are_arranged(tmp_path, names, expected):
    build(tmp_path, *(f"{name}.wav" for name in names))
    assert listing(open_corpus(tmp_path, "speech"), "speaker", "split") == expected


def test_a_speaker_is_one_person_in_any_letter_case(tmp_path):
    build(tmp_path, "test/Zoë/1.wav", "train/ZOE\u0308 /1.wav", *(f"train/{name}/1.wav" for name in "abc"))
    corpus = open_corpus(tmp_path, "speech")
    assert set(corpus.clips["speaker"].to_pylist()) == {"Zoë", "a", "b", "c"}
    assert share_out({"target": corpus.clips}, "speaker")["test"]["target"]["speaker"].to_pylist() == ["Zoë", "Zoë"]


def test_a_sound_keeps_its_split_as_noise_and_as_an_event_under_another_name(tmp_path):
    build(tmp_path / "noise", *(f"{number}.wav" for number in range(9)))
    (tmp_path / "events").mkdir()
    for number in range(4):
        shutil.copy(tmp_path / f"noise/{number}.wav", tmp_path / f"events/copy of {number}.wav")
    shares = share_out({role: open_corpus(tmp_path / role, role).clips for role in ("noise", "events")}, "speaker")
    for share in shares.values():
        copied = {key for key in share["noise"]["key"].to_pylist() if key < "4"}
        assert copied == {key.removeprefix("copy of ") for key in share["events"]["key"].to_pylist()}


def test_sets_of_different_scenes_can_serve_as_each_others_test(tmp_path):
    build(tmp_path / "speech", *(f"{speaker}/1.wav" for speaker in range(64)))
    corpora = dict.fromkeys(("target", "noise", "events"), "demo") | {"speech": str(tmp_path / "speech")}
    talkers = {"train": set(), "val": set(), "test": set()}
    for seed, (scene, count) in enumerate([("cafe", 6), ("meeting", 20)]):
        out = tmp_path / scene
        generate(GenerationRequest(out=out, count=count, scenes=[scene], corpora=corpora, seed=seed, stems="none"))
        for row in realssa.load(out).table.itertuples():
            talkers[row.split].update(row.near_speakers, row.far_speakers)
    assert sum(map(len, talkers.values())) == len(set.union(*talkers.values())) > 40


@pytest.mark.parametrize("content", [b"", bytes(5000)])
def test_an_empty_or_zeroed_index_is_made_again(tmp_path, monkeypatch, content):
    monkeypatch.setenv("REALSSA_CACHE", str(tmp_path / "cache"))
    build(tmp_path / "corpus", "a/1.wav")
    before = open_corpus(tmp_path / "corpus", "speech").clips
    (index,) = tmp_path.glob("cache/*/index/*")
    index.write_bytes(content)
    assert open_corpus(tmp_path / "corpus", "speech").clips == before


LABELS = {
    "": [
        "Bird vocalization, bird call, bird song",
        "Bird_vocalization_and_bird_call_and_bird_song,Bird,Wild_animals,Animal",
        "Heart sounds, heartbeat",
        "Giggle,Laughter,Human_voice",
        "Church bell",
        "Mains hum",
    ],
    "is music": ["Melody", "Chord", "Musical note", "Bassline", "Song", "Male_singing,Singing,Human_voice", "Hi-hat"],
    "is speech": ["Human_voice", "Human voice", "Laughter,Speech,Human_voice", "Speech synthesizer", "Whispering"],
}


@pytest.mark.parametrize(("label", "fault"), [(label, fault) for fault, labels in LABELS.items() for label in labels])
def test_what_may_be_an_event_noise_or_music(label, fault):
    assert label_fault(label, "events") == fault
    assert label_fault(label, "noise") == (fault if fault == "is speech" else "")
    assert (label_fault(label, "music") == "") == (fault == "is music")
