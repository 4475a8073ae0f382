import json
import pickle
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch

import realssa
from realssa import RealssaError
from realssa.storage.atomic import sole_writer
from realssa.training import read_run, resuming, run_folder, run_of, train
from realssa.training.crops import ExampleStream
from realssa.training.losses import negative_si_snr
from realssa.training.recipe import TrainingRecipe
from realssa.training.separation import SeparationCut
from tests.training.trials import USERS, last_weights, log, planned, weights

FORMAT_1 = Path(__file__).parent / "format_1"


def in_own_folder(plan, parent):
    return train(plan, run_folder(plan, parent))


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("settings", [{}, {"precision": "fp16", "crops_per_pass": 1}, {"mixing": "fresh"}])
def test_a_run_resumes_in_the_middle_of_an_epoch(demo_set, tmp_path, stop_at, settings):
    def plan():
        return planned(demo_set, "8steps", epoch_crops=6, contrastive=1, **settings)

    resumed, straight = train(plan(), stop_at(4, plan(), tmp_path / "a")), train(plan(), tmp_path / "b")
    assert torch.equal(last_weights(resumed.folder), last_weights(straight.folder))
    assert log(resumed).drop(columns="seconds").equals(log(straight).drop(columns="seconds"))
    assert log(resumed).step.tolist() == [3, 6, 8]


