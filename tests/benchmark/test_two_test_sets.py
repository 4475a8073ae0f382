"""A set with an unseen split: one training run, two rankings."""

import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import realssa
from realssa import RealssaError
from realssa.benchmark.verification import verify_result
from realssa.report import publish
from tests.benchmark.benching import QUICK, bench, results, run
from tests.generation.small_grid import write_small_grid

LABELS = {"test": "set, seen speakers", "unseen": "set, unseen speakers"}
TRAINING = f"--model tiny --lip-encoder small {QUICK}"


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """`tiny` is trained by `bench`, and `apart` by `train`."""
    folder = tmp_path_factory.mktemp("two-tests")
    protocol, corpus = write_small_grid(folder)
    data, out = folder / "set", folder / "runs"
    run("generate --jobs 1 --protocol", protocol, "--target", corpus, "--out", data)
    run("train", TRAINING.replace("1steps", "2steps"), "--seed 1 --data", data, "--out", folder / "own-run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("realssa.report.publish", lambda *_: ["none"])
        patch.setattr("realssa.benchmark.contenders.Contender.cost", None)
        bench(TRAINING, "--data", data, "--out", out)
        scoring = ["--checkpoint", folder / "own-run", "--name apart --data", data, "--out", out]
        bench(*scoring)
        again = bench(*scoring)
    publish([out], out, latex=True)
    return SimpleNamespace(data=data, out=out, again=again, table=pd.read_csv(out / "leaderboard.csv"))


def test_one_run_is_ranked_on_seen_and_then_on_unseen_speakers(board):
    table = board.table
    assert len(list(board.out.rglob("model.safetensors"))) == 1
    assert table.groupby("group").data.agg(list).tolist() == [[label] * 5 for label in LABELS.values()]
    assert not table.demo_data.any()
    trained = table[table.kind == "model"]
    assert trained[["split", "items", "seen_clips", "seen_speakers"]].values.tolist() == [
        *[["test", 6, 0, 1]] * 2,
        *[["unseen", 5, 0, 0]] * 2,
    ]
    assert trained["rank"].tolist() == [1, 2, 1, 2]
    for result in results(board.out):
        assert list(result.items.id) == list(realssa.load(board.data, result.record.data.split).table.id)


@pytest.mark.parametrize("suffix", ["md", "tex", "html"])
def test_every_page_says_which_ranking_is_which(board, suffix):
    page = (board.out / f"leaderboard.{suffix}").read_text("utf-8")
    assert page.index(LABELS["test"]) < page.index(LABELS["unseen"]) and "demo data" not in page.lower()
    assert suffix == "tex" or "serve as noise and events" in page


def test_a_second_command_finds_both_done(board):
    assert "Scoring" not in board.again and not list(board.out.rglob("earlier-*"))


def test_a_checkpoints_row_keeps_its_training_and_the_commands_that_repeat_it(board, tmp_path, monkeypatch):
    rows = board.table[board.table.model == "apart"]
    assert rows[["budget", "steps", "seed", "trained_on_name"]].values.tolist() == [["2steps", 2, 1, "set"]] * 2
    assert rows.trained_s.notna().all()  # two steps may round to 0.0 s
    monkeypatch.chdir(tmp_path)
    Path("set").symlink_to(board.data)
    row = rows.iloc[0]
    run(row.data_commands.split(" && ")[-1].removeprefix("realssa"))
    words = shlex.split(row.command)
    repeated = realssa.models.load("tiny", words[words.index("--checkpoint") + 1])
    assert realssa.models.checksum(repeated) == row.checkpoint_sha256


def test_both_results_are_verified_each_against_its_own_split(board):
    (checkpoint,) = board.out.glob("tiny-*/model.safetensors")
    agreement = verify_result(checkpoint.parent)
    assert agreement.agrees and sum("agrees with the scores" in line for line in agreement.lines) == 2
    assert verify_result(next(board.out.glob("mixture-*/scores-unseen.csv"))).agrees


def test_two_rows_are_compared_item_by_item_on_each_test_set(board):
    gaps = realssa.compare("apart", "tiny", board.out).set_index(["test_set", "metric"])
    scores = realssa.read_results(board.out).set_index(["test_set", "row", "target_speaker", "id"]).si_snri.sort_index()
    for label in LABELS.values():
        differences = scores[label, "apart"] - scores[label, "tiny"]
        gap = gaps.loc[label, "si_snri"]
        assert (gap.difference, gap["items"]) == (pytest.approx(differences.mean()), len(differences))
        # With two speakers, the jackknife's error is half the distance between their means, or a little more.
        error = np.ptp(differences.groupby("target_speaker").mean()) / 2
        assert (gap.high - gap.low) / 2 >= 0.999 * scipy.stats.t.ppf(0.975, 1) * error
        ranked = board.table[(board.table.data == label) & (board.table["rank"] == 2)].iloc[0]
        assert gap.high - gap.low == pytest.approx(ranked.gap_to_best_high - ranked.gap_to_best_low, abs=1e-3)
    with pytest.raises(RealssaError, match=r"No ranking has both 'tiny' and 'falcon'.*'apart'"):
        realssa.compare("tiny", "falcon", board.out)
