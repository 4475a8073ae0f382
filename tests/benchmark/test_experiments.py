"""Seeds, grids, several sets, experiment files, their spreading, and verifying a row."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

import realssa
from realssa import RealssaError, models
from realssa.benchmark.experiment import parse_grid, read_experiment
from realssa.benchmark.planning import entrants_of
from realssa.benchmark.results import read_result
from realssa.metrics import METRICS
from realssa.storage.folders import bundled
from tests.benchmark.benching import QUICK, SHORT, USERS, bench, current, here, results, run, sets, write_module
from tests.cluster import dask_cluster
from tests.conftest import ROOT
from tests.models.capture import SMALL

__all__ = ["here", "sets"]
FILTER = f"{USERS}:Filter"
SHIPPED = sorted(path.stem for path in (bundled("eval") / "experiments").glob("*.toml"))


def checkpoints(folder="runs"):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/model.safetensors")}


def test_seeds_and_a_grid_give_every_run_and_a_row_for_each_point(here):
    bench(f"--model {FILTER} --name mine --data small --grid taps=1,3 --seed 0 --seed 1 --seed 1", QUICK)
    runs = [each.record.run for each in results()]
    assert sorted((run.label, run.seed, run.settings["model"]["taps"]) for run in runs) == [
        (f"mine, taps={taps}", seed, taps) for taps in (1, 3) for seed in (0, 1)
    ]
    assert len({run.checkpoint_sha256 for run in runs}) == 4
    assert len({run.series for run in runs}) == len({(run.series, run.label) for run in runs}) == 2


def test_each_training_set_meets_each_test_set_and_trains_once(here):
    run("generate --count 14 --seed 5 --out second", *SHORT)
    bench(f"--model {FILTER} --data small --data second", QUICK)
    trained = checkpoints()
    assert {(each.record.run.trained_on_name, each.record.data.name) for each in results()} == {
        ("small", "small"),
        ("second", "second"),
    }
    bench(f"--model {FILTER} --data small --data second --test small --test second --test one", QUICK)
    scores = realssa.read_results("runs").query("model == @FILTER")
    sizes = {name: len(realssa.load(name, "test")) for name in ("small", "second", "one")}
    assert scores.groupby(["trained_on", "test_set"]).size().to_dict() == {
        (train, test): size for train in ("small", "second") for test, size in sizes.items()
    }
    assert checkpoints() == trained and len(trained) == 2


@given(
    st.lists(st.integers(-9, 9) | st.booleans() | st.sampled_from(["snr", "a-b", 0.5]), min_size=1),
    st.sampled_from([",", " , "]),
)
def test_a_grids_values_keep_their_types(values, comma):
    parsed = parse_grid([f"Key = {comma.join(str(each).lower() for each in values)}"])["key"]
    assert [(type(each), each) for each in parsed] == [(type(each), each) for each in values]


EXPERIMENT = f"""
Model = "{FILTER}"
data = "small"
budget = "9steps"
metrics = ["si_snri"]
[set]
crop_s = 0.4
batch_size = 2
loaders = 0
model.taps = 5

[[rows]]
grid = {{ learning_rate = [0.1, 0.2] }}

