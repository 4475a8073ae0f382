"""`--data` takes others' sets."""

import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from typer.testing import CliRunner

import realssa
from realssa import RealssaError
from realssa.benchmark.results import find_results
from realssa.cli import app
from tests.formats import builders as b

QUICK_TRAINING = ["--budget", "0.3 s", "--set", "crop_s=0.4", "--set", "loaders=0"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    b.sim(root / "sim")
    options = ["--lip-encoder", "small", "--metrics", "si_snri", "--jobs", 1, *QUICK_TRAINING]
    model = b.put(root / "mine.toml", 'base = "tiny"\n[training]\ncontrastive = 1\n')
    return root, run("bench", "--model", model, "--data", root / "sim", "--out", root / "board", *options)


def test_each_speaker_of_a_2mix_set_is_scored_against_its_own_source(tmp_path):
    truth, expected = b.two_mix(tmp_path / "set", splits=["tt"]), {}
    for key, item in truth.items():
        residue = item["near"][0] / (2 if key.startswith("s1") else 10)
        b.put(tmp_path / "estimates" / key[:2] / f"{key[3:]}.wav", b.wav(item["target"] + residue, subtype="FLOAT"))
        expected[key] = 10 * np.log10(np.sum(item["target"] ** 2) / np.sum(residue**2))
    options = ["--metrics", "snr", "--jobs", 1, "--out", tmp_path / "scores.csv"]
    run("score", "--estimates", tmp_path / "estimates", "--data", tmp_path / "set", *options)
    assert pd.read_csv(tmp_path / "scores.csv", index_col="id")["snr"].to_dict() == pytest.approx(expected, abs=0.01)


def test_bench_trains_on_sim_without_the_contrastive_loss(trained):
    root, printed = trained
    rows = {result.record.run.model: result for result in find_results([root / "board"])}
    assert "contrastive loss, so that is off" in printed and rows["mine"].record.run.steps > 0
    assert rows["mine"].record.data.fingerprint == realssa.load(root / "sim", "test").fingerprint
    assert np.isfinite(rows["mine"].items["si_snri"]).sum() == 4


def test_real_videos_are_scored_without_a_reference_and_never_trained_on(trained, tmp_path, shared):
    data, grid = tmp_path / "videos", shared / "data/grid/s1"
    data.mkdir()
    shutil.copy(grid / "bbaf2n.mpg", data)
    shutil.copy(grid / "bbal7s.mp4", data / "enrolment.mp4")
    with pytest.raises(RealssaError, match="only for testing"):
        run("train", "--model", "tiny", "--data", data, "--out", tmp_path / "run")
    checkpoint = next(trained[0].glob("board/*/model.safetensors"))
    options = ["--metrics", "dnsmos_ovrl,similarity", "--jobs", 1, "--out", tmp_path / "board"]
    run("bench", "--model", trained[0] / "mine.toml", "--checkpoint", checkpoint, "--data", data, *options)
    rows = {result.record.run.model: result.items.iloc[0] for result in find_results([tmp_path / "board"])}
    assert set(rows) == {"mixture", "mine"} and 1 <= rows["mine"]["dnsmos_ovrl"] <= 5
    assert rows["mixture"]["similarity"] > 0.7  # the same speaker


def test_inspect_writes_an_item_of_a_clearervoice_list(tmp_path):
    path, _ = b.clearervoice(tmp_path / "set")
    example = realssa.load(path)[1]
    run("inspect", path, example.id, "--out", tmp_path / "item")
    np.testing.assert_allclose(soundfile.read(next(tmp_path.glob("item/**/target.wav")))[0], example.target, atol=1e-4)
