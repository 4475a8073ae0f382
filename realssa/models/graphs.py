"""A function of tensors as a CUDA graph, which launches all its operations with one call."""

from collections.abc import Callable

import torch
from torch import Tensor

Tensors = dict[str, Tensor]

_WARM_UP_CALLS = 2


class Graphed:
    """`function`, captured at its first call and replayed from then on. Every call has the first one's shapes."""

    def __init__(self, function: Callable[[Tensors], Tensors]) -> None:
        self._function = function
        self._inputs: Tensors = {}

    def __call__(self, inputs: Tensors) -> Tensors:
        if not self._inputs:
            self._inputs = {name: value.clone() for name, value in inputs.items()}
            self._replay, self._outputs = capture(lambda: self._function(self._inputs))
        for name, value in inputs.items():
            self._inputs[name].copy_(value)
        self._replay()
        return {name: value.clone() for name, value in self._outputs.items()}  # the next replay overwrites them


def capture[Result](call: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
    """A replay of `call` on the current GPU, and the tensors that it fills. `call` first runs a few times."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(side):  # a failed capture does not itself go back to the usual stream
            for _ in range(_WARM_UP_CALLS):
                call()
            _refuse_waits(call)
            # The loader's thread pins memory meanwhile, which the default mode would take for an error.
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                outputs = call()
    finally:
        torch.cuda.current_stream().wait_stream(side)
    return graph.replay, outputs


def _refuse_waits(call: Callable[[], object]) -> None:
    """A wait for the GPU is an ordinary error here. During capture it would spoil the stream and the generator."""
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    finally:
        torch.cuda.set_sync_debug_mode(before)
