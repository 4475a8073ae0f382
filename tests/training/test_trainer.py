import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import realssa
from realssa import RealssaError, models
from realssa.cli import app
from realssa.datasets.overlap import Digests, seen_items
from realssa.training import lip_features, planning, read_run, train
from realssa.training.separation import Separation
from realssa.training.varying import clip_weights
from tests.conftest import ROOT
from tests.training import users
from tests.training.trials import GAIN, STEADY, USERS, last_weights, log, planned, weights


def command(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def test_a_timed_run_anneals_logs_and_repeats_from_its_recorded_options(demo_set, tmp_path):
    settings = {"epoch_crops": 40, "batch_size": None, "loggers": "CSV, tensorboard", "video.dropped": [0, 0.5]}
    timed = train(planned(demo_set, "0.7s", **settings), tmp_path / "timed")
    assert timed.progress.planned >= timed.progress.steps and timed.identity.recipe["batch_size"] == 4
    assert os.sep not in shlex.join(timed.options)
    command("train", *timed.options, "--set=loaders=1", "--data", demo_set, "--out", tmp_path / "again")
    again = read_run(tmp_path / "again")
    assert weights(again) == weights(timed) and log(again).val_loss.equals(log(timed).val_loss)
    events = EventAccumulator(str(timed.folder / "tensorboard")).Reload().Scalars("val_loss")
    assert [event.value for event in events] == pytest.approx(log(timed).val_loss.dropna().tolist())


def test_weights_and_biases_gets_the_rows_offline(demo_set, tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    run = train(planned(demo_set, "2steps", loggers="wandb"), tmp_path / "run")
    (record,) = run.folder.glob("wandb/offline-run-*/*.wandb")
    assert repr(run.progress.best_loss).encode() in record.read_bytes() and not (run.folder / "log.csv").exists()


def test_training_lowers_the_loss_and_the_rate(demo_set, tmp_path):
    run = train(
        planned(demo_set, "60steps", STEADY, epoch_crops=80, batch_size=4, learning_rate=0.01, val_clips=99), tmp_path
    )
    rows = log(run).dropna()
    assert rows.val_loss.iloc[-1] < rows.val_loss.iloc[0] and rows.si_snri.iloc[-1] > rows.si_snri.iloc[0] + 0.1
    assert rows.learning_rate.tolist() == pytest.approx([0.01, 0.01, 0.01 / 18]) and run.progress.still_falling


def test_the_schedule_halves_stops_and_keeps_the_best_weights(demo_set, tmp_path, monkeypatch, stop_at):
    script, seen = [5.0, 3, 4, 4, 4, 4, 4, 0], {}

    def validate(self, batch):
        epoch = seen.setdefault(models.checksum(self.model), len(seen))
        return {"loss": torch.tensor(float(script[epoch]))}

    monkeypatch.setattr(Separation, "validate", validate)
    settings = {"epoch_crops": 2, "halve_patience": 2, "stop_patience": 5, "learning_rate": 0.008}
    stop_at(5, planned(demo_set, "full", **settings), tmp_path)
    run = train(planned(demo_set, "full", **settings), tmp_path)
    assert log(run).learning_rate.tolist() == pytest.approx([0.008] * 4 + [0.004] * 2 + [0.002])
    assert seen[weights(run)] == 1 and run.progress.still_falling is False


def test_a_users_loss_optimiser_scheduler_and_transform_train_as_in_a_loop_of_ones_own(demo_set, tmp_path, stop_at):
    hooks = {
        "loss": f"{USERS}:l1",
        "transform": f"{USERS}:inverted",
        "optimizer": "torch.optim:SGD",
        "optimizer_args.momentum": 0.9,
        "learning_rate": 0.5,
        "scheduler": "torch.optim.lr_scheduler:CosineAnnealingLR",
        "scheduler_args.t_max": 6,
    }
    stop_at(3, planned(demo_set, model=STEADY, **hooks), tmp_path)
    train(planned(demo_set, model=STEADY, **hooks), tmp_path)

    plain = planned(demo_set, model=STEADY)
    model, stream = plain.objective.model, planning.ExampleStream(plain.train, 0, False, clip_weights(plain.train))
    optimizer = torch.optim.SGD(model.parameters(), 0.5, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6)
    for step in range(6):
        pairs = [stream[2 * step], stream[2 * step + 1]]
        batch = torch.utils.data.default_collate([users.inverted(plain.objective.cut(x, 10, r), r) for x, r in pairs])
        optimizer.zero_grad()
        (model(batch["mixture"].float(), batch["mouth"]) - batch["target"]).abs().mean().backward()
        optimizer.step()
        scheduler.step()
    torch.testing.assert_close(last_weights(tmp_path), torch.nn.utils.parameters_to_vector(model.parameters()))


def test_a_scheduler_can_count_epochs(demo_set, tmp_path):
    hooks = {"scheduler": "torch.optim.lr_scheduler:ExponentialLR", "scheduler_args.gamma": 0.1}
    run = train(planned(demo_set, epoch_crops=4, scheduler_interval="epoch", **hooks), tmp_path)
    assert log(run).learning_rate.tolist() == pytest.approx([1e-3, 1e-4, 1e-5])


def test_the_batch_is_the_recipes_but_in_a_timed_run_on_a_cpu(demo_set):
    batches = {budget: planned(demo_set, budget, "falcon", batch_size=None) for budget in ("9steps", "full", "2m")}
    assert [plan.recipe.batch_size for plan in batches.values()] == [32, 32, 4]
    assert planned(demo_set, "2m", batch_size=32).recipe.batch_size == 32


def test_validation_is_batched_and_takes_a_small_share_of_the_sound(demo_set, tmp_path, monkeypatch):
    shapes, validate = [], Separation.validate
    monkeypatch.setattr(Separation, "validate", lambda s, b: shapes.append(b["target"].shape) or validate(s, b))
    train(planned(demo_set, "10steps", batch_size=8, crop_s=4, epoch_crops=80), tmp_path / "share")
    assert 0 < sum(shape.numel() for shape in shapes) <= 2 * 80 * 64_000 / 25
    shapes.clear()
    train(planned(demo_set, "1steps", batch_size=8, val_clips=99), tmp_path / "all")
    assert len(shapes) < sum(shape[0] for shape in shapes) == len(realssa.load(demo_set, "val"))


def test_a_loaders_error_reaches_the_user_as_one_line(demo_set, tmp_path):
    data = shutil.copytree(demo_set, tmp_path / "set")
    plan = planned(data, loaders=1)
    for shard in (data / "train").glob("*.tar"):
        shard.write_bytes(b"")
    with pytest.raises(RealssaError, match=r"^[^\n]*\.tar[^\n]*$"):
        train(plan, tmp_path / "run")


UNGUARDED_SCRIPT = """
import sys
from pathlib import Path
from realssa.training import train
from tests.training.trials import planned

print("steps:", train(planned(Path(sys.argv[1]), "2steps", loaders=1), Path(sys.argv[2])).progress.steps)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, loaders import the script")
def test_a_script_without_a_main_guard_trains_with_loaders(demo_set, tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    words = [sys.executable, tmp_path / "script.py", demo_set, tmp_path / "run"]
    done = subprocess.run(words, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("steps: 2") == 1, done.stderr


def test_training_leaves_the_process_as_it_was(demo_set, tmp_path):
    def state():
        generators = (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())  # noqa: NPY002
        return generators, torch.get_num_threads(), list(warnings.filters), dict(os.environ)

    before, left_by_other_tests = state(), set(torch.multiprocessing.active_children())
    train(planned(demo_set, "2steps", threads=2, loaders=1), tmp_path)
    assert state() == before and set(torch.multiprocessing.active_children()) <= left_by_other_tests


@pytest.fixture(scope="module")
def donor(tmp_path_factory):
    path = tmp_path_factory.mktemp("donor") / "donor.safetensors"
    models.save(models.create("tiny"), path)
    return path


@pytest.mark.parametrize("settings", [{}, {"cache_lips": False}, {"video.occlusion": 0.5}])
def test_pretrained_lips_stay_frozen(demo_set, tmp_path, donor, settings):
    plan = planned(demo_set, "2steps", "tiny", lip_weights=str(donor), **settings)
    trained, given = models.load(train(plan, tmp_path).checkpoint), models.load(donor)
    torch.testing.assert_close(trained.lip_encoder.state_dict(), given.lip_encoder.state_dict(), rtol=0, atol=0)
    assert (plan.objective.cut.cache is None) == bool(settings)


def test_filling_the_lip_cache_is_not_charged_and_changes_no_weight(demo_set, tmp_path, donor, monkeypatch):
    monkeypatch.setenv("REALSSA_CACHE", str(tmp_path / "cache"))
    delay, clock, write = [0.0], time.monotonic, lip_features.write_atomically
    monkeypatch.setattr(time, "monotonic", lambda: clock() + delay[0])

    def an_hour_to_write(*arguments):
        delay[0] += 3600
        write(*arguments)

    monkeypatch.setattr(lip_features, "write_atomically", an_hour_to_write)
    cold = train(planned(demo_set, "4steps", "tiny", lip_weights=str(donor)), tmp_path / "cold")
    spent = delay[0]
    warm = train(planned(demo_set, "4steps", "tiny", lip_weights=str(donor)), tmp_path / "warm")
    assert cold.progress.seconds < 3600 < spent == delay[0] and weights(cold) == weights(warm)


def test_init_takes_what_fits_and_the_checkpoint_knows_the_clips_of_both_runs(demo_set, tmp_path, capsys):
    first = train(planned(demo_set, "1steps", "tiny", scenes=("cafe",), layers=1), tmp_path / "first")
    plan = planned(demo_set, "1steps", "tiny", scenes=("street",), init=str(first.folder))
    assert torch.equal(plan.objective.model.mask.weight, models.load(first.checkpoint).mask.weight)
    assert set(plan.train.table.scene) == {"outdoor"} and set(plan.val.table.scene) == {"outdoor"}
    second = train(plan, tmp_path / "second")
    assert not second.progress.init_history_unknown
    assert re.search(r"starts afresh: lstm.*l1", capsys.readouterr().err)
    data = realssa.load(demo_set, "train")
    by_first, by_second = (
        seen_items(data, Digests.from_text(models.load(run.checkpoint).seen_in_training)).clips
        for run in (first, second)
    )
    cafe, street = (data.table.scene == name for name in ("medium_indoor", "outdoor"))
    assert by_first[cafe].all() and not by_first[street].all() and by_second[cafe | street].all()
    assert second.identity.folder_name != planned(demo_set, "1steps", "tiny", scenes=("street",)).identity.folder_name


def test_weights_of_unknown_history_stay_so(demo_set, tmp_path, donor):
    first = train(planned(demo_set, "1steps", "tiny", init=str(donor)), tmp_path)
    assert (
        first.progress.init_history_unknown and planned(demo_set, model="tiny", init=str(tmp_path)).init_history_unknown
    )


@pytest.mark.parametrize("name", ["falcon", "tiny", GAIN])
def test_the_contrastive_loss_reaches_any_backbone(demo_set, name):
    plan, rng = planned(demo_set, model=name, contrastive=0.5), np.random.default_rng(0)
    batch = torch.utils.data.default_collate([plan.objective.cut(plan.train[index], 5, rng) for index in (0, 1)])
    losses = plan.objective.losses(batch | {"epoch": torch.tensor(0.0)})
    assert losses["loss"].item() == pytest.approx((losses["reconstruction"] + 0.5 * losses["contrastive"]).item())
    losses["contrastive"].backward()
    backbone = [weight for key, weight in plan.objective.model.named_parameters() if "speaker_head" not in key]
    assert sum(weight.grad is not None and bool(weight.grad.any()) for weight in backbone) > len(backbone) / 2


@pytest.fixture(scope="module")
def wild_set(tmp_path_factory):
    """Two microphones, and half of the targets silent."""
    folder = tmp_path_factory.mktemp("wild") / "set"
    options = "--scene street --count 26 --mics 2 --jobs 1 --set target.absent=0.5"
    command("generate", *options.split(), "--out", folder)
    return folder


def test_an_array_and_silent_targets_train_with_a_loss_for_them(wild_set, tmp_path):
    run = train(
        planned(wild_set, "2steps", "tiny", microphones=2, mixing="fresh", val_clips=9, contrastive=1), tmp_path
    )
    assert run.identity.recipe["loss"] == "snr_with_silence" and models.load(run.checkpoint).microphones == 2
    assert np.isfinite(log(run)[["loss", "val_loss"]].to_numpy()).all() and not run.progress.skipped_steps
    assert ("val_suppression" in log(run)) == realssa.load(wild_set, "val").table.target_absent.any()
    for loss in ("si_snr", f"{USERS}:l1"):
        assert planned(wild_set, loss=loss).recipe.loss == loss
    assert planned(wild_set).objective.cut(realssa.load(wild_set)[0], 5, None)["mixture"].shape == (3200,)
    with pytest.raises(RealssaError, match="hear 4 microphones, and set has 2"):
        planned(wild_set, model="tiny", microphones=4)


@pytest.fixture
def pretend(monkeypatch):
    """Make the demo set claim to be another kind of set."""

    def change(**claims):
        def load(path, split=None):
            data = realssa.load(path, split)
            properties = {key: property(lambda _, value=value: value) for key, value in claims.items()}
            data.__class__ = type("Pretending", (type(data),), properties)
            return data

        monkeypatch.setattr(planning, "load", load)

    return change


def test_what_the_data_allow(demo_set, pretend):
    plan = planned(demo_set, None)
    assert plan.budget.seconds == 60 and (plan.train.split, plan.val.split) == ("train", "val")
    pretend(has_near=False)
    plan = planned(demo_set, model="falcon")
    assert plan.recipe.contrastive == 0 and "no near talkers" in plan.notes[0]
    for claims, message in [
        ({"has_near": False}, "Leave out the setting contrastive"),
        ({"demo": False}, "Give a --budget"),
        ({"splits": ("test",)}, "no train split"),
        ({"trainable": False, "has_reference": False}, "real recordings"),
    ]:
        pretend(**claims)
        with pytest.raises(RealssaError, match=message):
            planned(demo_set, None, contrastive=1)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("tiny", {"lr": 0.1}, "lr is not a setting .*learning_rate"),
        ("tiny", {"batch_size": 0}, "batch_size = 0"),
        ("tiny", {"lip_weights": "nowhere"}, "nowhere is not a file"),
        ("tiny", {"lip_encoder": "small", "model.lip_encoder": "resnet"}, "Keep one"),
        ("tiny", {"scenes": ("moon",)}, "no scene 'moon'"),
        ("av-dprnn", {"microphones": 2}, "hears one microphone"),
        ("dp-lipcoder", {"loss": "snr"}, "loss does nothing"),
        (GAIN, {"lip_weights": "released"}, "none of our lip encoders"),
        (GAIN, {"lip_encoder": "small"}, "lip_encoder is not a setting"),
        (GAIN, {"loss": "l2"}, "choose from si_snr.*MODULE:NAME"),
        (GAIN, {"loss": f"{USERS}:per_item"}, r"returned \(2,\)"),
        (GAIN, {"transform": f"{USERS}:shortened"}, r"its target, still \(6400,\)"),
        (GAIN, {"transform": f"{USERS}:failing", "loaders": 1}, r"users.py:\d+ with KeyError\('lost'\)\.$"),
        (GAIN, {"optimizer_args.speed": 3}, "unexpected keyword argument 'speed'"),
        (GAIN, {"scheduler": "torch.optim.lr_scheduler:ConstantLR", "halve_patience": 3}, "does nothing"),
        (GAIN, {"speedup": "graphs"}, "needs a GPU"),
        (GAIN, {"devices": 3}, "batch of 2 cannot be shared among 3"),
        (f"{USERS}:Misshapen", {}, r"returned \(2, 1, 6400\)"),
        (f"{USERS}:Diverging", {}, "not finite"),
        (f"{USERS}:Unchanged", {}, "no weights to train"),
    ],
)
def test_refusals_name_the_cause(demo_set, tmp_path, name, settings, message):
    with pytest.raises(RealssaError, match=message):
        train(planned(demo_set, "3steps", name, **settings), tmp_path)
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    "words", ["train --model tiny --seed 0 --seed=1", "generate --out a --out b", "export a --format x --format y"]
)
def test_an_option_with_one_value_is_refused_twice(words):
    with pytest.raises(RealssaError, match=f"{words.split()[-2]}.* is given 2 times|--seed is given 2 times"):
        command(*words.split())


def test_the_documented_loop_of_ones_own_learns(demo_set, tmp_path, monkeypatch):
    page = (ROOT / "docs/training.md").read_text()
    code = re.search(r"## A loop of your own.*?```python\n(.*?)```", page, re.S)[1]
    assert len([line for line in code.splitlines() if line]) <= 10
    (tmp_path / "realssa-data").symlink_to(demo_set)
    monkeypatch.chdir(tmp_path)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        before, names = models.create("tiny"), {"__name__": "__main__"}
        torch.manual_seed(0)
        exec(code.replace("seconds=2", "seconds=0.4"), names)
    batch = next(iter(torch.utils.data.DataLoader(realssa.Crops(demo_set, 0.4, seed=1), 16)))
    errors = [
        (m.eval()(batch["mixture"], batch["mouth"]) - batch["target"]).abs().mean() for m in (before, names["model"])
    ]
    assert errors[1] < errors[0]
