"""The streaming step as one ONNX graph, with its state as inputs and outputs.

A step takes 640 samples and one mouth frame. Its front encodes the lips and delays the sound to match them.
The separator follows. Strided layers make its shapes differ from step to step, in a short cycle, so it is traced
once for each step of the cycle, and a `phase` in the state picks the branch. The branches share their weights.
"""

import hashlib
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from realssa.errors import RealssaError
from realssa.models.base import Extractor
from realssa.models.layers import State, with_past
from realssa.models.streaming import streaming_copy
from realssa.storage.atomic import write_atomically
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME

FORMAT_VERSION = 1
_OPSET = 17
_MOST_PHASES = 64


def export_onnx(model: nn.Module, path: Path | str) -> None:
    """Write the step of a model that streams. `docs/streaming.md` describes the file and how to run it."""
    frozen, lookahead = streaming_copy(model)
    frozen.cpu().float()
    lag = max(frozen.lip_encoder.lookahead, -(-lookahead // SAMPLES_PER_FRAME))
    weights: dict[str, TensorProto] = {}
    with torch.no_grad():
        front, lip_state = _front(frozen, lag, lookahead, weights)
        branches, state = _branches(frozen, lag, lookahead, weights)
    state = {"phase": torch.zeros((), dtype=torch.long)} | state
    results = ["voice", *(f"next_{name}" for name in state)]
    state |= lip_state
    graph = helper.make_graph(
        [*front, *_switch(branches, 0, results)],
        "step",
        [_described(name, value) for name, value in (_step_inputs() | state).items()],
        [_described("voice", _step_inputs()["audio"])] + [_described(f"next_{n}", value) for n, value in state.items()],
        list(weights.values()),
    )
    exported = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=8)
    helper.set_model_props(exported, {"realssa_step": str(FORMAT_VERSION), "lag_frames": str(lag)})
    write_atomically(Path(path), exported.SerializeToString())


def _step_inputs() -> dict[str, Tensor]:
    mouth = torch.zeros(1, 1, MOUTH_PX, MOUTH_PX, dtype=torch.uint8)
    return {"audio": torch.zeros(1, SAMPLES_PER_FRAME), "mouth": mouth, "present": torch.ones(1)}


def _front(
    model: Extractor, lag: int, lookahead: int, weights: dict[str, TensorProto]
) -> tuple[list[NodeProto], dict[str, Tensor]]:
    """Nodes that make `lips`, the features of the frame `lag` steps ago, and `sound`, its samples and look-ahead."""

    def front(audio: Tensor, mouth: Tensor, present: Tensor, state: State) -> tuple[Tensor, Tensor]:
        memory, encoder = state.recall(model), model.lip_encoder
        lips = with_past(encoder(mouth, state, present), lag - encoder.lookahead, memory, "lips")[:, :1]
        seen = with_past(present.view(1, 1, 1), lag, memory, "present")[:, :1] > 0
        memory["last"] = lips = torch.where(seen, lips, memory.get("last", torch.zeros_like(lips)))
        return with_past(audio, lag * SAMPLES_PER_FRAME, memory)[:, : SAMPLES_PER_FRAME + lookahead], lips

    state, inputs = State(), _step_inputs()
    front(*inputs.values(), state)
    carried = _tensors(state, "front")
    outputs = ["sound", "lips", *(f"next_{name}" for name in carried)]
    nodes = _traced(model, front, inputs, state, "front", outputs, weights, "front/")
    return nodes, carried


def _branches(
    model: Extractor, lag: int, lookahead: int, weights: dict[str, TensorProto]
) -> tuple[list[list[NodeProto]], dict[str, Tensor]]:
    """The nodes of each phase, whose outputs are named `phase/voice`, `phase/next_…`, and the separator's state."""
    inputs = {
        "sound": torch.zeros(1, SAMPLES_PER_FRAME + lookahead),
        "lips": torch.zeros(1, 1, model.lip_encoder.width),
    }

    def separate(sound: Tensor, lips: Tensor, state: State) -> tuple[Tensor]:
        return (model.separate(sound[:, lookahead:] if state.memories else sound, lips, state),)

    probe = State()
    separate(*inputs.values(), probe)
    carried = _tensors(probe, "state")

    def outputs(phase: int) -> list[str]:
        return [f"{phase}/voice", *(f"{phase}/next_{name}" for name in carried)]

    branches = [
        [_constant(outputs(phase)[0], np.zeros((1, SAMPLES_PER_FRAME), np.float32))]
        + [
            helper.make_node("Identity", [name], [output])
            for name, output in zip(carried, outputs(phase)[1:], strict=True)
        ]
        for phase in range(lag)
    ]
    state, phases = State(), dict[tuple[int, ...], int]()
    while _counters(state) not in phases:
        phase = phases[_counters(state)] = len(branches)
        if phase > _MOST_PHASES:
            raise RealssaError(f"This model's strides repeat only after over {_MOST_PHASES} frames. Lower its depth.")
        branches.append(_traced(model, separate, inputs, state, "state", outputs(phase), weights, f"{phase}/"))
    for phase, following in enumerate([*range(1, len(branches)), phases[_counters(state)]]):
        branches[phase].insert(0, _constant(f"{phase}/next_phase", np.array(following, np.int64)))
    return branches, carried


def _slots(state: State) -> Iterator[tuple[dict[str, Any], str]]:
    """Where the state keeps tensors, in an order that is the same at every step."""
    for memory in state.memories.values():
        yield from ((memory, key) for key in sorted(memory) if isinstance(memory[key], Tensor))


def _tensors(state: State, stem: str) -> dict[str, Tensor]:
    return {f"{stem}_{index}": memory[key] for index, (memory, key) in enumerate(_slots(state))}


def _counters(state: State) -> tuple[int, ...]:
    return tuple(value for memory in state.memories.values() for value in memory.values() if isinstance(value, int))


class _Exportable(TorchFunctionMode):
    """Makes shapes constants of the trace, and swaps two operations that the exporter cannot translate."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.unfold:
            x, axis, length, hop = args
            index = np.arange(0, int(x.shape[axis]) - length + 1, hop)[:, None] + np.arange(length)
            return x[(slice(None),) * axis + (torch.from_numpy(index),)].movedim(axis + 1, x.dim())
        result = (Tensor.index_copy if function is Tensor.index_copy_ else function)(*args, **(kwargs or {}))
        return tuple(map(int, result)) if isinstance(result, torch.Size) else result


class _Pure(nn.Module):
    """`function` with the state's tensors as arguments and results. A call moves `state` on by one step."""

    def __init__(self, model: nn.Module, function: Callable[..., Sequence[Tensor]], state: State) -> None:
        super().__init__()
        self.model, self.function, self.state = model, function, state

    def forward(self, inputs: list[Tensor], carried: list[Tensor]) -> tuple[Tensor, ...]:
        for (memory, key), value in zip(_slots(self.state), carried, strict=True):
            memory[key] = value
        with _Exportable():
            results = self.function(*inputs, self.state.next_chunk())
        return *results, *(memory[key] for memory, key in _slots(self.state))


def _traced(
    model: nn.Module,
    function: Callable[..., Sequence[Tensor]],
    inputs: dict[str, Tensor],
    state: State,
    stem: str,
    outputs: list[str],
    weights: dict[str, TensorProto],
    prefix: str,
) -> list[NodeProto]:
    """One call as ONNX nodes with inner names under `prefix`. Its weights join `weights`, named by content."""
    carried, file = _tensors(state, stem), io.BytesIO()
    arguments = (list(inputs.values()), [value.clone() for value in carried.values()])
    given = [*inputs, *carried]
    with warnings.catch_warnings(action="ignore"):  # that shapes become constants, which is the intent
        pure = _Pure(model, function, state).eval()
        options: dict[str, Any] = {"f": file, "opset_version": _OPSET, "dynamo": False}
        torch.onnx.export(pure, arguments, input_names=given, do_constant_folding=False, **options)
    graph = onnx.load_from_string(file.getvalue()).graph
    names = {name: name for name in ["", *given]}
    for weight in graph.initializer:
        name, weight.name = weight.name, ""
        names[name] = weight.name = f"weight_{hashlib.sha256(weight.SerializeToString()).hexdigest()[:16]}"
        weights[weight.name] = weight
    for node in graph.node:
        node.name = ""
        node.input[:] = [names.get(name, prefix + name) for name in node.input]
        node.output[:] = [names.get(name, prefix + name) for name in node.output]
    results = (names.get(result.name, prefix + result.name) for result in graph.output)
    return [*graph.node, *(helper.make_node("Identity", [a], [b]) for a, b in zip(results, outputs, strict=True))]


def _switch(branches: list[list[NodeProto]], first: int, results: list[str], prefix: str = "") -> list[NodeProto]:
    """Nodes that run `branches[phase − first]`, by halving. Their outputs are `results` after `prefix`."""
    middle = len(branches) // 2
    halves: list[GraphProto] = []
    for start, part in ((first, branches[:middle]), (first + middle, branches[middle:])):
        inner = f"{start}/" if len(part) == 1 else f"{start}+{len(part)}/"
        nodes = part[0] if len(part) == 1 else _switch(part, start, results, inner)
        halves.append(helper.make_graph(nodes, inner, [], [onnx.ValueInfoProto(name=inner + r) for r in results]))
    outputs = [prefix + name for name in results]
    return [
        _constant(f"{prefix}middle", np.array(first + middle, np.int64)),
        helper.make_node("Less", ["phase", f"{prefix}middle"], [f"{prefix}early"]),
        helper.make_node("If", [f"{prefix}early"], outputs, then_branch=halves[0], else_branch=halves[1]),
    ]


def _constant(name: str, value: np.ndarray) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))


def _described(name: str, like: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.numpy().dtype), like.shape)
