"""The logic of the GPU's fast paths, on a CPU: real bf16, a cheap compiler, and a stand-in for the graph's capture."""

from unittest import mock

import pytest
import torch

from realssa import models
from realssa.models import graphs
from realssa.training import memory, speedups, step, train
from realssa.training.optimising import Optimisation
from realssa.training.recipe import TrainingRecipe
from realssa.training.separation import Separation
from realssa.training.team import Team
from tests.models.capture import SMALL, as_on_a_gpu, graph_breaks, small, stays_on_device
from tests.training.trials import STEADY, USERS, last_weights, log, planned


def objective_and_batch(name, device, frozen=False, **settings):
    model = small(name)
    if frozen:
        model.lip_encoder.freeze()
    recipe = TrainingRecipe(**models.describe(name).training | {"contrastive": 1.0} | settings)
    objective = as_on_a_gpu(Separation(model, recipe, recipe.hooks(), most_near=2).to(device)).train()
    batch = {key: torch.randn(2, *shape, 3200) for key, shape in {"mixture": (), "target": (), "near": (2,)}.items()}
    batch |= {"mouth": torch.zeros(2, 5, 96, 96, dtype=torch.uint8), "epoch": torch.tensor(3.0)}
    batch |= {"lips": torch.randn(2, 5, model.lip_encoder.width)} if frozen else {}
    return objective, {key: value.to(device) for key, value in batch.items()}


def whole_step(name, **settings):
    """On tensors without values, which the host can neither read nor wait for. Adam's kernel has no such form."""
    objective, batch = objective_and_batch(name, "meta", **settings)
    kernel = mock.Mock()
    fused = mock.patch.multiple(torch, _fused_adam_=kernel, _fused_adamw_=kernel)
    with fused, mock.patch("torch.optim.adam._device_dtype_check_for_fused"):
        optimisation = Optimisation(objective.parameters(), objective.recipe, objective.recipe.hooks())
        run = step.Step(objective, optimisation, Team(torch.device("cpu")), batch_size=2, crops_per_pass=2)
        with stays_on_device(), optimisation.at(0, 10):
            values = run(batch)
    assert optimisation.capturable and all(value.is_meta for value in values.values())
    (call,) = kernel.call_args_list
    assert call.kwargs["lr"].is_meta and call.kwargs["found_inf"].is_meta
    assert len(call.args[0]) > len(optimisation.parameters) / 2


@pytest.mark.parametrize("name", SMALL)
def test_no_models_step_waits_for_the_host(name):
    whole_step(name)


@pytest.mark.parametrize(
    ("name", "frozen", "loss"),
    [("falcon", True, "si_snr"), ("tiny", False, "snr"), ("tiny", True, "dolphin"), ("tiny", True, "snr_with_silence")],
)
def test_the_objective_around_a_model_is_one_graph(name, frozen, loss):
    """The models' own forward passes are traced with the models."""
    whole_step(name, frozen=frozen, loss=loss)
    objective, batch = objective_and_batch(name, "cpu", frozen, loss=loss)
    with torch.autocast("cpu", torch.bfloat16):
        assert graph_breaks(objective.losses, batch) == []


def capture_by_calling(call):
    """As a graph does, a replay reads the same input tensors, and overwrites the same outputs."""
    outputs = call()

    def replay():
        for name, value in call().items():
            outputs[name].copy_(value)

    return replay, outputs


@pytest.fixture
def run_with(demo_set, tmp_path, monkeypatch):
    """Train with the speed-ups that a GPU would try."""
    monkeypatch.setattr(graphs, "capture", capture_by_calling)
    monkeypatch.setattr(step, "COMPILE_BACKEND", "eager")

    def run(*wanted, model=f"{USERS}:Normed", **settings):
        monkeypatch.setattr(speedups, "wanted_speedups", lambda *_: list(wanted))
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return train(planned(demo_set, "5steps", model, **{"speedup": "compiled"} | settings), folder)

    return run


@pytest.mark.parametrize("settings", [{}, {"optimizer": "torch.optim:RMSprop", "crops_per_pass": 1}])
def test_checked_speedups_leave_no_trace_in_the_weights(run_with, settings):
    plain, fast = run_with(**settings), run_with("kernels", "compiled", "graphs", **settings)
    assert fast.progress.speedups == ["kernels", "compiled", "graphs"] and plain.progress.speedups == []
    assert torch.equal(last_weights(fast.folder), last_weights(plain.folder))
    assert log(fast).loss.equals(log(plain).loss)


def test_bf16_passes_the_check_and_trains_to_nearly_the_same_score(run_with):
    plain, low = (run_with(*wanted, model="tiny") for wanted in ((), ("bf16", "graphs")))
    assert low.progress.speedups == ["bf16", "graphs"] and not log(low).loss.equals(log(plain).loss)
    assert log(low).val_si_snri.tolist() == pytest.approx(log(plain).val_si_snri.tolist(), abs=0.1)


def test_a_model_that_bf16_spoils_stays_in_float32(run_with, capsys):
    run = run_with("bf16", model=f"{USERS}:Brittle")
    assert run.progress.precision == "fp32" and "Going on without bf16" in capsys.readouterr().err


