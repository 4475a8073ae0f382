"""Training in processes of their own: killed, on several devices, and on two machines that meet on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
import torch

from realssa import RealssaError
from realssa.training import read_run, train
from realssa.training.devices import training_devices
from tests.conftest import ROOT
from tests.training.trials import GAIN, STEADY, USERS, as_words, last_weights, log, planned

SETTINGS = {"epoch_crops": 12, "batch_size": 3, "stop_patience": 99}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def start(data, folder, model, launcher=(), env=None):
    words = ["train", "--model", model, "--data", data, "--out", folder, "--budget", "60steps", "--device", "cpu"]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads()), "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen(
        [sys.executable, *launcher, "-m", "realssa", *words, *as_words(SETTINGS)],
        cwd=ROOT,
        env=os.environ | threads | (env or {}),
    )


def kill_once_saved(processes, folder):
    while not (folder / "progress.json").exists() and all(process.poll() is None for process in processes):
        time.sleep(0.005)
    for process in processes:
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            each.send_signal(signal.SIGKILL)
        process.wait()
    assert not read_run(folder).progress.finished


def test_a_killed_run_resumes_to_the_same_weights(demo_set, tmp_path):
    kill_once_saved([start(demo_set, tmp_path / "killed", GAIN)], tmp_path / "killed")
    resumed, straight = (train(planned(demo_set, "60steps", **SETTINGS), tmp_path / name) for name in ("killed", "b"))
    assert torch.equal(last_weights(resumed.folder), last_weights(straight.folder))
    assert log(resumed).drop(columns="seconds").equals(log(straight).drop(columns="seconds"))


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback")
def test_two_machines_killed_under_torchrun_resume_under_slurm_and_train_as_one(demo_set, tmp_path):
    """The batch of three is shared unevenly, and the second machine does not see the first one's disk."""
    folders, port = [tmp_path / "first", tmp_path / "second"], free_port()
    torchrun = f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port} --node-rank"
    nodes = [start(demo_set, folders[node], STEADY, [*torchrun.split(), str(node)]) for node in (0, 1)]
    kill_once_saved(nodes, folders[0])
    job = {"SLURM_NTASKS": "2", "SLURM_NNODES": "2", "SLURM_NTASKS_PER_NODE": "1", "SLURM_LOCALID": "0"}
    job |= {"SLURM_STEP_ID": "0", "SLURM_NODELIST": "127.0.0.1", "MASTER_PORT": str(free_port())}
    nodes = [
        start(demo_set, folders[node], STEADY, env=job | {"SLURM_PROCID": str(node), "SLURM_NODEID": str(node)})
        for node in (0, 1)
    ]
    assert [node.wait(300) for node in nodes] == [0, 0] and not folders[1].exists()

    two, one = read_run(folders[0]), train(planned(demo_set, "60steps", STEADY, **SETTINGS), tmp_path / "one")
    assert two.progress.processes == 2 and two.progress.finished
    torch.testing.assert_close(last_weights(two.folder), last_weights(one.folder), atol=1e-4, rtol=0)
    for column in ("loss", "val_loss"):
        assert log(two)[column].tolist() == pytest.approx(log(one)[column].tolist(), abs=1e-3, nan_ok=True)


def test_an_error_of_several_devices_on_one_machine_reaches_the_user_as_one_line(demo_set, tmp_path):
    with pytest.raises(RealssaError, match=r"^The gradient was not finite for 3 steps[^\n]*$"):
        train(planned(demo_set, "3steps", f"{USERS}:Diverging", devices=2), tmp_path)


def test_a_slurm_script_is_one_process_until_it_calls_srun(monkeypatch):
    for name, value in {"SLURM_NTASKS": "8", "SLURM_NNODES": "2", "SLURM_PROCID": "0", "ENVIRONMENT": "BATCH"}.items():
        monkeypatch.setenv(name, value)
    assert training_devices("cpu", None, 32).size == 1
    monkeypatch.setenv("SLURM_STEP_ID", "0")
    assert training_devices("cpu", None, 32) == ("cpu", (0, 1, 2, 3), 2, "srun")
