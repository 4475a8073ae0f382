"""Protocols that list each split's clips, and the split `unseen`."""

import json
import shutil
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import realssa
from realssa import RealssaError
from realssa.datasets.exports.job import FORMATS, export
from realssa.datasets.manifest import fingerprint, recipe_hash
from realssa.datasets.rows import Rows
from realssa.datasets.verification import verify
from realssa.generation import GenerationRequest, generate
from realssa.media.audio import write_audio
from realssa.simulation.protocols import read_protocol
from tests.conftest import ROOT
from tests.generation.conftest import save, voice
from tests.generation.small_grid import CLIPS, CODES, MIXTURES, PROTOCOL, write_grid, write_small_grid

PUBLISHED = ROOT / "manifests" / "grid.parquet"


def made(out, protocol, target, corpora=(), **options):
    return generate(
        GenerationRequest(out, protocol=str(protocol), corpora={"target": str(target), **dict(corpora)}, **options)
    )


def talkers(recipe):
    return [track.clip.key.partition(".")[0] for track in recipe.of_kind("target", "near")]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listed")
    protocol, corpus = write_small_grid(folder)
    card = made(folder / "set", protocol, corpus, {"noise": str(folder / "no-such-noise")})
    return SimpleNamespace(protocol=protocol, corpus=corpus, folder=folder / "set", card=card)


def test_each_split_has_its_size_and_two_speakers_from_its_own_clips(small):
    assert [(split, size.count) for split, size in small.card.splits.items()] == list(MIXTURES.items())
    for split, clips in CLIPS.items():
        data = realssa.load(small.folder, split)
        for example in [*data, *(data.fresh(1, 40) if split == "train" else ())]:
            target, near = talkers(example.recipe)
            assert {target, near} <= clips and target.split("/")[0] != near.split("/")[0]
    assert verify(small.folder) == (26, [], None)


def test_the_bundled_sounds_are_named_and_unseen_has_those_of_test(small):
    data = realssa.load(small.folder)
    assert (data.demo, data.drawn_mouths, data.bundled, data.protocol) == (False, False, ("noise", "events"), "small")
    assert "serve as noise and events" in small.card.remarks[0]
    noises = {split: {e.recipe.noise[0].clip.key for e in realssa.load(small.folder, split)} for split in CLIPS}
    assert noises["unseen"] & noises["test"] and not noises["unseen"] & (noises["train"] | noises["val"])


def test_further_clips_and_speakers_change_nothing(small, tmp_path):
    whole = shutil.copytree(small.corpus, tmp_path / "whole")
    write_grid(whole, [f"{speaker}/{code}" for speaker in ("s5", "s7", "s30", "s33") for code in CODES[2:]])
    (whole / "s7" / "bbaf1n.mp4").write_text("damaged")
    assert made(tmp_path / "set", small.protocol, whole) == small.card


def test_a_manifest_gives_the_same_set(small, tmp_path):
    assert generate(GenerationRequest(tmp_path, manifest=small.folder)) == small.card


@pytest.mark.parametrize(
    ("gone", "message"), [("s33/bbaf2s", "lacks s33/bbaf2s"), ("s1/lgaz3p", "has 5 clips for the train split")]
)
def test_a_missing_clip_is_refused_with_the_download_command(small, tmp_path, gone, message):
    corpus = shutil.copytree(small.corpus, tmp_path / "grid")
    (corpus / f"{gone}.mp4").unlink()
    with pytest.raises(RealssaError, match=f"{message}.*`realssa download grid --speakers 1,2,5,30,33`"):
        made(tmp_path / "set", small.protocol, corpus)
    assert not (tmp_path / "set").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"s[12]/sg*"', '"s[12]/s[gr]*"', "splits.val and splits.test both list s1/srab5n"),
        ('"s30/bbaf1n", "s30/bbaf2s"', '"s30/*", "s5/*"', "splits.val and splits.unseen both list s5/bbaf1n"),
        (
            '"s[12]/s[rw]*"] }',
            '"s[12]/s[rw]*", "s33/sg*"] }',
            "splits.test and splits.unseen both have the speaker s33",
        ),
        ('"s5/bbaf1n"', '"s5/bbaf1n.mp4"', "lacks s5/bbaf1n.mp4"),
        (', "s33/bbaf1n", "s33/bbaf2s"', "", "splits.unseen has usable clips of 1 speaker, and the scenes need 2"),
        ("seed = 1", "seed = 1\ncount = 5", "leave out count"),
        ("val = ", "dev = ", "splits.dev.*'train', 'val', 'test' or 'unseen'"),
        ("mixtures = 3", "mixtures = 0", "splits.val.mixtures"),
    ],
)
def test_bad_lists_are_refused(small, tmp_path, old, new, message):
    (tmp_path / "bad.toml").write_text(PROTOCOL.replace(old, new))
    with pytest.raises(RealssaError, match=message):
        made(tmp_path / "set", tmp_path / "bad.toml", small.corpus)


