import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import realssa
from realssa.acoustics.loudness import Meter
from realssa.corpora import Store
from realssa.datasets.verification import verify
from realssa.generation import GenerationRequest, generate


@pytest.fixture(scope="module")
def sound_set(tmp_path_factory):
    generate(GenerationRequest(folder := tmp_path_factory.mktemp("sound"), count=5))
    return folder


@pytest.fixture
def copy(sound_set, tmp_path):
    return shutil.copytree(sound_set, tmp_path / "set")


def rewrite(folder, change):
    """Change the manifest's rows as an editor who also keeps the card's sizes right would."""
    table = pq.read_table(path := folder / "manifest.parquet")
    change(rows := table.to_pylist())
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path)
    card = json.loads((folder / "card.json").read_text())
    card["files"]["manifest.parquet"] = path.stat().st_size
    (folder / "card.json").write_text(json.dumps(card))


def track(row, name):
    return next(each for each in row["recipe"]["tracks"] if each["name"] == name)


def test_the_command_passes_a_sound_set_and_names_a_flipped_bit(cli, copy):
    assert "all 5 mixtures agree" in cli("verify", copy, "--jobs", 1)
    content = bytearray((shard := copy / "val" / "val-000000.tar").read_bytes())
    content[20_000] ^= 1
    shard.write_bytes(content)
    assert "val-0000000" in cli("verify", copy, "--jobs", 1, fails=True)
    with pytest.raises(realssa.RealssaError, match="damaged"):
        _ = realssa.load(copy, "valid")[0].mixture


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (
            lambda rows: rows[0].update(near_sir_db=[sir + 0.3 for sir in rows[0]["near_sir_db"]]),
            "SIR of a near talker",
        ),
        (lambda rows: rows[0].update(noise_sir_db=rows[0]["noise_sir_db"] + 0.3), "SIR of the noise"),
        (lambda rows: rows[0].update(rt60_s=5.0), "column rt60_s differs"),
        (lambda rows: rows[1]["recipe"].update(seed=1), "do not sum"),
        (lambda rows: rows[1]["recipe"].update(seed=1), "fingerprint"),
        (lambda rows: track(rows[-1], "noise0").update(track(rows[0], "noise0")), "leak: the file"),
        (lambda rows: track(rows[-1], "far0").update(clip=track(rows[1], "far0")["clip"]), "leak: the speaker"),
        (lambda rows: track(rows[1], "far1").update(clip=track(rows[1], "far0")["clip"]), "talks twice"),
        (lambda rows: rows[0].update(target_track=rows[1]["target_track"]), "the mouth is another's"),
        (lambda rows: rows[0].update(occlusion=0.5), "column occlusion differs"),
        (lambda rows: track(rows[0], "target").update(absent=True), "absent, but its stem is not silent"),
        (lambda rows: track(rows[0], "target").update(absent=True), "the face does not rest"),
        (lambda rows: track(rows[0], "near0").update(at=25_600), "near0 is heard outside its span"),
        (lambda rows: track(rows[0], "target").update(end_m=[2, 2, 1.5], speed_m_per_s=1), "or the path"),
    ],
)
def test_it_finds_what_is_wrong(copy, change, problem):
    rewrite(copy, change)
    assert any(problem in found for found in verify(copy).problems)


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (np.zeros_like, "black frames"),
        (lambda frames: frames * (np.arange(len(frames)) != 30)[:, None, None], "is not the corpus's"),
        (lambda frames: np.roll(frames, 10, axis=0), "is not the corpus's"),
    ],
)
def test_it_finds_black_or_wrong_mouths_that_were_stored_with_sound_checksums(tmp_path, monkeypatch, spoil, problem):
    with monkeypatch.context() as patch:
        patch.setattr(Store, "mouth", lambda store, clip, mouth=Store.mouth: spoil(mouth(store, clip)))
        generate(GenerationRequest(tmp_path, count=1, scenes=["2mix"]))
    assert [problem in found for found in verify(tmp_path).problems] == [True, True]


def test_it_finds_an_index_that_points_to_another_clips_mouth(copy):
    index = pq.read_table(path := copy / "mouths" / "index.parquet")
    pq.write_table(index.set_column(0, "block", index["block"][::-1]), path)
    card = json.loads((copy / "card.json").read_text())
    card["files"]["mouths/index.parquet"] = path.stat().st_size
    (copy / "card.json").write_text(json.dumps(card))
    assert any("another clip's" in found for found in verify(copy).problems)


@pytest.mark.parametrize(("card", "cause"), [('{"format_version": 3}', "Upgrade realssa"), ("{", "damaged")])
def test_a_later_or_damaged_card_is_refused(copy, card, cause):
    (copy / "card.json").write_text(card)
    with pytest.raises(realssa.RealssaError, match=cause):
        realssa.load(copy)


def test_a_missing_split_lists_those_there_are(sound_set):
    with pytest.raises(realssa.RealssaError, match="train, val, test"):
        realssa.load(sound_set, "holdout")


def test_rows_are_read_at_random_with_only_a_few_shards_in_memory(demo_set, tmp_path, monkeypatch):
    monkeypatch.setattr("realssa.datasets.rows._BRIEF_GROUPS", 1)
    monkeypatch.setattr("realssa.datasets.rows._RECIPE_GROUPS", 1)
    (tmp_path / "set").symlink_to(demo_set)  # a path that this process has not opened yet
    whole = pq.read_table(demo_set / "manifest.parquet").to_pandas()
    for split in (None, "train", "val", "test"):
        data, rows = realssa.load(tmp_path / "set", split), whole[(whole.split == split) | (split is None)]
        assert data.table.id.tolist() == rows.id.tolist()
        for index in np.random.default_rng(0).permutation(len(rows)):
            example, row = data[index], rows.iloc[index]
            assert (example.id, example.recipe.seed, len(example.near)) == (row.id, row.recipe["seed"], row.n_near)


def test_a_block_that_rounding_moves_across_a_loudness_gate_is_no_problem(tmp_path):
    generate(GenerationRequest(tmp_path, manifest=Path(__file__).with_name("on_a_gate.parquet")))  # 2 of 20,000
    data = realssa.load(tmp_path)
    for example, stated in zip(data, data.table.near_sir_db, strict=True):
        plain = [Meter(example.target).lufs() - Meter(talker).lufs() for talker in example.near]
        assert np.abs(plain - stated).max() > 0.1
    assert not verify(tmp_path).problems