def test_a_damaged_or_pickled_state_is_refused(demo_set, tmp_path, stop_at):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    state = stop_at(2, planned(demo_set), tmp_path) / "state.pt"
    flipped = bytearray(state.read_bytes())
    flipped[flipped.index(b"steps")] ^= 1
    torch.save({"format": 1, "progress": Touch()}, state)
    for content in (state.read_bytes(), pickle.dumps(Touch()), bytes(flipped), b""):
        state.write_bytes(content)
        with pytest.raises(RealssaError, match=r"state\.pt is damaged"):
            train(planned(demo_set), tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_folder_keeps_its_run(demo_set, tmp_path):
    train(planned(demo_set, "2steps", "tiny"), tmp_path)
    (tmp_path / "state.pt").unlink()
    before = files(tmp_path)
    train(planned(demo_set, "2 Steps", " TINY", hidden=16), tmp_path)
    for budget, change, named in [
        ("2steps", {"seed": 1}, "seed is 0, not 1"),
        ("2steps", {"hidden": 8}, "hidden is 16, not 8"),
        ("1steps", {}, "only a larger budget"),
        ("3steps", {}, "lacks the state.pt"),
    ]:
        with pytest.raises(RealssaError, match=named):
            train(planned(demo_set, budget, "tiny", **change), tmp_path)
    with sole_writer(tmp_path), pytest.raises(RealssaError, match="Another run"):
        train(planned(demo_set, "2steps", "tiny"), tmp_path)
    assert files(tmp_path) == before
    (tmp_path / "run.json").unlink()
    with pytest.raises(RealssaError, match=r"holds log\.csv"):
        train(planned(demo_set, "2steps", "tiny"), tmp_path)


def test_a_larger_budget_goes_on_and_keeps_the_earlier_checkpoint(demo_set, tmp_path, stop_at):
    short = in_own_folder(planned(demo_set, "4steps"), tmp_path / "runs")
    shutil.copytree(short.folder, tmp_path / "out")
    before = files(short.folder)
    beside = in_own_folder(planned(demo_set, "9steps"), tmp_path / "runs")
    stop_at(6, planned(demo_set, "9steps"), tmp_path / "out")
    in_place = train(planned(demo_set, "9steps"), tmp_path / "out")

    (kept,) = in_place.folder.glob("earlier/*/model.safetensors")
    assert files(short.folder) == before and weights(run_of(kept)) == weights(short) != weights(beside)
    assert log(beside).iloc[: len(log(short))].equals(log(short)) and str(beside.exact_budget) == "4steps-then-9steps"
    repeated = train(planned(demo_set, str(beside.exact_budget)), tmp_path / "repeated")
    assert weights(beside) == weights(in_place) == weights(repeated)
    assert repeated.exact_budget == beside.exact_budget


def test_a_timed_run_that_goes_on_repeats_from_its_steps(demo_set, tmp_path):
    first = train(planned(demo_set, "0.4s"), tmp_path / "run")
    longer = train(planned(demo_set, f"{first.progress.seconds + 0.15:.2f}s"), tmp_path / "run")
    assert longer.progress.steps > first.progress.steps and longer.exact_budget.earlier == (first.exact_budget,)
    assert weights(train(planned(demo_set, str(longer.exact_budget)), tmp_path / "again")) == weights(longer)


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """A user's model and loss, each with a helper. `edit(name, value)` changes a helper, as before a new command."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("own_model.py").write_text(
        f"import model_helper\nfrom {USERS} import Gain\n\ndef build():\n    return Gain(model_helper.VALUE)\n"
    )
    Path("own_loss.py").write_text(
        f"import loss_helper\nfrom {USERS} import l1\n\ndef loss(*given):\n    return loss_helper.VALUE * l1(*given)\n"
    )

    def forget():
        for name in ("own_model", "own_loss", "model_helper", "loss_helper"):
            sys.modules.pop(name, None)

    def change(name, value):
        Path(f"{name}.py").write_text(f"VALUE = {value}\n")
        forget()

    change("model_helper", 9)
    change("loss_helper", 1)
    yield change
    forget()


def own(data, budget="4steps", **settings):
    return planned(data, budget, "own_model:build", loss="own_loss:loss", **settings)


@pytest.mark.parametrize(("helper", "first"), [("model_helper", 9), ("loss_helper", 1)])
def test_changed_code_gives_a_new_run_and_loses_nothing(demo_set, tmp_path, edit, helper, first):
    old, in_place = in_own_folder(own(demo_set), tmp_path / "runs"), train(own(demo_set), tmp_path / "out")
    before = files(old.folder)
    edit(helper, 3)
    new, again = in_own_folder(own(demo_set), tmp_path / "runs"), train(own(demo_set), tmp_path / "out")
    assert weights_of(new) == weights_of(again) != weights_of(old) and files(old.folder) == before
    (kept,) = in_place.folder.glob("earlier/*")
    assert weights_of(read_run(kept)) == weights_of(old)
    edit(helper, f"{first}  # as it was")
    assert run_folder(own(demo_set), tmp_path / "runs") == old.folder


def weights_of(run):
    return last_weights(run.folder).tolist()


def test_an_unfinished_run_says_what_changed_and_goes_on_if_told(
    demo_set, tmp_path, edit, stop_at, capsys, monkeypatch
):
    monkeypatch.setattr(resuming, "LONG_RUN_S", 0)
    folder = stop_at(2, own(demo_set), run_folder(own(demo_set), tmp_path / "runs"))
    edit("loss_helper", 2)
    way_out = "changed since: loss_helper.*--set changed_code=continue"
    with pytest.raises(RealssaError, match=way_out):
        train(own(demo_set), folder)
    assert stop_at(1, own(demo_set), run_folder(own(demo_set), tmp_path / "runs")) != folder
    assert re.search(way_out, capsys.readouterr().err)
    run = in_own_folder(own(demo_set, changed_code="continue"), tmp_path / "runs")
    assert run.folder == folder and run.progress.code_changes == ["loss_helper"]
    assert "Resuming from step 2." in capsys.readouterr().err
    edit("loss_helper", 3)
    with pytest.raises(RealssaError, match=way_out):
        train(own(demo_set, "6steps"), folder)
    assert str(in_own_folder(own(demo_set, "7steps"), tmp_path / "runs").exact_budget) == "7steps"
    assert str(train(own(demo_set, "6steps", changed_code="continue"), folder).exact_budget) == "4steps-then-6steps"


def test_our_own_code_is_part_of_a_runs_identity(demo_set):
    stored, fresh = (planned(demo_set, model="tiny", mixing=kind).identity.code for kind in ("stored", "fresh"))
    assert {"realssa.models.tiny", "realssa.training.loop", "realssa.training.losses"} <= stored.keys()
    assert "realssa.simulation.renderer" in fresh.keys() - stored.keys() and "realssa.models.ctcnet" not in stored


@pytest.fixture
def format_1_run(demo_set, tmp_path, monkeypatch):
    """Seven of twelve steps in batches of four, by realssa 0.1.0, and now said to be on this set."""
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    (record,) = tmp_path.glob("*/run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"data": realssa.load(demo_set).fingerprint}))
    yield record.parent
    sys.modules.pop("old_model", None)


def as_in_format_1(data, budget="12steps"):
    return planned(data, budget, "old_model:Filter", epoch_crops=16, batch_size=None)


def test_an_unfinished_run_of_format_1_resumes_with_the_same_command(demo_set, format_1_run, tmp_path, stop_at):
    plan, saved = as_in_format_1(demo_set), torch.load(format_1_run / "state.pt", weights_only=True)["tensors"]
    before = weights(run_of(format_1_run / "model.safetensors"))
    assert run_folder(plan, tmp_path) == format_1_run
    stop_at(9, as_in_format_1(demo_set), format_1_run)
    run = in_own_folder(as_in_format_1(demo_set), tmp_path)
    assert run.folder == format_1_run and log(run).step.tolist() == [4, 8, 12] and "--set=batch_size=4" in run.options
    assert [weights(read_run(kept)) for kept in format_1_run.glob("earlier/*")] == [before]

    model, stream = plan.objective.model, ExampleStream(plan.train, 0, fresh=False)
    as_begun = SeparationCut(TrainingRecipe(vary_speakers=False))
    plan.objective.load_state_dict(saved["weights"])
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.load_state_dict(saved["optimizer"])
    for step, share in zip(range(7, 12), [1, 1, 0.75, 0.5, 0.25], strict=True):
        pairs = [stream[index] for index in range(4 * step, 4 * step + 4)]
        batch = torch.utils.data.default_collate([as_begun(example, 10, rng) for example, rng in pairs])
        optimizer.zero_grad()
        negative_si_snr(model(batch["mixture"], None), batch["target"]).mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.param_groups[0]["lr"] = 1e-3 * share
        optimizer.step()
    torch.testing.assert_close(last_weights(run.folder), torch.nn.utils.parameters_to_vector(model.parameters()))
    assert train(as_in_format_1(demo_set, "14steps"), format_1_run).progress.steps == 14


def test_a_run_of_format_1_knows_that_its_model_was_edited(demo_set, format_1_run, tmp_path):
    with (tmp_path / "old_model.py").open("a") as file:
        file.write("GAIN = 2\n")
    assert run_folder(as_in_format_1(demo_set), tmp_path) != format_1_run
    anew = train(as_in_format_1(demo_set, "1steps"), format_1_run)
    assert anew.identity.recipe["batch_size"] == 32 and read_run(*format_1_run.glob("earlier/*")).progress.steps == 7


def test_a_run_begun_before_speakers_were_varied_goes_on_without_that(demo_set, tmp_path, stop_at):
    plain = train(planned(demo_set, vary_speakers=False), tmp_path / "plain")
    record = stop_at(3, planned(demo_set, vary_speakers=False), tmp_path / "old") / "run.json"
    identity = json.loads(record.read_text())
    del identity["recipe"]["vary_speakers"]
    record.write_text(json.dumps(identity))
    with pytest.raises(RealssaError, match="vary_speakers"):
        train(planned(demo_set, vary_speakers=True), record.parent)
    assert torch.equal(last_weights(train(planned(demo_set), record.parent).folder), last_weights(plain.folder))
    assert not torch.equal(last_weights(train(planned(demo_set), tmp_path / "new").folder), last_weights(plain.folder))
