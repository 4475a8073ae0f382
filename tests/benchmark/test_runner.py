"""`realssa bench`: what a row holds, and what a second command does to it."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile

import realssa
from realssa import RealssaError, models
from realssa.benchmark.results import read_result
from realssa.benchmark.seen import training_set
from realssa.storage.disk import file_sha256
from tests.benchmark import own_models
from tests.benchmark.benching import QUICK, SHORT, USERS, bench, current, here, results, run, sets, write_module
from tests.formats import builders

__all__ = ["here", "sets"]


def si_snr(estimate, reference):
    estimate, reference = (each - each.mean(dtype=float) for each in (estimate, reference))
    part = reference * (estimate @ reference) / (reference @ reference)
    return 10 * np.log10((part @ part) / ((estimate - part) @ (estimate - part)))


def gains(folder, estimate):
    """Each test item's SI-SNRi, worked out here."""
    return [
        si_snr(estimate(each), each.target) - si_snr(each.mixture, each.target) for each in realssa.load(folder, "test")
    ]


@pytest.fixture(scope="module")
def board(sets, tmp_path_factory):
    out = tmp_path_factory.mktemp("bench")
    printed = run(
        f"bench --model Tiny {USERS}:Unchanged --model {USERS}:FailsOnOddLengths --budget '0.5 s' --seed 3",
        "--set crop_s=0.4 --set loss=SNR --metrics snri --jobs 1 --data",
        sets / "small",
        "--out",
        out,
    )
    rows = {each.record.run.model: each for each in [*results(out), *results(out, "reference")]}
    return SimpleNamespace(out=out, printed=printed, rows=rows, tiny=rows["tiny"])


@pytest.fixture
def watched(monkeypatch):
    monkeypatch.setattr(own_models, "SEEN", [])
    monkeypatch.setattr(own_models, "TROUBLE", {})
    return own_models


def test_every_row_is_on_the_leaderboard(board, sets):
    assert len(pd.read_csv(board.out / "leaderboard.csv")) == len(board.rows) == 6
    assert str(board.out / "leaderboard.html") in board.printed
    test_ids = realssa.load(sets / "small", "test").table.id.tolist()
    assert all(row.items.id.tolist() == test_ids for row in board.rows.values())
    mixture, mask, target = (board.rows[name].items.si_snri for name in ("mixture", "ideal-ratio-mask", "clean-target"))
    assert (mixture == 0).all() and (mask > 3).all() and (target > mask).all()


def test_lip_ablations_move_only_a_model_that_looks(board):
    blind, seeing = board.rows[f"{USERS}:Unchanged"].items, board.tiny.items
    for kind in ("frozen", "blank", "other"):
        assert blind[f"si_snri_{kind}_lips"].abs().max() < 1e-4
        assert (seeing[f"si_snri_{kind}_lips"] != seeing.si_snri).all()
    assert seeing.si_snri_swapped_lips.isna().all()  # the near talkers of this set have no video


