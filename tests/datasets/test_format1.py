"""Sets and manifests of format 1. The folder `format1` was written by realssa 0.1, with the options in `REQUEST`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import realssa
from realssa.datasets.card import Job, read_card
from realssa.datasets.manifest import fingerprint, recipe_hash
from realssa.datasets.rows import Rows
from realssa.datasets.verification import verify
from realssa.generation import GenerationRequest, generate
from tests.conftest import ROOT

OLD = Path(__file__).parent / "format1"
FINGERPRINT = "174b31bc17fbc94c86cf5559eea80b0f"
SETTINGS = {"target.length_s": 0.6, "target.cut": "start", "near.count": 1, "events.probability": 1}
REQUEST = {"count": 2, "split_by": "none", "scenes": ["cafe", "street"], "stems": "all", "overrides": SETTINGS}
DEMO = ROOT / "manifests" / "demo.parquet"


def assert_same_as_old(dataset):
    """Another processor or decoder may move a sample by one step."""
    for old, new in zip(realssa.load(OLD), dataset, strict=True):
        assert np.array_equal(old.mouth, new.mouth) and old.recipe == new.recipe
        for stem in ("mixture", "target", "near", "far", "noise", "events"):
            errors = np.abs(getattr(old, stem) - getattr(new, stem)) * 32768
            assert getattr(old, stem).any() and errors.max() <= 1 and errors.mean() < 0.05


def test_an_old_set_opens_whole_with_every_further_condition_off():
    data, stored = realssa.load(OLD), pq.read_table(OLD / "manifest.parquet").to_pylist()
    assert data.fingerprint == FINGERPRINT and verify(OLD) == (2, [], None)
    assert data.table[["overlap", "target_absent", "n_mics", "resolution_px"]].values.tolist() == [[1, 0, 1, 96]] * 2
    for example, row, target in zip(data, stored, data.target_clips(), strict=True):
        assert example.recipe.target.clip.key == row["recipe"]["target"]["clip"]["key"]
        assert target.content == row["recipe"]["target"]["clip"]["digest"]
        assert [track.sir_db for track in example.recipe.far] == [track["sir_db"] for track in row["recipe"]["far"]]
    assert "--from manifest.parquet" in data.command


def test_its_recipes_render_as_they_did(tmp_path):
    card = generate(GenerationRequest(tmp_path, manifest=OLD / "manifest.parquet", stems="none"))
    assert (card.fingerprint, card.edited, card.recipe_format) == (FINGERPRINT, None, 1)
    assert_same_as_old(realssa.load(tmp_path))
    assert verify(tmp_path) == (2, [], None)


def test_it_can_be_varied_and_mixed_from():
    data = realssa.load(OLD)
    assert_same_as_old(data.varied("target_absent", 0))
    assert len(data.varied("overlap", 0)[0].mixture) == 2 * len(data[0].mixture)
    assert data.fresh(0, 1)[0].cropped("mixture", 0, 5).any()


@pytest.mark.parametrize("lost", [None, "test/test-000000.tar", "mouths/mouths-000000.tar"])
def test_its_own_command_keeps_or_repairs_it(tmp_path, lost):
    out = shutil.copytree(OLD, tmp_path / "set")
    if lost:
        (out / lost).unlink()
    assert generate(GenerationRequest(out, **REQUEST)).fingerprint == FINGERPRINT
    assert_same_as_old(realssa.load(out))
    assert not verify(out).problems


def test_an_unfinished_one_is_refused_and_left_alone(tmp_path):
    card = json.loads((OLD / "card.json").read_text())
    (tmp_path / ".unfinished").mkdir()
    (tmp_path / ".unfinished" / "job.json").write_text(json.dumps({k: card[k] for k in card if k in Job.model_fields}))
    with pytest.raises(realssa.RealssaError, match="earlier version"):
        generate(GenerationRequest(tmp_path, **REQUEST))
    assert [path.name for path in tmp_path.rglob("*")] == [".unfinished", "job.json"]


def test_the_published_manifest_keeps_its_fingerprint_and_its_measurements(tmp_path):
    assert fingerprint(map(recipe_hash, Rows(DEMO).recipes())) in (ROOT / "manifests" / "README.md").read_text()
    some = pq.read_table(DEMO).take([0, 1, 999])
    pq.write_table(some, tmp_path / "some.parquet")
    card = generate(GenerationRequest(tmp_path / "set", manifest=tmp_path / "some.parquet"))
    table = realssa.load(tmp_path / "set").table
    for column in ("drr_db", "gain_db", "noise_sir_db"):
        assert list(table[column]) == pytest.approx(some[column].to_pylist(), abs=1e-3)
    assert card.edited == card.fingerprint


def test_decay_times_that_could_not_be_measured_are_not_read():
    assert pq.read_table(DEMO)["rt60_measured_s"].to_pandas().max() > 200
    table = Rows(DEMO).flat(range(1000)).to_pandas()
    assert table.rt60_measured_s.isna().equals(table.scene == "outdoor") and table.rt60_measured_s.max() < 2.5
    assert "rt60_measured_s" not in read_card(OLD).realised["outdoor"]
