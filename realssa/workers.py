"""Parallel work through joblib, on this machine's cores or on a Dask cluster."""

import importlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import Any

import joblib

from realssa.errors import RealssaError
from realssa.process import tune_process
from realssa.terminal import progress


@contextmanager
def workers(jobs: int | None = None, scheduler: str | None = None) -> Iterator[None]:
    """Choose where `parallel_map` runs inside the block: `jobs` local processes (default: all cores), or Dask."""
    if scheduler is None:
        with joblib.parallel_config(n_jobs=jobs or -1):
            yield
        return
    if jobs is not None:
        raise RealssaError("With --scheduler, the cluster decides how many workers there are. Leave out --jobs.")
    try:
        from distributed import Client

        client = Client(scheduler, timeout=10)
    except ImportError:
        raise RealssaError("--scheduler needs Dask. Install realssa with its `cluster` extra.") from None
    except (OSError, ValueError) as error:
        raise RealssaError(f"No Dask scheduler answers at {scheduler} ({error}). Check the address.") from None
    with client, joblib.parallel_config(backend="dask", n_jobs=-1, wait_for_workers_timeout=120):
        yield


def parallel_map[Result](
    function: Callable[..., Result], arguments: Iterable[Sequence[Any]], description: str, total: int
) -> Iterator[Result]:
    """Yield `function(*each)` in order, with a progress bar. Outside `workers`, or for one task, it runs here."""
    yield from progress(_started(function, arguments, n_jobs=1 if total <= 1 else None), description, total)


def start_map[Result](function: Callable[..., Result], arguments: Iterable[Sequence[Any]]) -> Iterator[Result]:
    """As `parallel_map`, without a bar. The workers begin on every task now, and the caller is free meanwhile."""
    return _started(function, arguments, pre_dispatch="all")


@contextmanager
def workers_importing(*modules: str) -> Iterator[None]:
    """While the block runs, the workers start and import these modules, which they would otherwise do after it."""
    count = joblib.effective_n_jobs(None)
    started = start_map(_import, [modules] * count) if modules and count > 1 else ()
    try:
        yield
    finally:
        list(started)


def _import(*modules: str) -> None:
    for module in modules:
        importlib.import_module(module)


def _started[Result](
    function: Callable[..., Result], arguments: Iterable[Sequence[Any]], **options: Any
) -> Iterator[Result]:
    run = joblib.Parallel(return_as="generator", initializer=start_worker, initargs=(os.getpid(),), **options)
    return _naming_a_death(run(joblib.delayed(function)(*each) for each in arguments))


def _naming_a_death[Result](results: Iterable[Result]) -> Iterator[Result]:
    try:
        yield from results
    except BrokenExecutor:
        raise RealssaError(
            "A worker process was killed, perhaps for lack of memory. Run the command again with fewer --jobs."
        ) from None


def start_worker(parent: int) -> None:
    """Ctrl-C is for the parent, which stops its workers. If it is killed, they must not write on beside a new run."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    tune_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """PyTorch has `count` threads inside the block, or as many as now, and afterwards as many as before."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
