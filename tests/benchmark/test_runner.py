import shlex
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import torch
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import realssa
from realssa import RealssaError, models
from realssa.benchmark import lips, runner
from realssa.benchmark.references import ideal_ratio_mask
from realssa.benchmark.results import find_results
from realssa.benchmark.sweep import Sweep
from realssa.cli import app

USERS = "tests.training.users"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def rows(folder):
    return {result.record.run.model: result for result in find_results([folder])}


@pytest.fixture(scope="module")
def board(demo_set, tmp_path_factory):
    out = tmp_path_factory.mktemp("bench")
    command = ["bench", "--model", "Tiny", f"{USERS}:Unchanged", "--model", f"{USERS}:FailsOnOddLengths"]
    command += ["--data", demo_set, "--budget", "0.5 s", "--seed", 3, "--set", "crop_s=0.4", "--set", "loss=SNR"]
    command += ["--metrics", "snri", "--jobs", 1, "--out", out]
    return SimpleNamespace(out=out, command=command, printed=run(*command), rows=rows(out))


def test_every_row_is_on_the_leaderboard(board, demo_set):
    assert set(pd.read_csv(board.out / "leaderboard.csv").model) == set(board.rows) and len(board.rows) == 6
    assert str(board.out / "leaderboard.html") in board.printed
    test_ids = realssa.load(demo_set, "test").table.id.tolist()
    assert all(row.items.id.tolist() == test_ids for row in board.rows.values())
    mixture, mask, target = (board.rows[name].items.si_snri for name in ("mixture", "ideal-ratio-mask", "clean-target"))
    assert (mixture == 0).all() and (mask > 4).all() and (target > mask).all()


def test_lip_ablations_move_only_a_model_that_looks(board):
    blind, seeing = board.rows[f"{USERS}:Unchanged"].items, board.rows["tiny"].items
    for kind in ("frozen", "blank", "other"):
        assert blind[f"si_snri_{kind}_lips"].abs().max() < 1e-4
        assert (seeing[f"si_snri_{kind}_lips"] != seeing.si_snri).all()
    assert seeing.si_snri_swapped_lips.isna().all()  # the near talkers of this set have no video


