import os
import pickle
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import realssa
from realssa import RealssaError, models
from realssa.storage.atomic import sole_writer
from realssa.training import Request, carry_out, plan, planning
from realssa.training.separation import Separation, collate

SMALL = {"hidden": 16, "crop_s": 0.4, "batch_size": 2, "loaders": 0}
USERS = "tests.training.users"


def planned(data, budget="6steps", model="tiny", seed=0, **settings):
    usual = SMALL if model == "tiny" else {"crop_s": 0.4, "batch_size": 2}
    return plan(Request(model, data, budget, overrides=usual | settings, seed=seed, device="cpu"))


def weights(run):
    return models.checksum(models.load(run.identity.model, run.checkpoint))


def log(run):
    return pd.read_csv(run.folder / "log.csv")


def test_a_timed_run_anneals_logs_and_repeats_from_its_recorded_steps(demo_set, tmp_path):
    timed = carry_out(planned(demo_set, "1.5s", epoch_crops=40), tmp_path / "timed")
    again = carry_out(planned(demo_set, str(timed.exact_budget), epoch_crops=40, loaders=1), tmp_path / "again")
    assert weights(again) == weights(timed) and log(again).val_loss.equals(log(timed).val_loss)
    assert timed.progress.planned >= timed.progress.steps
    events = EventAccumulator(str(timed.folder / "tensorboard")).Reload().Scalars("val_loss")
    assert [event.value for event in events] == pytest.approx(log(timed).val_loss.dropna().tolist())


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_training_lowers_the_loss_and_the_rate(demo_set, tmp_path, precision):
    settings = {"epoch_crops": 120, "batch_size": 4, "learning_rate": 0.01, "precision": precision}
    rows = log(carry_out(planned(demo_set, "90steps", **settings), tmp_path)).dropna()
    assert rows.val_loss.min() < rows.val_loss.iloc[0] and rows.si_snri.iloc[-1] > rows.si_snri.iloc[0] + 0.1
    assert rows.learning_rate.tolist() == pytest.approx([0.01, 0.01, 0.01 / 27])


def test_the_schedule_halves_stops_and_keeps_the_best_weights(demo_set, tmp_path, monkeypatch):
    script, seen = [5.0, 3, 4, 4, 4, 4, 4, 0], {}

    def validate(self, batch):
        epoch = seen.setdefault(models.checksum(self.model), len(seen))
        return {"loss": torch.tensor(float(script[epoch]))}

    monkeypatch.setattr(Separation, "validate", validate)
    settings = {"epoch_crops": 2, "halve_patience": 2, "stop_patience": 5, "learning_rate": 0.008, "warmup_steps": 0}
    run = carry_out(planned(demo_set, "full", **settings), tmp_path)
    assert log(run).learning_rate.tolist() == pytest.approx([0.008] * 4 + [0.004] * 2 + [0.002])
    assert seen[weights(run)] == 1


def test_a_killed_run_resumes_to_the_same_weights(demo_set, tmp_path):
    settings = {"crop_s": 0.4, "batch_size": 2, "epoch_crops": 20, "contrastive": 1, "stop_patience": 99}
    name, folder = f"{USERS}:Gain", tmp_path / "killed"
    command = [sys.executable, "-m", "realssa", "train", "--model", name, "--data", demo_set, "--out", folder]
    command += ["--budget", "80steps", "--device", "cpu", *(f"--set={key}={value}" for key, value in settings.items())]
    root = realssa.__path__[0] + "/.."
    with subprocess.Popen(
        command, cwd=root, env=os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    ) as process:
        while not (folder / "state.pt").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert '"finished": false' in (folder / "progress.json").read_text()
    resumed = carry_out(planned(demo_set, "80steps", name, **settings), folder)
    straight = carry_out(planned(demo_set, "80steps", name, **settings), tmp_path / "straight")
    assert weights(resumed) == weights(straight)
    assert log(resumed).drop(columns="seconds").equals(log(straight).drop(columns="seconds"))


@pytest.fixture
def interrupted(demo_set, tmp_path, monkeypatch):
    """A run that ran out of disk in its fifth step, in the middle of an epoch, having saved after every step."""
    calls, losses = iter(range(99)), Separation.losses

    def failing(self, batch, epoch):
        if next(calls) == 4:
            raise OSError(28, "No space left on device")
        return losses(self, batch, epoch)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr("realssa.training.loop.SAVE_EVERY_S", 0)
        patch.setattr(Separation, "losses", failing)
        carry_out(planned(demo_set, "8steps", epoch_crops=6), tmp_path / "run")
    return tmp_path / "run"


def test_a_run_resumes_in_the_middle_of_an_epoch(demo_set, interrupted, tmp_path):
    resumed, straight = (
        carry_out(planned(demo_set, "8steps", epoch_crops=6), f) for f in (interrupted, tmp_path / "b")
    )
    assert log(resumed).val_loss.equals(log(straight).val_loss) and log(resumed).step.tolist() == [3, 6, 8]