def test_other_talkers_stay_in_one_split_and_are_no_target_of_another(small, tmp_path):
    for number, name in enumerate(["s30", "s1", *(f"person{n}" for n in range(7))]):
        save(tmp_path / "speech" / name / "a.wav", voice(number, 1))
    (tmp_path / "own.toml").write_text(PROTOCOL.replace('"near.source" = "target", ', ""))
    made(tmp_path / "set", tmp_path / "own.toml", small.corpus, {"speech": str(tmp_path / "speech")})
    heard = realssa.load(tmp_path / "set").table.explode("near_speakers").groupby("split").near_speakers.agg(set)
    assert not heard["train"] & (heard["val"] | heard["test"] | heard["unseen"] | {"s30"})
    assert "s1" not in set().union(*heard) and verify(tmp_path / "set").problems == []


def test_verify_finds_an_unseen_speaker_in_another_split(small, tmp_path):
    table = pq.read_table(small.folder / "manifest.parquet")
    rows = [row for row in table.to_pylist() if row["split"] == "test"]
    rows[-1]["split"] = rows[-1]["recipe"]["split"] = "unseen"
    pq.write_table(pa.Table.from_pylist(rows, table.schema), tmp_path / "leaky.parquet")
    corpora = {"target": str(small.corpus)}
    generate(GenerationRequest(tmp_path / "set", manifest=tmp_path / "leaky.parquet", corpora=corpora))
    assert verify(tmp_path / "set").problems == [
        f"leak: the target speaker {speaker} is in another split and unseen" for speaker in ("s1", "s2")
    ]


def test_a_trial_keeps_the_lists_where_the_corpus_has_their_clips(small, tmp_path):
    card = made(tmp_path / "own", small.protocol, small.corpus, count=13)
    assert (card.protocol, list(card.splits)) == (None, list(MIXTURES))
    assert realssa.load(tmp_path / "own", "unseen")[0].recipe == realssa.load(small.folder, "unseen")[0].recipe
    card = generate(GenerationRequest(tmp_path / "demo", protocol="grid", count=3))
    assert (card.demo, card.split_by, list(card.splits)) == (True, "speaker", ["train", "val", "test"])


def test_other_sets_have_no_field_that_an_earlier_version_would_refuse(tmp_path):
    generate(GenerationRequest(tmp_path, count=1, split_by="none", stems="none"))
    assert not {"listed", "bundled"} & json.loads((tmp_path / "card.json").read_text()).keys()


@pytest.mark.parametrize("name", FORMATS)
def test_the_unseen_split_is_exported(small, tmp_path, name):
    assert export(small.folder, name, tmp_path / "out").counts == MIXTURES
    assert any("unseen" in path.name for path in (tmp_path / "out").rglob("*"))


def test_the_unseen_split_is_scored_and_inspected(small, cli, tmp_path):
    for example in realssa.load(small.folder, "unseen"):
        write_audio(tmp_path / f"{example.id}.wav", example.mixture)
    out = tmp_path / "out" / "scores.csv"
    cli("score", "--estimates", tmp_path, "--data", small.folder, "--split", "unseen", "--jobs", 1, "--out", out)
    scores = realssa.read_results(out)
    assert list(scores.test_set) == ["set, unseen speakers"] * 5 and scores.si_snri.abs().max() < 0.01
    printed = cli("inspect", small.folder)
    assert "unseen" in printed and "Synthetic sounds" in printed and "Demo data" not in printed


@pytest.mark.parametrize("target", ["demo", "small"])
def test_grid_says_how_to_get_its_clips(small, tmp_path, target):
    with pytest.raises(RealssaError, match="`realssa download grid --speakers 1-5,30-34`"):
        made(tmp_path, "grid", small.corpus if target == "small" else target)


def test_the_published_manifest_keeps_its_fingerprint_and_follows_the_protocol():
    rows = Rows(PUBLISHED)
    recipes = list(rows.recipes())
    assert fingerprint(map(recipe_hash, recipes)) == rows.header.fingerprint
    assert rows.header.fingerprint in (ROOT / "manifests" / "README.md").read_text("utf-8")
    assert rows.header.origin.listed == read_protocol("grid")[1].splits
    trained = {"s1", "s2", "s3", "s4", "s31"}
    wanted = {"train": (4000, trained), "val": (120, {"s1", "s4", "s5"}), "test": (100, trained)}
    wanted["unseen"] = 100, {"s30", "s32", "s33", "s34"}
    homes = {}
    for split, (count, speakers) in wanted.items():
        own = [recipe for recipe in recipes if recipe.split == split]
        assert len(own) == count and {recipe.target.speaker for recipe in own} == speakers
        for recipe in own:
            (near,) = recipe.near
            assert near.speaker in speakers - {recipe.target.speaker} and -5 <= near.sir_db <= 5
            assert all(homes.setdefault(clip, split) == split for clip in talkers(recipe))
