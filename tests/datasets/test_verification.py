import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import realssa
from realssa.acoustics.loudness import Meter
from realssa.datasets import manifest
from realssa.datasets.verification import verify
from realssa.generation import Request, generate
from realssa.generation.preparing import prepare
from realssa.simulation.renderer import Outcome


@pytest.fixture(scope="module")
def sound_set(tmp_path_factory):
    generate(Request(folder := tmp_path_factory.mktemp("sound"), count=5))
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
        (lambda rows: rows[-1]["recipe"].update(noise=rows[0]["recipe"]["noise"]), "leak: the file"),
        (lambda rows: rows[-1]["recipe"].update(far=rows[1]["recipe"]["far"]), "leak: the speaker"),
        (lambda rows: rows[1]["recipe"]["far"].append(rows[1]["recipe"]["far"][0]), "talks twice"),
    ],
)
def test_it_finds_what_is_wrong(copy, change, problem):
    rewrite(copy, change)
    assert any(problem in found for found in verify(copy).problems)


@pytest.mark.parametrize(("card", "cause"), [('{"format_version": 2}', "Upgrade realssa"), ("{", "damaged")])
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
    prepared = prepare(Request(tmp_path, count=20_000, seed=41))
    recipes = [prepared.planner.samplers["train"].recipe(index) for index in (5512, 16804)]
    header = manifest.Header(fingerprint="", origin=prepared.origin, left_out={})
    rows = manifest.rows(recipes, [Outcome(0, 0, 0, [], 0, [], [])] * 2, "", [[], []])
    manifest.write_manifest(tmp_path / "two.parquet", header, [rows])
    generate(Request(tmp_path / "set", manifest=tmp_path / "two.parquet"))
    data = realssa.load(tmp_path / "set")
    for example, stated in zip(data, data.table.near_sir_db, strict=True):
        plain = [Meter(example.target).lufs() - Meter(talker).lufs() for talker in example.near]
        assert np.abs(plain - stated).max() > 0.1
    assert not verify(tmp_path / "set").problems
