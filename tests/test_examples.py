"""The outside project in `examples/`, used through the commands from another folder."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from typer.testing import CliRunner

import realssa
from realssa.cli import app
from tests.conftest import ROOT

PROJECT = ROOT / "examples" / "masker"
MODEL = ("--model", "project/masker.toml")


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture
def outside(tmp_path, monkeypatch):
    shutil.copytree(PROJECT, tmp_path / "project")
    monkeypatch.chdir(tmp_path)
    yield
    for module in ("network", "measures"):
        sys.modules.pop(module, None)


def test_the_project_is_under_100_lines():
    assert sum(len(file.read_text("utf-8").splitlines()) for file in PROJECT.glob("*.*")) < 100


def test_the_project_trains_scores_profiles_and_streams(outside, demo_set):
    data, trained = ("--data", demo_set), (*MODEL, "--checkpoint", "run")

    command("train", *MODEL, *data, "--budget", "20steps", "--set", "crop_s=0.4", "--set", "loaders=0", "--out", "run")
    losses = pd.read_csv("run/log.csv")["loss"].dropna()
    assert (losses < -20).all()  # the dB of a mean absolute error: no built-in loss gets there in 20 steps
    model = realssa.models.load(MODEL[1], "run").requires_grad_(False)

    def estimate(example):
        return model(torch.tensor(example.mixture)[None], torch.tensor(example.mouth)[None])[0].numpy()

    metrics = ("--metrics", "si_snri,measures:correlation", "--ablations", "none")
    command("bench", *trained, *data, *metrics, "--jobs", 1, "--out", "board")
    row = pd.read_csv("board/leaderboard.csv").set_index("model").loc["masker"]
    test = realssa.load(demo_set, "test")
    by_hand = np.mean([abs(np.corrcoef(estimate(example), example.target)[0, 1]) for example in test])
    assert row["correlation"] == pytest.approx(by_hand, abs=1e-3)

    command("profile", *trained, "--quick", "--device", "cpu", "--out", "cost.csv")
    cost = pd.read_csv("cost.csv").iloc[0]
    parameters = (161 + 1) * 48 + (512 + 1) * 48 + 4 * 48 * (2 * 48 + 2) + (48 + 1) * 161
    assert (cost["parameters"], cost["causal"], cost["stream_delay_ms"]) == (parameters, True, 120)

    soundfile.write("mixture.wav", test[0].mixture, 16_000, "FLOAT")
    np.savez("mouth.npz", data=test[0].mouth)
    command("extract", "mixture.wav", "--mouth", "mouth.npz", *trained, "--out", "voice.wav")
    assert abs(np.corrcoef(soundfile.read("voice.wav")[0], estimate(test[0]))[0, 1]) > 0.999
