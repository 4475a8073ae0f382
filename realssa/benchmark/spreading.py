"""Where an experiment's tasks run: here one after another, one on each GPU, or on a Dask cluster.

A task that runs elsewhere has a process of its own, `python -m realssa.benchmark.spreading`, which reads its `Errand`
from standard input and writes to a log.
"""

import os
import queue
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib

from realssa.benchmark.experiment import Experiment
from realssa.benchmark.runner import Benchmark
from realssa.errors import RealssaError
from realssa.process import keep_freed_memory, tune_process
from realssa.storage.settings import Strict
from realssa.terminal import console, counted
from realssa.training.devices import choose_devices
from realssa.training.runs import folder_name
from realssa.workers import parallel_map, workers


class Errand(Strict):
    """One task of an experiment, by its number, for another process."""

    experiment: Experiment
    task: int
    title: str
    working_folder: Path
    out: Path
    device: str
    jobs: int | None


def run_experiment(
    experiment: Experiment,
    out: Path,
    device: str = "auto",
    shard: tuple[int, int] = (1, 1),
    jobs: int | None = None,
    scheduler: str | None = None,
) -> list[str]:
    """Fill `out` with the results of part `shard` (I of N, from 1). Returns a message for each task that failed."""
    benchmark = Benchmark(experiment, out, device)
    with workers(jobs, scheduler):
        benchmark.check()
        numbers = range(shard[0] - 1, len(benchmark.tasks), shard[1])
        runs, devices = sum(number < len(benchmark.entrants) for number in numbers), _devices(benchmark)
        if scheduler and runs > 1:
            console.print(f"Sending {counted(runs, 'run')} to {scheduler}. Their logs are in {out / 'logs'}.")
            errands = [(_errand(benchmark, number, device, None),) for number in numbers]
            failures = list(parallel_map(_send, errands, "Running", len(errands)))
        elif runs >= len(devices) > 1:
            console.print(f"Spreading {runs} runs over {len(devices)} GPUs. Their logs are in {out / 'logs'}.")
            failures = _one_on_each(devices, benchmark, numbers, jobs)
        else:
            failures = [benchmark.carry_out(benchmark.tasks[number]) for number in numbers]
    return [failure for failure in failures if failure]


def _devices(benchmark: Benchmark) -> list[str]:
    """The GPUs that can each take a run. None if the runs say how many devices they want."""
    devices = choose_devices(benchmark.device)
    settings = {key for entrant in benchmark.entrants for key in entrant.request.overrides}
    if devices.kind == "cpu" or settings & {"devices", "training.devices"}:
        return []
    return [f"cuda:{index}" for index in devices.indices]


def _one_on_each(
    devices: Sequence[str], benchmark: Benchmark, numbers: Sequence[int], jobs: int | None
) -> list[str | None]:
    free = queue.SimpleQueue[str]()
    for device in devices:
        free.put(device)
    share = max(1, (jobs or joblib.cpu_count()) // len(devices))

    def run(number: int) -> str | None:
        errand = _errand(benchmark, number, free.get(), share)
        try:
            failure = _send(errand)
        finally:
            free.put(errand.device)
        console.print(f"{errand.title}: {'failed' if failure else 'done'}.")
        return failure

    with ThreadPoolExecutor(len(devices)) as threads:
        return list(threads.map(run, numbers))


def _errand(benchmark: Benchmark, number: int, device: str, jobs: int | None) -> Errand:
    task = benchmark.tasks[number]
    return Errand(
        experiment=benchmark.experiment,
        task=number,
        title=f"Reference rows of {task.name}" if isinstance(task, Path) else str(task),
        working_folder=Path.cwd(),
        out=benchmark.out.absolute(),
        device=device,
        jobs=jobs,
    )


def _send(errand: Errand) -> str | None:
    """Run the errand in a new process, and wait for it."""
    log = errand.out / "logs" / f"{folder_name(errand.title, errand.experiment.model_dump_json())}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    cores = {"OMP_NUM_THREADS": str(errand.jobs), "LOKY_MAX_CPU_COUNT": str(errand.jobs)} if errand.jobs else {}
    with log.open("ab") as file:
        status = subprocess.run(
            [sys.executable, "-m", __name__],
            input=errand.model_dump_json(exclude_unset=True).encode(),
            stdout=file,
            stderr=subprocess.STDOUT,
            cwd=errand.working_folder,
            env=os.environ | cores,
        ).returncode
    if status == 0:
        return None
    last_words = log.read_text(errors="replace").splitlines()[-1:] if status > 0 else ["Its process was killed."]
    return f"{errand.title} failed; see {log}. {' '.join(last_words)}"


def _run_errand() -> None:
    tune_process()
    keep_freed_memory()
    errand = Errand.model_validate_json(sys.stdin.buffer.read())
    benchmark = Benchmark(errand.experiment, errand.out, errand.device)
    try:
        with workers(errand.jobs):
            sys.exit(benchmark.carry_out(benchmark.tasks[errand.task]))
    except RealssaError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _run_errand()