def test_a_damaged_or_pickled_state_is_refused(demo_set, interrupted, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    state = interrupted / "state.pt"
    flipped = bytearray(state.read_bytes())
    flipped[len(flipped) // 2] ^= 1
    torch.save({"format": 1, "progress": Touch()}, state)
    for content in (state.read_bytes(), pickle.dumps(Touch()), bytes(flipped), b""):
        state.write_bytes(content)
        with pytest.raises(RealssaError, match=r"state\.pt is damaged"):
            carry_out(planned(demo_set, "8steps", epoch_crops=6), interrupted)
    assert not (tmp_path / "ran").exists()


def test_a_loaders_error_reaches_the_user_as_one_line(demo_set, tmp_path):
    data = shutil.copytree(demo_set, tmp_path / "set")
    job = planned(data, loaders=1)
    for shard in (data / "train").glob("*.tar"):
        shard.write_bytes(b"")
    with pytest.raises(RealssaError, match=r"^[^\n]*\.tar[^\n]*$"):
        carry_out(job, tmp_path / "run")


def test_a_folder_keeps_its_run(demo_set, tmp_path):
    run = carry_out(planned(demo_set, "2steps"), tmp_path)
    written = run.checkpoint.stat().st_mtime_ns
    (tmp_path / "state.pt").unlink()
    carry_out(planned(demo_set, "2 Steps", " TINY", **SMALL), tmp_path)
    for change, named in [({"seed": 1}, "seed is 0, not 1"), ({"hidden": 8}, "hidden is 16, not 8")]:
        with pytest.raises(RealssaError, match=named):
            carry_out(planned(demo_set, "2steps", **change), tmp_path)
    with sole_writer(tmp_path), pytest.raises(RealssaError, match="Another run"):
        carry_out(planned(demo_set, "2steps"), tmp_path)
    (tmp_path / "run.json").unlink()
    with pytest.raises(RealssaError, match="already holds"):
        carry_out(planned(demo_set, "2steps"), tmp_path)
    assert run.checkpoint.stat().st_mtime_ns == written


def test_two_processes_train_as_one_with_twice_the_batch(demo_set, tmp_path):
    two = carry_out(planned(demo_set, "4steps", devices=2, batch_size=1, epoch_crops=4), tmp_path / "two")
    one = carry_out(planned(demo_set, "4steps", batch_size=2, epoch_crops=4), tmp_path / "one")
    for column in ("loss", "val_loss"):
        assert log(two)[column].tolist() == pytest.approx(log(one)[column].tolist(), abs=1e-3)


def test_pretrained_lips_stay_frozen(demo_set, tmp_path):
    donor = models.create("tiny")
    models.save(donor, tmp_path / "donor.safetensors")
    for cached in (True, False):
        job = planned(demo_set, "2steps", lip_weights=str(tmp_path / "donor.safetensors"), cache_lips=cached)
        trained = models.load("tiny", carry_out(job, tmp_path / str(cached)).checkpoint)
        torch.testing.assert_close(trained.lip_encoder.state_dict(), donor.lip_encoder.state_dict(), rtol=0, atol=0)
        assert not job.objective.model.lip_encoder.training and job.objective.model.training
    assert all(parameter.requires_grad for parameter in planned(demo_set).objective.parameters())


@pytest.mark.parametrize("name", ["falcon", "tiny", f"{USERS}:Gain"])
def test_the_contrastive_loss_reaches_any_backbone(demo_set, name):
    job = planned(demo_set, model=name, contrastive=0.5)
    rng = np.random.default_rng(0)
    losses = job.objective.losses(collate([job.objective.cut(job.train[index], rng) for index in (0, 1)]), 0)
    assert losses["loss"].item() == pytest.approx((losses["reconstruction"] + 0.5 * losses["contrastive"]).item())
    losses["contrastive"].backward()
    backbone = [weight for key, weight in job.objective.model.named_parameters() if "speaker_head" not in key]
    assert sum(weight.grad is not None and bool(weight.grad.any()) for weight in backbone) > len(backbone) / 2


@pytest.fixture
def pretend(monkeypatch):
    """Make the demo set claim to be another kind of set."""

    def change(**claims):
        def load(path, split=None):
            data = realssa.load(path, split)
            data.__class__ = type(
                "Pretending", (type(data),), {key: property(lambda _, v=v: v) for key, v in claims.items()}
            )
            return data

        monkeypatch.setattr(planning, "load", load)

    return change


def test_what_the_data_allow(demo_set, pretend, capsys):
    job = planned(demo_set, None)
    assert job.budget.seconds == 60 and (job.train.split, job.val.split) == ("train", "val")
    pretend(has_near=False)
    assert planned(demo_set, contrastive=1).recipe.contrastive == 0 and "no near talkers" in capsys.readouterr().err
    for claims, message in [
        ({"demo": False}, "Give a --budget"),
        ({"splits": ("test",)}, "no train split"),
        ({"trainable": False, "has_reference": False}, "real recordings"),
    ]:
        pretend(**claims)
        with pytest.raises(RealssaError, match=message):
            planned(demo_set, None)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("tiny", {"lr": 0.1}, "lr is not a setting .*learning_rate"),
        ("tiny", {"batch_size": 0}, "batch_size = 0"),
        ("tiny", {"lip_weights": "nowhere"}, "nowhere is not a file"),
        (f"{USERS}:Misshapen", {}, r"returned \(2, 1, 6400\)"),
        (f"{USERS}:Diverging", {}, "not finite"),
        (f"{USERS}:Unchanged", {}, "no weights to train"),
    ],
)
def test_refusals_name_the_cause(demo_set, tmp_path, name, settings, message):
    with pytest.raises(RealssaError, match=message):
        carry_out(planned(demo_set, "40steps", name, **settings), tmp_path)
    assert not (tmp_path / "model.safetensors").exists()