def test_a_failing_item_is_recorded(board, demo_set):
    odd = (realssa.load(demo_set, "test").table.samples // 640 % 2 == 1).tolist()
    assert (
        any(odd) and board.rows[f"{USERS}:FailsOnOddLengths"].items.failure.str.contains("IndexError").tolist() == odd
    )


def test_a_row_is_reproduced_from_its_record_alone(board, tmp_path):
    row = board.rows["tiny"]
    run(*shlex.split(row.record.run.command)[1:], "--jobs", 1, "--out", tmp_path)
    again = rows(tmp_path)["tiny"].record
    assert (again.run.checkpoint_sha256, again.scores_sha256) == (
        row.record.run.checkpoint_sha256,
        row.record.scores_sha256,
    )
    assert row.record.run.profile["causal"] and (row.record.run.seed, row.record.run.lip_encoder) == (3, "small")


def test_finished_rows_are_kept_and_rows_with_failures_tried_again(board, monkeypatch):
    scored, score = [], runner.write_result
    monkeypatch.setattr(
        runner, "write_result", lambda path, run, *rest: scored.append(run.model) or score(path, run, *rest)
    )
    run(*board.command)
    assert scored == [f"{USERS}:FailsOnOddLengths"]


def test_a_checkpoint_brings_its_provenance_and_is_swept(board, demo_set, tmp_path):
    trained = board.rows["tiny"]
    options = ["--data", demo_set, "--metrics", "snri", "--jobs", 1, "--out", tmp_path]
    run(
        "bench",
        "--model",
        "tiny",
        "--checkpoint",
        trained.path.parent,
        "--sweep",
        "occlusion=0,1",
        "--sweep",
        "SIR=-5,5",
        *options,
    )
    loaded = rows(tmp_path)["tiny"]
    assert loaded.items.equals(trained.items) and loaded.record.run.steps == trained.record.run.steps
    ends = pd.read_csv(tmp_path / "sweep-occlusion.csv").si_snri.tolist()
    assert ends == pytest.approx([trained.items.si_snri.mean(), trained.items.si_snri_blank_lips.mean()], abs=1e-3)
    assert (tmp_path / "sweep-sir_db.png").read_bytes().startswith(b"\x89PNG")

    models.save(models.create("tiny"), tmp_path / "other.safetensors")
    run("bench", "--model", "tiny", "--checkpoint", tmp_path / "other.safetensors", *options)
    steps = [result.record.run.steps for result in find_results([tmp_path]) if result.record.run.model == "tiny"]
    assert len(steps) == 2 and set(steps) == {None, trained.record.run.steps}


def test_ablations_can_be_left_out_and_added_later(board, demo_set, tmp_path):
    whole = board.rows["tiny"]
    command = ["bench", "--model", "tiny", "--checkpoint", whole.path.parent, "--data", demo_set, "--out", tmp_path]
    for typed, columns in (("None", []), ("other, Blank", ["si_snri_blank_lips", "si_snri_other_lips"])):
        run(*command, "--metrics", "snri", "--ablations", typed)
        row = rows(tmp_path)["tiny"]
        assert row.items.filter(like="_lips").equals(whole.items[columns])
        assert shlex.split(row.record.run.command)[-2:] == ["--ablations", typed]


def test_a_long_recording_runs_in_pieces_and_a_causal_model_gives_the_same(monkeypatch, demo_set):
    example, model, cpu = realssa.load(demo_set, "test")[0], models.create("tiny"), torch.device("cpu")
    whole = runner.separator(model, cpu)(example)
    monkeypatch.setattr(runner, "LONGEST_TARGET_S", 0.4)
    monkeypatch.setattr(type(model), "forward", lambda *_: pytest.fail("the whole recording was run at once"))
    assert runner.separator(model, cpu)(example) == pytest.approx(whole, abs=1e-4)


def test_a_model_that_cannot_train_does_not_stop_the_others(demo_set, tmp_path):
    names = f"{USERS}:Misshapen,{USERS}:Unchanged"
    with pytest.raises(RealssaError, match="Misshapen returned"):
        run("bench", "--model", names, "--data", demo_set, "--metrics", "snri", "--jobs", 1, "--out", tmp_path)
    assert f"{USERS}:Unchanged" in set(pd.read_csv(tmp_path / "leaderboard.csv").model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "falcn"], "no model 'falcn'"),
        (["--metrics", "pesk"], "pesk"),
        (["--sweep", "offset=0,50"], "steps of 40"),
        (["--ablations", "none,other"], "list some of frozen"),
        (["--model", "ALL", "--checkpoint", "x"], "exactly one"),
        (["--sweep", "noise"], "Choose from sir"),
        (["--checkpoint", "released"], "no released weights"),
        (["--checkpoint", "x", "--budget", "1m"], "Leave out --budget"),
        (["--checkpoint", "x", "--model", "falcon"], "exactly one"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(demo_set, tmp_path, options, message):
    with pytest.raises(RealssaError, match=message):
        run("bench", "--model", "tiny", "--data", demo_set, "--out", tmp_path / "out", *options)
    assert not (tmp_path / "out").exists()


def test_the_ideal_ratio_mask_matches_scipy(demo_set):
    example = realssa.load(demo_set, "test")[0]
    options = {"nperseg": 512, "noverlap": 384}
    wanted, rest = (
        scipy.signal.stft(each, **options)[2] for each in (example.target, example.mixture - example.target)
    )
    mask = np.sqrt(abs(wanted) ** 2 / (abs(wanted) ** 2 + abs(rest) ** 2 + 1e-30))
    assert ideal_ratio_mask(example) == pytest.approx(
        scipy.signal.istft(mask * (wanted + rest), **options)[1], abs=1e-5
    )


def item(frames, name="a", near=()):
    mouth = np.broadcast_to(np.arange(frames)[:, None, None], (frames, 96, 96)).astype(np.uint8)
    return SimpleNamespace(id=name, mouth=mouth, near_mouths=list(near))


@given(st.integers(1, 100), st.text(max_size=5))
def test_occlusion_is_one_span_that_grows_with_its_share(frames, name):
    example, before = item(frames, name), set()
    for share in Sweep.parse("occlusion").values:
        hidden = np.flatnonzero(lips.occluded(example, share)[:, 0, 0] != example.mouth[:, 0, 0])
        assert len(hidden) == round(share * frames) and (np.diff(hidden) == 1).all() and before <= set(hidden)
        before = set(hidden)


def test_offset_and_swapped_lips():
    assert lips.delayed(item(5), 80)[:, 0, 0].tolist() == [0, 0, 0, 1, 2]
    assert lips.delayed(item(5), -40)[:, 0, 0].tolist() == [1, 2, 3, 4, 4]
    assert lips.swapped(item(4, near=[None, item(3).mouth + 10]))[:, 0, 0].tolist() == [10, 11, 12, 12]
    assert lips.swapped(item(4, near=[None])) is None


def test_another_items_lips_are_another_speakers():
    class Items(list):
        table = pd.DataFrame({"id": list("abcd"), "target_speaker": list("xxyx")})

    data = Items(
        SimpleNamespace(id=name, mouth=item(2).mouth + 10 * n, near_mouths=[]) for n, name in enumerate("abcd")
    )
    assert [lips.of_another_item(data)(example)[0, 0, 0] for example in data] == [20, 20, 30, 20]


def test_demo_needs_no_download_and_no_pesq(tmp_path, monkeypatch):
    monkeypatch.setattr("realssa.cli.demo._MIXTURES", 40)
    monkeypatch.setattr("joblib.cpu_count", lambda *_, **__: 1)
    monkeypatch.setitem(sys.modules, "pesq", None)
    monkeypatch.setenv("REALSSA_WEIGHTS", str(tmp_path))
    for fetch in ("pooch.retrieve", "huggingface_hub.hf_hub_download"):
        monkeypatch.setattr(fetch, lambda *_, **__: pytest.fail("the demo downloaded something"))
    printed = run("demo", "--out", tmp_path, "--budget", "3steps")
    assert "tiny" in printed and printed.strip().endswith(str(tmp_path / "leaderboard.html"))
    assert len(pd.read_csv(tmp_path / "leaderboard.csv")) == 4
