"""A real Dask scheduler and two workers, as processes on loopback."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path


def wait_for(condition, process):
    """Until `condition()` holds, during which `process` must stay alive."""
    deadline = time.monotonic() + 600
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def dask_cluster(folder):
    """Yields the scheduler's address, and the worker processes."""
    address_file = folder / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            command = [Path(sys.executable).with_name("dask"), *arguments, *local, "--scheduler-file", address_file]
            process = stack.enter_context(subprocess.Popen(command, cwd=folder))
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0")
        workers = [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        wait_for(lambda: address_file.exists() and address_file.read_text().endswith("}"), scheduler)
        yield json.loads(address_file.read_text())["address"], workers
