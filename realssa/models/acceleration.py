"""Running a model as fast as its device allows, with every fast path checked against the plain one."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from realssa.errors import is_out_of_memory
from realssa.models.base import name_of, run
from realssa.models.graphs import capture
from realssa.models.kernels import kernels_for, swapped, with_kernels
from realssa.terminal import console

__all__ = ["Accelerated", "accelerate", "with_kernels"]

Call = Callable[..., Any]
"""Takes tensors, and gives a tensor or a named tuple of tensors and `None`s."""

_CALLS_BEFORE_PREPARING = 16  # capturing and checking a shape cost about seven calls
_MOST_UNASKED_SHAPES = 4  # each graph keeps its activations on the device
_TOLERANCE, _TOLERANCE_IN_16_BITS = 0.01, 0.1  # relative; a GPU's float32 convolutions round to 10 bits


def accelerate(model: nn.Module, *, bf16: bool = False, compiled: bool = False) -> "Accelerated":
    """A faster way to call `model`, on whatever device it is when called. The model itself stays plain.

    Call the result like the model: for a separator, with a mixture of batch × samples and uint8 mouths of
    batch × frames × 96 × 96. The weights stay the model's own.

    Its layers give way to kernels, and `bf16` adds autocast. In inference, input shapes that recur are replayed as
    CUDA graphs on a GPU, after `torch.compile` if `compiled`, which needs a compiler and about a minute a shape.

    >>> import realssa, torch
    >>> fast = realssa.models.accelerate(realssa.models.create("tiny"))
    >>> fast(torch.ones(1, 1280), torch.zeros(1, 2, 96, 96).byte()).shape
    torch.Size([1, 1280])
    """
    return Accelerated(model, lambda module, *inputs: module(*inputs), bf16, compiled)


class _Route(NamedTuple):
    call: Call
    used: tuple[str, ...] = ()


class Accelerated:
    """Called like the model. A path that fails, or whose result is not the plain one, is reported and left out."""

    def __init__(self, model: nn.Module, function: Call, bf16: bool, compiled: bool) -> None:
        self.model, self._function, self._bf16, self._compiled = model, function, bf16, compiled
        self._placement: Any = None
        self._twins: list[tuple[nn.Module, nn.Module]] = []
        self._eager = _Route(partial(function, model))
        self._prepared: dict[Any, _Route] = {}
        self._calls: Counter[Any] = Counter()

    @cached_property
    def outputs(self) -> "Accelerated":
        """The same for `realssa.models.run`: a mixture, and mouths or lip features → `Outputs`."""
        return Accelerated(self.model, run, self._bf16, self._compiled)

    @cached_property
    def separate(self) -> "Accelerated":
        """Like `outputs`, for the estimate alone."""
        return Accelerated(self.model, lambda *arguments: run(*arguments).estimate, self._bf16, self._compiled)

    def __call__(self, *inputs: Tensor) -> Any:
        self._follow_the_model(inputs)
        if torch.is_grad_enabled() or self.model.training:
            return self._eager.call(*inputs)
        shapes = _shapes(inputs)
        self._calls[shapes] += 1
        recurs = self._calls[shapes] == _CALLS_BEFORE_PREPARING
        if recurs and (self._compiled or inputs[0].is_cuda) and len(self._prepared) < _MOST_UNASKED_SHAPES:
            self.warm_up(*inputs)
        return self._prepared.get(shapes, self._eager).call(*inputs)

    def warm_up(self, *inputs: Tensor) -> tuple[str, ...]:
        """Compile, capture and check now, so that inference on inputs of these shapes never waits for that.

        Returns what such calls use, of "kernels", "bf16", "compiled" and "graph".
        """
        self._follow_the_model(inputs)
        if self.model.training:
            return self._eager.used
        if _shapes(inputs) not in self._prepared:
            with torch.inference_mode(False), torch.no_grad():
                inputs = tuple(x.clone() for x in inputs)
                route = self._eager
                route.call(*inputs)
                if self._compiled:
                    route = self._tried(route, ("compiled",), _compiled, inputs)
                if inputs[0].is_cuda:
                    route = self._tried(route, ("graph",), partial(_Graph, inputs=inputs), inputs)
            self._prepared[_shapes(inputs)] = route
        return self._prepared[_shapes(inputs)].used

    def _follow_the_model(self, inputs: Sequence[Tensor]) -> None:
        """Start afresh if the weights have moved, and take on the model's training mode."""
        weight = next(self.model.parameters(), inputs[0].new_empty(0))
        placement = (weight.device, weight.dtype, weight.data_ptr())
        if placement != self._placement:
            self._eager = self._eager_route(inputs)
            self._placement, self._prepared, self._calls = placement, {}, Counter()
        for layer, twin in self._twins:
            if twin.training != layer.training:
                twin.training = layer.training

    def _eager_route(self, inputs: Sequence[Tensor]) -> _Route:
        on_cpu = inputs[0].is_cpu
        kernels = {} if on_cpu and self._compiled else kernels_for(self.model)  # numba cannot be compiled
        twin = swapped(self.model, kernels).eval()
        self._twins = list(zip(self.model.modules(), twin.modules(), strict=True))
        used = (("kernels",) if kernels else ()) + (("bf16",) if self._bf16 else ())
        call = partial(_in_bf16, self._function, twin) if self._bf16 else partial(self._function, twin)
        if not used or (on_cpu and not self._bf16):  # the tests cover these
            return _Route(call, used)
        with torch.no_grad():
            return self._tried(_Route(partial(self._function, self.model)), used, lambda _: call, inputs)

    def _tried(
        self, route: _Route, names: tuple[str, ...], build: Callable[[Call], Call], inputs: Sequence[Tensor]
    ) -> _Route:
        """`route` with `build` applied, if that gives the plain model's result, and otherwise as it is."""
        expected = self._function(swapped(self.model, {}).eval(), *(x.clone() for x in inputs))
        in_16_bits = self._bf16 or torch.is_autocast_enabled(inputs[0].device.type)
        try:
            call = build(route.call)
            error = _relative_error(call(*(x.clone() for x in inputs)), expected)
            if error <= (_TOLERANCE_IN_16_BITS if in_16_bits else _TOLERANCE):
                return _Route(call, route.used + names)
            reason = f"the result is {error:.0%} off the plain one"
        except Exception as failure:  # compilers and drivers raise anything
            if is_out_of_memory(failure):
                raise
            first_line = str(failure).strip().partition("\n")[0]
            reason = f"{type(failure).__name__}: {first_line}"
        console.print(f"{name_of(self.model)} runs without the speed-up '{' and '.join(names)}': {reason}.")
        return route


