"""A model under measurement, as two parts that can be run apart: its lip encoder and the rest."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.benchmark.profiler.timing import Stopwatch
from realssa.models import Extractor, accelerate
from realssa.training.separation import users_estimate
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME


class Clip(NamedTuple):
    """A batch of one. `lips` is what the lip encoder makes of `mouth`."""

    mixture: Tensor
    mouth: Tensor
    lips: Tensor


def noise(frames: int) -> tuple[Tensor, Tensor]:
    """Seeded noise at the level of speech, and frames of grey blocks, each as a batch of one."""
    generator = torch.Generator().manual_seed(0)
    mixture = 0.05 * torch.randn(1, frames * SAMPLES_PER_FRAME, generator=generator)
    blocks = torch.randint(64, 192, (1, frames, 12, 12), generator=generator, dtype=torch.uint8)
    return mixture, functional.interpolate(blocks, MOUTH_PX)


class Subject:
    """Every `estimate` is timed, so that passes made for other measurements also count towards the latency.

    A model with a user's own `forward` is all one part, and its lip features are the frames themselves.
    """

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.model: Any = model
        self.device = device
        self.accelerated = accelerate(model)
        composed = isinstance(model, Extractor) and model.forward.__module__.startswith("realssa.")
        self.lip_encoder: Any = model.lip_encoder if composed else None
        self.stopwatches: dict[int, Stopwatch] = defaultdict(lambda: Stopwatch(device))

    def clip(self, frames: int) -> Clip:
        mixture, mouth = (tensor.to(self.device) for tensor in noise(frames))
        return Clip(mixture, mouth, self.lips(mouth))

    def lips(self, mouth: Tensor) -> Tensor:
        return mouth if self.lip_encoder is None else self.lip_encoder(mouth)

    def separate(self, mixture: Tensor, lips: Tensor) -> Tensor:
        if self.lip_encoder is None:
            return users_estimate(self.model, mixture.clone(), lips.clone())  # it may change its inputs in place
        return self.model.separate(mixture, lips)

    def fast(self, mixture: Tensor, lips: Tensor) -> Tensor:
        """`separate` as training and scoring run it: see `realssa.models.accelerate`."""
        if self.lip_encoder is None:
            return self.separate(mixture, lips)
        return self.accelerated.outputs(mixture, lips).estimate

    def estimate(self, mixture: Tensor, lips: Tensor) -> Tensor:
        """`fast`, timed, and with the same random draws every time."""
        torch.manual_seed(0)
        return self.stopwatches[mixture.shape[1]].time(lambda: self.fast(mixture, lips))

    def split(self, tensors: Iterator[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Those outside the lip encoder, and those in it. Parts marked `training_only` are in neither."""
        spare = _identities(*(part for part in self.model.modules() if getattr(part, "training_only", False)))
        lips = set() if self.lip_encoder is None else _identities(self.lip_encoder)
        used = [tensor for tensor in tensors if id(tensor) not in spare]
        return [each for each in used if id(each) not in lips], [each for each in used if id(each) in lips]


def _identities(*parts: nn.Module) -> set[int]:
    return {id(tensor) for part in parts for tensor in (*part.parameters(), *part.buffers())}


@contextmanager
def borrowed(model: nn.Module, device: torch.device) -> Iterator[Subject]:
    """The model in evaluation mode on `device`, free to be changed. Afterwards it and the seeds are as they were."""
    home = next(model.parameters(), torch.empty(0)).device
    weights = copy.deepcopy(model.state_dict())
    modes = [(part, part.training) for part in model.modules()]
    gradients = [(parameter, parameter.grad) for parameter in model.parameters()]
    model.zero_grad()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            yield Subject(model.to(device).eval(), device)
    finally:
        model.to(home).load_state_dict(weights)
        for part, training in modes:
            part.training = training
        for parameter, gradient in gradients:
            parameter.grad = gradient