[[rows]]
name = "short"
set = {{ model.taps = 1 }}
"""


def test_a_file_in_shards_and_a_rerun_does_only_what_is_missing(here):
    Path("mine.toml").write_text(EXPERIMENT)
    command = "--experiment mine.toml --budget 1steps"
    bench(command, "--shard 1/2")
    first = checkpoints()
    assert len(first) == 2 and not results(kind="reference")
    bench(command)
    assert first.items() < checkpoints().items() and len(results(kind="reference")) == 3
    found = {run.label: (run.steps, run.settings["model"]["taps"]) for run in (each.record.run for each in results())}
    assert found == {f"{FILTER}, learning_rate=0.1": (1, 5), f"{FILTER}, learning_rate=0.2": (1, 5), "short": (1, 1)}


@pytest.mark.parametrize(
    ("text", "message"),
    [("modl = 'tiny'", "modl is not a setting"), ("seed = -1", "seed"), ("[[rows]]\nseed = 1", "rows.0.seed")],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(RealssaError, match=f"bad.toml: {message}"):
        read_experiment(tmp_path / "bad.toml")


@pytest.mark.slow
def test_runs_spread_over_devices_give_the_same_weights(here, monkeypatch):
    """Two processes on the CPU stand in for two GPUs. The one that fails does not stop the other."""
    command = f"--model {FILTER} --data small {QUICK} --set threads=1"
    bench(command, "--out alone")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr("realssa.benchmark.spreading._devices", lambda _: ["cpu", "cpu"])
    with pytest.raises(RealssaError, match=r"Misshapen on small, seed 0 failed; see .*\.log.*Misshapen returned"):
        bench(command, f"--model {USERS}:Misshapen")
    assert current().record.run.checkpoint_sha256 == current("alone").record.run.checkpoint_sha256
    assert len(list(Path("runs/logs").iterdir())) == 3 and len(results(kind="reference")) == 3


@pytest.mark.slow
def test_runs_spread_over_dask(here, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with dask_cluster(tmp_path_factory.mktemp("cluster")) as (address, _):
        run(
            f"bench --model {FILTER} --data small --seed 0 --seed 1 --scheduler {address} --metrics si_snri --out runs",
            QUICK,
        )
    assert sorted(each.record.run.seed for each in results()) == [0, 1]
    assert sum("is trained" in log.read_text() for log in Path("runs/logs").iterdir()) == 2


@pytest.fixture(scope="module")
def toy_runs(tmp_path_factory):
    """The experiments share their runs, as in real use."""
    return tmp_path_factory.mktemp("toy-runs")


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_each_of_the_papers_experiments_runs_at_toy_size(here, monkeypatch, toy_runs, name):
    """Small networks take one step on the demo corpus. Random lip encoders and weights stand in for published ones."""
    shipped = read_experiment(name)
    assert set((shipped.metrics or "sdr").split(",")) <= {*METRICS, "dnsmos"}
    rows = []
    for entrant in entrants_of(shipped.with_options({"data": ["small"], "test": ["one"]})):
        model, request = entrant.request.model, entrant.request
        if entrant.checkpoint:
            assert models.describe(model).released
            models.save(models.create(model, lip_encoder="small", **SMALL[model]), f"{model}.safetensors")
            rows.append({"model": model, "checkpoint": f"{model}.safetensors"})
            continue
        encoder, settings = request.lip_encoder or "small", SMALL[model] | request.overrides
        if request.lip_encoder:
            settings["lip_weights"] = f"{encoder}.safetensors"
            models.save(models.create("tiny", lip_encoder=encoder), settings["lip_weights"])
        settings |= {"crop_s": 0.2, "batch_size": 1, "loaders": 0, "cache_lips": False}
        rows.append({"model": model, "budget": "1steps", "lip_encoder": encoder, "set": settings})
    Path("toy.toml").write_text(tomlkit.dumps({"rows": rows}))
    if not (toy_runs / "toy").exists():
        run("generate --count 3 --scene meeting --set target.length_s=[0.4,0.5] --jobs 1 --out", toy_runs / "toy")
    monkeypatch.setattr("realssa.benchmark.contenders.Contender.cost", None)

    bench("--experiment toy.toml --data", toy_runs / "toy", "--out", toy_runs / "runs")
    runs = [each.record.run for each in results(toy_runs / "runs") if each.items.si_snri.notna().all()]
    for row in rows:
        asked = {key: value for key, value in row.get("set", {}).items() if np.isscalar(value) and key != "loaders"}
        made = [run.settings["model"] | run.settings.get("training", {}) for run in runs if run.model == row["model"]]
        assert any(all(each.get(key, value) == value for key, value in asked.items()) for each in made), row


@pytest.fixture(scope="module")
def row(sets, tmp_path_factory):
    out = tmp_path_factory.mktemp("row")
    run(
        "bench --model tiny --metrics stoi --ablations blank --sweep offset=0,80 --jobs 1",
        QUICK,
        "--data",
        sets / "small",
        "--out",
        out,
    )
    return current(out).path


def published(row, *others):
    """A copy of the result's two files and of `others`, as a stranger would get them."""
    Path("row").mkdir()
    for path in (row, row.with_suffix(".result.json"), *others):
        shutil.copy(path, "row")
    return Path("row/scores.csv")


def edit_record(path, change):
    record = json.loads(path.with_suffix(".result.json").read_text())
    change(record)
    path.with_suffix(".result.json").write_text(json.dumps(record))


def test_a_row_is_verified_from_its_manifest_and_checkpoint(row, sets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    published(row, row.with_name("model.safetensors"), sets / "small" / "manifest.parquet")
    printed = run("verify row --jobs 1")
    for column in ("si_snri", "stoi", "si_snri_blank_lips", "si_snri at offset_ms=80", "seen_clip"):
        assert f"{column}: agrees" in printed
    assert [path.name for path in Path().iterdir()] == ["row"]


def test_a_row_with_raised_scores_does_not_agree(row, here):
    path = published(row, row.with_name("model.safetensors"))
    table = pd.read_csv(path)
    table.assign(si_snri=table.si_snri + 0.05).to_csv(path, index=False)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    edit_record(path, lambda record: record.update(scores_sha256=digest))
    edit_record(path, lambda record: record["descriptions"]["si_snri"].update(digits=0))
    printed = run("verify --jobs 1", path, fails=True)
    assert "si_snri: DIFFERS" in printed and "stoi: agrees" in printed


def test_verifying_takes_the_rows_own_weights_and_data(row, here, monkeypatch):
    path = published(row)
    with pytest.raises(RealssaError, match="Give its weights as --checkpoint"):
        run("verify", path)
    models.save(models.create("tiny"), "other.safetensors")
    with pytest.raises(RealssaError, match="checksum differs"):
        run("verify --checkpoint other.safetensors", path)
    with pytest.raises(RealssaError, match="is not the test set"):
        run("verify --data one --checkpoint", row.parent, path)

    Path("snapshot").mkdir()
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda _, name, **__: shutil.copy(row.with_name(name), "snapshot")
    )
    bench("--checkpoint hf://ann/tiny/model.safetensors --data small")
    assert current().record.run.steps == read_result(row).record.run.steps > 0
    assert "--checkpoint hf://ann/tiny/model.safetensors" in current().record.run.command
    assert "si_snri: agrees" in run("verify --jobs 1", current().path)


def test_verifying_imports_no_code_that_a_result_names(here):
    write_module("my_code", f"from {USERS} import Filter\ndef one(*signals):\n    return 1.0")
    bench("--model my_code:Filter --data small --metrics my_code:one", QUICK)
    path, source = current().path, Path("my_code.py").read_text()
    write_module("my_code", f"open('imported', 'w').close()\n{source}")
    with pytest.raises(RealssaError, match="only if you name it"):
        run("verify", path)
    assert not Path("imported").exists() and read_result(path).changed_code == ["my_code"]
    assert "one: not checked" in run("verify --jobs 1 --model my_code:Filter", path)
    assert "one: agrees" in run("verify --jobs 1 --model my_code:Filter --metrics my_code:one", path)