def test_a_failing_item_is_recorded(board, sets):
    odd = (realssa.load(sets / "small", "test").table.samples // 640 % 2 == 1).tolist()
    failures = board.rows[f"{USERS}:FailsOnOddLengths"].items.failure
    assert (
        any(odd) and not all(odd) and failures.tolist() == ["the model raised IndexError: odd" * each for each in odd]
    )


def test_a_row_is_reproduced_from_its_record_alone_which_holds_no_path(board, sets, tmp_path, monkeypatch):
    record = board.tiny.record
    assert str(sets.parent) not in record.model_dump_json()
    monkeypatch.chdir(tmp_path)
    run(record.run.data_commands["small"].removeprefix("realssa"), "--jobs 1")
    run(record.run.command.removeprefix("realssa"), "--jobs 1 --out again")
    again = current("again").record
    assert (again.run.checkpoint_sha256, again.scores_sha256) == (record.run.checkpoint_sha256, record.scores_sha256)
    assert record.run.profile["causal"] and (record.run.seed, record.run.lip_encoder) == (3, "small")
    assert (record.run.trained_on_name, record.seen_clips, record.seen_speakers) == ("small", 0, 0)


def test_a_second_command_adds_its_columns_and_separates_only_for_those(here, watched):
    command = f"--model {USERS}:Watched --data small"
    bench(command, "--metrics stoi --ablations blank --sweep occlusion=0,1")
    first, items = current().items, len(current().items)
    watched.SEEN.clear()
    bench(command, "--metrics stoi --ablations blank --sweep occlusion=0,1")
    assert not watched.SEEN
    bench(command, "--ablations frozen,blank --sweep occlusion=0.5,1")
    assert sum(batch for batch, _ in watched.SEEN) == 2 * items
    bench(command, "--metrics sdri --sweep sir=-5,5")

    last = current()
    assert last.items[first.columns].equals(first) and {"sdri", "si_snri_frozen_lips"} < set(last.items)
    assert last.record.sweeps == {"occlusion": {"si_snri": (0, 0.5, 1)}, "sir_db": {"si_snri": (-5, 5)}}
    assert last.items["si_snri at occlusion=0"].tolist() == pytest.approx(first.si_snri, abs=1e-4)
    assert last.items["si_snri at occlusion=1"].tolist() == pytest.approx(first.si_snri_blank_lips, abs=1e-4)
    assert all({"stoi", "sdri"} < set(each.record.metrics) for each in results(kind="reference"))
    assert last.examples_path.exists()
    run(last.record.run.command.removeprefix("realssa"), "--jobs 1 --out again")
    pd.testing.assert_frame_equal(current("again").items, last.items, check_like=True, atol=1e-4)


HELPER = "def shaped(mixture):\n    return {}\n"
NETWORK = """
    import torch
    from my_helper import shaped

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(()))

        def forward(self, mixture, mouth):
            return self.gain * shaped(mixture)
"""


@pytest.mark.parametrize("from_checkpoint", [False, True])
def test_an_edited_helper_gives_a_new_row_and_the_old_one_is_kept_but_not_current(here, from_checkpoint):
    write_module("my_net", NETWORK)
    write_module("my_helper", HELPER.format("mixture"))
    models.save(models.create("my_net:Net"), "weights.safetensors")
    command = f"--model my_net:Net --data small {'--checkpoint weights.safetensors' if from_checkpoint else QUICK}"
    bench(command)
    assert current().items.si_snri.abs().max() < 1e-4 and not current().changed_code

    write_module("my_helper", HELPER.format("mixture.flip(-1)"))
    assert current().changed_code == ["my_helper"]
    bench(command)
    assert current().items.si_snri.tolist() == pytest.approx(gains("small", lambda each: each.mixture[::-1]), abs=0.01)
    (old,) = [each for each in results() if each.superseded]
    assert old.items.si_snri.abs().max() < 1e-4 and set(realssa.read_results("runs").row.value_counts()) == {
        len(old.items)
    }

    write_module("my_helper", "# as it was\n" + HELPER.format("mixture"))
    bench(command)
    assert current().items.si_snri.abs().max() < 1e-4


def test_an_edited_metric_is_measured_again_and_reads_without_its_code(here):
    metric = (
        "def peak(estimate, reference, mixture):\n    return {} * abs(reference).max()\npeak.lower_is_better = True"
    )
    peaks = np.array([abs(each.target).max() for each in realssa.load("small", "test")])
    for factor in (1, 2):
        write_module("my_metrics", metric.format(factor))
        bench(f"--model {USERS}:Unchanged --data small --metrics my_metrics:peak")
        assert current().items.peak.tolist() == pytest.approx(factor * peaks, abs=1e-5)
    assert [each.items.peak[0] for each in results() if each.superseded] == pytest.approx(peaks[:1], abs=1e-5)
    write_module("my_metrics", "raise SystemExit")
    assert current().changed_code == ["my_metrics"]
    assert current().metric("peak").sign == -1 and "my_metrics:peak" in current().record.run.command


def test_a_csv_that_was_edited_is_kept(here):
    bench(f"--model {USERS}:Lips --data small")
    first = current()
    first.path.write_text("my notes")
    bench(f"--model {USERS}:Lips --data small")
    assert current().items.equals(first.items)
    assert (first.path.parent / "earlier-1" / "scores.csv").read_text() == "my notes"


def test_an_interrupted_bench_does_not_separate_finished_items_again(here, watched, monkeypatch):
    monkeypatch.setattr("realssa.benchmark.separating._BATCH_S", {"cpu": 0})
    command = f"--model {USERS}:Watched --data everything --ablations blank"
    bench(command, "--out whole")
    calls = len(watched.SEEN)
    watched.SEEN.clear()
    watched.TROUBLE[13] = KeyboardInterrupt()
    run("bench", command, "--metrics si_snri --jobs 1 --out runs", fails=True)
    bench(command)
    assert len(watched.SEEN) == calls + 1 and current().items.equals(current("whole").items)
    assert not list(Path("runs").rglob("*.journal"))


def test_lack_of_memory_shrinks_the_batch_and_is_never_a_failed_item(here, watched):
    command = f"--model {USERS}:Watched --data everything --ablations blank,frozen"
    watched.TROUBLE[1] = RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
    bench(command)
    assert watched.SEEN[1][0] == watched.SEEN[0][0] // 2 and not current().items.failure.any()
    watched.TROUBLE.update(dict.fromkeys(range(999), MemoryError()))
    with pytest.raises(MemoryError):
        bench(command, "--out starved")
    assert not list(Path("starved").rglob("scores.csv"))


def test_an_item_that_failed_is_tried_again(here, watched):
    watched.TROUBLE.update(dict.fromkeys(range(999), ValueError("no licence")))
    bench(f"--model {USERS}:Watched --data small")
    bench(f"--model {USERS}:Watched --data small")
    assert current().items.failure.str.contains("no licence").all() and len(results()) == 1
    watched.TROUBLE.clear()
    bench(f"--model {USERS}:Watched --data small")
    assert not current().items.failure.any()


def test_saved_estimates_score_to_the_same_values(here):
    command = f"--model {USERS}:Lips --data small --metrics snri,stoi"
    bench(command)
    bench(command, "--save-estimates")
    row = current()
    (folder,) = row.path.parent.glob("estimates-*")
    run("score --data small --metrics snri,stoi --jobs 1 --out files.csv --estimates", folder)
    columns = ["id", *row.record.metrics]
    assert read_result(Path("files.csv")).items[columns].equals(row.items[columns])
    assert soundfile.info(folder / f"{row.items.id[0]}.wav").subtype == "FLOAT"


def test_seen_clips_are_flagged_also_for_a_checkpoint_without_digests(board, here):
    train = realssa.load("small", "train").table
    test = realssa.load("everything").table
    clips, speakers = test.target_clip.isin(train.target_clip), test.target_speaker.isin(train.target_speaker)
    assert 0 < clips.mean() < 1

    bare = shutil.copytree(board.tiny.path.parent, "bare") / Path(models.MODEL_FILE)
    model = models.load(bare)
    model.seen_in_training = None
    models.save(model, bare)
    progress = json.loads(bare.with_name("progress.json").read_text()) | {"model_file_sha256": file_sha256(bare)}
    bare.with_name("progress.json").write_text(json.dumps(progress))
    for out, checkpoint in (("digests", board.tiny.path.parent), ("from-run", bare)):
        bench("--data everything --checkpoint", checkpoint, "--out", out)
        row = current(out)
        assert (row.record.seen_clips, row.record.seen_speakers) == (clips.mean(), speakers.mean())
        assert row.items.seen_clip.tolist() == clips.tolist() and not row.record.own_overlap
        assert (row.record.run.trained_on_name, row.record.run.steps) == ("small", board.tiny.record.run.steps)

    bench("--data everything --checkpoint", Path(shutil.copy(bare, "alone.safetensors")))
    assert current().record.seen_clips is None and "seen_clip" not in current().items
    bench("--model tiny --data small --test small --test everything --init alone.safetensors --out onwards", QUICK)
    shares = {each.record.data.name: each.record.seen_clips for each in results("onwards")}
    assert shares == {"small": None, "everything": clips.mean()}


def test_on_realssa_sim_only_its_own_overlap_is_excused(board, here):
    rng = np.random.default_rng(0)
    for split, clips in (("train", ["A1", "A2"]), ("test", ["A1", "A3", "B1", "B2"])):
        members = {}
        for number, (talk, clip) in enumerate(clips):
            sounds = builders.voice(rng, 2, 4, 7680)
            members |= builders.sim_members(
                f"{split}_{number}", *sounds, builders.lips(rng, 12), f"{talk * 11}/0000{clip}"
            )
        builders.shard(Path("sim", split, f"{split}-000000.tar"), members)
    bench(f"--model {USERS}:Filter --data sim", QUICK)
    shutil.copy(current().path.with_name(models.MODEL_FILE), "alone.safetensors")
    bench(f"--model {USERS}:Filter --data sim --checkpoint alone.safetensors --out loaded")
    for row in (current(), current("loaded")):
        assert (row.record.seen_clips, row.record.seen_speakers, row.record.own_overlap) == (0.25, 0.5, True)
    released = SimpleNamespace(blueprint=SimpleNamespace(name="falcon-release"), seen_in_training=None)
    assert training_set(released, None, "released", [Path("small"), Path("sim")]).name == "RealSSA-Sim"
    bench("--data sim --out other --checkpoint", board.tiny.path.parent)
    assert (current("other").record.seen_clips, current("other").record.own_overlap) == (0, False)


def test_one_clip_has_no_other_lips(here):
    bench(f"--model {USERS}:Lips --data one --ablations all")
    assert "si_snri_other_lips" not in current().items and current().items.si_snri_blank_lips.notna().all()


def test_a_scene_is_trained_and_tested_alone(here):
    bench(f"--model {USERS}:Filter --data small --test everything", QUICK, "--scene cafe")
    table = realssa.load("everything").table
    assert current().items.id.tolist() == table.id[table.scene == "medium_indoor"].tolist()
    assert current().record.run.trained_on_name == "small (medium_indoor)"


def test_a_model_file_starts_from_a_checkpoint(board, here):
    Path("mine.toml").write_text('base = "tiny"\n[training]\nlearning_rate = 1e-9')
    bench("--model mine.toml --data small --init", board.tiny.path.parent, QUICK)
    row = current()
    assert row.items.si_snri.tolist() == pytest.approx(board.tiny.items.si_snri, abs=0.3)
    assert row.record.run.model == "mine" and str(board.out) not in row.record.model_dump_json()


def test_a_model_with_several_microphones_hears_them_all(here):
    run("generate --count 2 --no-split --mics 3 --out array", *SHORT)
    bench(f"--model {USERS}:LastMicrophone --data array")
    expected = [
        si_snr(each.mixture[2], each.target[0]) - si_snr(each.mixture[0], each.target[0])
        for each in realssa.load("array")
    ]
    assert current().items.si_snri.tolist() == pytest.approx(expected, abs=1e-3)
    with pytest.raises(RealssaError, match="hears 3 microphones, and small has 1"):
        bench(f"--model {USERS}:LastMicrophone --data small")


def test_with_absent_targets_the_whole_model_gets_one_level(here):
    run("generate --count 8 --no-split --set target.absent=0.5 --out absent", *SHORT)
    bench(f"--model {USERS}:Levelled --data absent --metrics suppression --sweep absent=0,1")
    row, data = current(), realssa.load("absent")
    absent = data.table.target_absent.to_numpy()
    own = np.array([1e-3 * max(0.1, each.mouth.std(0, ddof=1).mean()) for each in data])
    assert row.record.level == "model" and own[~absent].min() <= 1 / row.record.gain <= own[~absent].max()
    expected = -20 * np.log10(row.record.gain * own[absent])
    assert row.items.suppression[absent].tolist() == pytest.approx(expected, abs=0.01) and expected.min() > 1
    assert (row.items["suppression at target_absent=1"] > 1).all() and row.items[
        "si_snri at target_absent=1"
    ].isna().all()


def test_every_new_condition_can_be_swept(here):
    heard = {"overlap": (0.5, 1), "speed": (0, 1), "near_speed": (0, 1)}
    seen = {"occlusion": (0, 0.5), "resolution": (2, 96), "dropped": (0, 0.5), "offset": (0, 120)}
    sweeps = [f"--sweep {name}={low},{high}" for name, (low, high) in (heard | seen).items()]
    bench(f"--model {USERS}:Lips --data one", *sweeps)
    row = current().items.iloc[0]
    curves = row.filter(like=" at ").to_numpy(float).reshape(-1, 2)
    assert len(curves) == 7 and (curves[:, 0] != curves[:, 1]).all()
    assert np.abs(curves - row.si_snri).min(axis=1).max() < 0.01  # one end of each is the item as it is


def test_a_model_that_cannot_train_does_not_stop_the_others(here):
    with pytest.raises(RealssaError, match="Misshapen returned"):
        bench(f"--model {USERS}:Misshapen,{USERS}:Unchanged --data small", QUICK)
    assert current().record.run.model == f"{USERS}:Unchanged"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Name a --model"),
        ("--model falcn", "no model 'falcn'"),
        ("--model tiny --metrics pesk", "pesk"),
        ("--model tiny --sweep offset=0,50", "steps of 40"),
        ("--model tiny --sweep noise", "Choose from sir"),
        ("--model tiny --ablations none,other", "list some of frozen"),
        ("--model tiny --asr openai/whisper-tiny", "--asr"),
        ("--model tiny --scene moon", "no scene 'moon'"),
        ("--model tiny --shard 0/2", "I from 1"),
        ("--model tiny --model falcon --name both", "names one model"),
        ("--model tiny --grid hidden", "KEY=A,B"),
        ("--model tiny --grid hidden=8,big", "hidden"),
        ("--model tiny --grid seed=0,1", "repeat --seed"),
        ("--model tiny --grid hidden=8,16 --set model.hidden=4", "both in --grid"),
        ("--model tiny " + " ".join(f"--grid key{n}=0,1" for n in range(40)), "Split the experiment"),
        ("--model ALL --checkpoint x", "exactly one"),
        ("--model tiny --checkpoint released", "no released weights"),
        ("--model tiny --checkpoint x --budget 1m", "Leave out --budget"),
        ("--model tiny --checkpoint x --init y", "Leave out --init"),
        (f"--model {USERS}:Unchanged --seed 0", "--seed would have no effect"),
        (f"--model {USERS}:Unchanged --budget 1m", "--budget would have no effect"),
        (f"--model {USERS}:Unchanged --set crop_s=1", "--set crop_s would have no effect"),
        (f"--model {USERS}:Filter --lip-encoder small", "lip"),
        ("--model mixture --sweep sir", "no effect on reference rows"),
    ],
    ids=lambda text: text[-40:],
)
def test_mistakes_are_refused_before_anything_is_written(here, options, message):
    with pytest.raises(RealssaError, match=message):
        bench("--data small", options)
    assert not Path("runs").exists()


def test_demo_needs_no_download_and_no_pesq(tmp_path, monkeypatch):
    monkeypatch.setattr("realssa.cli.demo._MIXTURES", 20)
    monkeypatch.setattr("joblib.cpu_count", lambda *_, **__: 1)
    monkeypatch.setitem(sys.modules, "pesq", None)
    monkeypatch.setenv("REALSSA_WEIGHTS", str(tmp_path))
    for fetch in ("requests.Session.request", "huggingface_hub.hf_hub_download"):
        monkeypatch.setattr(fetch, lambda *_, **__: pytest.fail("the demo downloaded something"))
    printed = run("demo --budget 2steps --out", tmp_path)
    assert "tiny" in printed and printed.strip().endswith(str(tmp_path / "leaderboard.html"))
    assert len(pd.read_csv(tmp_path / "leaderboard.csv")) == 4
