"""The processes that train one model together, on Lightning Fabric."""

import functools
import logging
import multiprocessing
import os
import random
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, distributed

from realssa.errors import RealssaError, is_out_of_memory
from realssa.process import keep_freed_memory, tune_process
from realssa.training.devices import Devices

if TYPE_CHECKING:
    from lightning.fabric import Fabric


class Team:
    """One process's view of the run. Without a `fabric` it is alone. The first process leads: it reads and writes."""

    def __init__(self, device: torch.device, fabric: "Fabric | None" = None) -> None:
        self.device, self._fabric = device, fabric
        self.rank, self.size = (fabric.global_rank, fabric.world_size) if fabric else (0, 1)
        self.leads = self.rank == 0

    def from_leader[Result](self, task: Callable[[], Result]) -> Result:
        """The leader does `task`. Every process gets its result, or its error."""
        if self._fabric is None or self.size == 1:
            return task()
        outcome: Any = None
        try:
            outcome = task() if self.leads else None
        except (RealssaError, OSError) as error:
            outcome = error
        with _reaching_the_others():
            outcome = self._fabric.broadcast(outcome)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def gathered[Result](self, value: Result) -> list[Result]:
        """Every process's `value`, by rank."""
        values = [value] * self.size
        if self.size > 1:
            with _reaching_the_others():
                distributed.all_gather_object(values, value)
        return values

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its sum over the processes. A GPU does not make the host wait."""
        with _reaching_the_others():
            for tensor in tensors if self.size > 1 else ():
                distributed.all_reduce(tensor)

    def follow_leader(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by the leader's."""
        with _reaching_the_others():
            for tensor in tensors if self.size > 1 else ():
                distributed.broadcast(tensor.detach(), 0)


@contextmanager
def _reaching_the_others() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise RealssaError(
            f"Another process of this run has stopped ({str(error).partition('. ')[0]}). "
            "Run the same command again to resume."
        ) from error


@contextmanager
def joined(devices: Devices) -> Iterator[Team]:
    """This process's team: those that a launcher started with it, or else itself alone on the first device."""
    with process_left_as_found():
        if not devices.launched:
            devices = devices._replace(indices=devices.indices[:1])
        fabric = _fabric(devices)
        try:
            with _reaching_the_others():
                fabric.launch()
            yield Team(fabric.device, fabric)
        finally:
            if devices.launched and distributed.is_initialized():
                distributed.destroy_process_group()


def spawn(devices: Devices, work: Callable[..., None], *arguments: Any) -> None:
    """Call `work(team, *arguments)` in a new process for each device. The first error for the user is raised here."""
    errors = multiprocessing.get_context("spawn").SimpleQueue()
    try:
        _fabric(devices).launch(functools.partial(_member, work=work, arguments=arguments, errors=errors))
    except (torch.multiprocessing.ProcessRaisedException, torch.multiprocessing.ProcessExitedException) as failure:
        if isinstance(failure, torch.multiprocessing.ProcessExitedException) and failure.signal_name:
            raise RealssaError(
                f"A training process was killed by {failure.signal_name}. Run the same command again to resume."
            ) from None
        if errors.empty():
            raise
        raise errors.get() from None


def _member(fabric: "Fabric", work: Callable[..., None], arguments: tuple[Any, ...], errors: Any) -> None:
    tune_process()
    keep_freed_memory()
    try:
        work(Team(fabric.device, fabric), *arguments)
    except Exception as error:
        if isinstance(error, RealssaError | OSError) or is_out_of_memory(error):
            errors.put(error)
        raise


def _fabric(devices: Devices) -> "Fabric":
    from lightning.fabric import Fabric  # it takes seconds to import
    from lightning.fabric.plugins import environments

    logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
    cluster: Any = environments.LightningEnvironment()
    if devices.launched == "torchrun":
        cluster = environments.TorchElasticEnvironment()
    elif devices.launched == "srun":
        cluster = environments.SLURMEnvironment(auto_requeue=False)
    return Fabric(
        accelerator=devices.kind,
        devices=list(devices.indices) if devices.kind == "cuda" else len(devices.indices),
        num_nodes=devices.machines,
        strategy="ddp" if devices.launched else "ddp_spawn" if devices.size > 1 else "auto",
        plugins=[cluster],
    )


def seed_everything(seed: int, device: torch.device) -> None:
    """Seed the generators that a model on `device` may draw from, and no other device's."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def process_left_as_found() -> Iterator[None]:
    """Undo what training, and importing Lightning, do to seeds, threads, warnings, logging and the environment."""
    logger = logging.getLogger("lightning.fabric")
    with ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        undo.enter_context(torch.random.fork_rng(devices=[]))
        undo.callback(setattr, warnings, "formatwarning", warnings.formatwarning)
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(logger.setLevel, logger.level)
        undo.callback(_restore_environment, dict(os.environ))
        yield


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)