def faulty_compiler(fault):
    def backend(graph, examples):
        if fault == "crash":
            raise RuntimeError("no compiler here")
        wrong = {
            "value": lambda x: x + 0.5,
            "gradient": lambda x: x.detach() + 1.5 * (x - x.detach()),
            "nan": lambda x: x * torch.nan,
        }[fault]
        return lambda *inputs: [wrong(x) if x.requires_grad else x for x in graph(*inputs)]

    return backend


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("crash", "no compiler here"),
        ("value", "its loss differs"),
        ("gradient", "its gradient differs"),
        ("nan", "nan"),
    ],
)
def test_a_faulty_compiler_is_reported_and_left_out(run_with, monkeypatch, capsys, fault, said):
    monkeypatch.setattr(step, "COMPILE_BACKEND", faulty_compiler(fault))
    plain, run = run_with(clip_norm=0.01), run_with("compiled", "graphs", clip_norm=0.01)
    assert said in capsys.readouterr().err.partition("Going on without compilation")[2]
    assert run.progress.speedups == ["graphs"] and torch.equal(last_weights(run.folder), last_weights(plain.folder))


def test_a_failed_capture_and_a_model_that_draws_in_python_go_without_graphs(run_with, monkeypatch, capsys):
    assert run_with("graphs", model=f"{USERS}:LayerDrop").progress.speedups == []
    assert "draws or counts in Python" in capsys.readouterr().err
    monkeypatch.setattr(graphs, "capture", mock.Mock(side_effect=RuntimeError("called a synchronizing operation")))
    assert run_with("graphs").progress.speedups == [] and "synchronizing" in capsys.readouterr().err


def test_only_a_long_run_compiles_unasked(run_with, monkeypatch, capsys):
    assert run_with("compiled", speedup="auto").progress.speedups == [] and "would not pay" in capsys.readouterr().err
    monkeypatch.setattr("realssa.training.loop.TrainingLoop._left_s", lambda *_: 3600)
    assert run_with("compiled", speedup="auto").progress.speedups == ["compiled"]


def test_a_gpu_tries_everything_unless_told_and_a_cpu_nothing(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    for device, settings, expected in [
        ("cuda", {}, ["kernels", "bf16", "compiled", "graphs"]),
        ("cuda", {"speedup": "graphs", "precision": "fp16"}, ["kernels", "fp16", "graphs"]),
        ("cuda", {"speedup": "none", "precision": "fp32"}, []),
        ("cpu", {}, []),
        ("cpu", {"precision": "bf16"}, ["bf16"]),
    ]:
        assert speedups.wanted_speedups(TrainingRecipe(**settings), torch.device(device)) == expected


def test_the_memory_of_a_crop_is_what_autograd_keeps():
    class Squares(torch.nn.Linear):
        def losses(self, batch):
            return self(batch["x"]).exp().square()  # keeps x, and the exponential once for two uses

    assert memory.kept_bytes(Squares(100, 30), {"x": torch.ones(8, 100)}) == [400, 120]


def test_short_memory_accumulates_to_the_same_weights(run_with, monkeypatch):
    whole = run_with(model=STEADY, batch_size=5)
    monkeypatch.setattr(memory, "free_bytes", lambda *_: 150_000 * 3)
    parted = run_with(model=STEADY, batch_size=5)
    assert 1 <= parted.progress.crops_per_pass < whole.progress.crops_per_pass == 5 and not parted.progress.recomputed
    torch.testing.assert_close(last_weights(parted.folder), last_weights(whole.folder))
    assert f"--set=crops_per_pass={parted.progress.crops_per_pass}" in parted.options


def test_a_model_recomputes_only_when_one_crop_does_not_fit(demo_set, tmp_path, monkeypatch):
    def run(name):
        return train(planned(demo_set, "1steps", "av-dprnn", crops_per_pass=1, **SMALL["av-dprnn"]), tmp_path / name)

    roomy = run("roomy")
    monkeypatch.setattr(memory, "free_bytes", lambda *_: 1000)
    short = run("short")
    assert short.progress.recomputed and not roomy.progress.recomputed
    assert log(short).gradient_norm.item() == pytest.approx(log(roomy).gradient_norm.item(), rel=1e-4)


def test_running_out_of_memory_halves_the_pass_and_at_last_is_the_machines_fault(run_with, monkeypatch):
    rehearse = step.Step.rehearse

    def with_room_for(crops):
        def limited(self, batch):
            if self._crops_per_pass > crops:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return rehearse(self, batch)

        monkeypatch.setattr(step.Step, "rehearse", limited)

    with_room_for(3)
    assert run_with("graphs", batch_size=8).progress.crops_per_pass == 2
    with_room_for(0)
    with pytest.raises(MemoryError):
        run_with("graphs")


def test_a_jobs_memory_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "job/task").mkdir(parents=True)
    for name, text in {"own": "0::/job/task", "job/memory.max": "4000", "job/task/memory.max": "max"}.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_OWN_GROUP", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.free_bytes(torch.device("cpu"), processes_here=2) == 1000