def _shapes(inputs: Sequence[Tensor]) -> tuple[Any, ...]:
    """All that a compiled or captured call takes as fixed."""
    device = inputs[0].device
    autocast = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
    return device, autocast, *((x.shape, x.dtype) for x in inputs)


def _mapped(function: Callable[[Tensor], Tensor], result: Any) -> Any:
    if isinstance(result, Tensor):
        return function(result)
    return type(result)(*(None if field is None else function(field) for field in result))


def _relative_error(found: Any, expected: Any) -> float:
    """Of the estimate, where a result has more."""
    if not isinstance(expected, Tensor):
        found, expected = found[0], expected[0]
    return float((found.float() - expected.float()).norm() / expected.float().norm().clamp(min=1e-6))


def _in_bf16(function: Call, module: nn.Module, *inputs: Tensor) -> Any:
    with torch.autocast(inputs[0].device.type, torch.bfloat16, cache_enabled=False):
        return _mapped(Tensor.float, function(module, *inputs))


def _compiled(call: Call) -> Call:
    def whole(*inputs: Tensor) -> Any:
        return call(*inputs)

    # PyTorch compiles one function's code at most eight times, so each model and shape gets a copy of it.
    own = FunctionType(whole.__code__.replace(), whole.__globals__, closure=whole.__closure__)
    compiled = torch.compile(own, dynamic=False)

    def as_when_compiled(*inputs: Tensor) -> Any:
        with torch.inference_mode(False), torch.no_grad():  # another mode or layout would be compiled again
            return compiled(*(x.clone(memory_format=torch.contiguous_format) for x in inputs))

    return as_when_compiled


class _Graph:
    """A call as a CUDA graph on the device of its inputs."""

    def __init__(self, call: Call, inputs: Sequence[Tensor]) -> None:
        self.inputs = [x.roll(1, -1) for x in inputs]  # other values, so that the check finds any that are baked in
        uncached = torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False)
        with torch.cuda.device_of(inputs[0]), uncached:
            self.replay, self.result = capture(lambda: call(*self.inputs))

    def __call__(self, *inputs: Tensor) -> Any:
        with torch.cuda.device_of(self.inputs[0]):
            for own, given in zip(self.inputs, inputs, strict=True):
                own.copy_(given)
            self.replay()
            return _mapped(Tensor.clone, self.result)  # the next replay overwrites them
