"""The streaming step as one ONNX graph, with its state as inputs and outputs.

A step takes 640 samples and one mouth frame. Its front encodes the lips and delays the sound to match them.
The separator follows. Strided layers make its shapes differ from step to step, in a short cycle, so it is traced
once for each step of the cycle, and a `phase` in the state picks the branch. The branches share their weights.
"""

import hashlib
import io
import warnings
from collections.abc import Callable, Sequence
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
Slot = tuple[tuple[nn.Module, int], str]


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
    front(inputs["audio"], inputs["mouth"], inputs["present"], state)
    names = {slot: f"front_{index}" for index, slot in enumerate(_tensors(state))}
    nodes = _traced(_Pure(model, front, state), inputs, ["sound", "lips"], names, weights, "")
    return nodes, {names[slot]: value for slot, value in _tensors(state).items()}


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

    state, phases, carried = State(), dict[tuple[Any, ...], int](), dict[Slot, Tensor]()
    while _signature(state) not in phases:
        if len(phases) == _MOST_PHASES:
            raise RealssaError(f"This model's strides repeat only after over {_MOST_PHASES} frames. Shorten them.")
        phases[_signature(state)] = lag + len(phases)
        separate(inputs["sound"], inputs["lips"], state.next_chunk())
        carried |= _tensors(state)
    successors = [*range(1, lag + len(phases)), phases[_signature(state)]]
    names, pure = {slot: f"state_{index}" for index, slot in enumerate(carried)}, _Pure(model, separate, State())
    branches = []
    for phase, successor in enumerate(successors):
        if phase < lag:
            nodes = [_constant(f"{phase}/voice", np.zeros((1, SAMPLES_PER_FRAME), np.float32))]
        else:
            nodes = _traced(pure, inputs, ["voice"], names, weights, f"{phase}/")
        unused = [name for slot, name in names.items() if slot not in _tensors(pure.state)]
        nodes += [helper.make_node("Identity", [name], [f"{phase}/next_{name}"]) for name in unused]
        branches.append([*nodes, _constant(f"{phase}/next_phase", np.array(successor, np.int64))])
    return branches, {names[slot]: value for slot, value in carried.items()}


def _entries(state: State) -> dict[Slot, Any]:
    return {(call, key): value for call, memory in state.memories.items() for key, value in memory.items()}


def _tensors(state: State) -> dict[Slot, Tensor]:
    return {slot: value for slot, value in _entries(state).items() if isinstance(value, Tensor)}


def _signature(state: State) -> tuple[Any, ...]:
    """Everything that a trace takes as constant."""
    return tuple(value.shape if isinstance(value, Tensor) else value for value in _entries(state).values())


class _Exportable(TorchFunctionMode):
    """Makes shapes constants of the trace, and swaps the operations that the exporter cannot translate."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == Tensor.mT.__get__:  # type: ignore[attr-defined]
            return args[0].transpose(-1, -2)
        if function is Tensor.unfold:
            x, axis, length, hop = args
            index = np.arange(0, int(x.shape[axis]) - length + 1, hop)[:, None] + np.arange(length)
            return x[(slice(None),) * axis + (torch.from_numpy(index),)].movedim(axis + 1, x.dim())
        result = (Tensor.index_copy if function is Tensor.index_copy_ else function)(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and not int(result.numel()):  # reshaping these can crash the exporter
            return torch.zeros(tuple(map(int, result.shape)), dtype=result.dtype)
        return tuple(map(int, result)) if isinstance(result, torch.Size) else result


class _Pure(nn.Module):
    """`function` with the state's tensors as arguments and results. A call moves `state` on by one step."""

    def __init__(self, model: nn.Module, function: Callable[..., Sequence[Tensor]], state: State) -> None:
        super().__init__()
        self.model, self.function, self.state = model, function, state

    def forward(self, inputs: list[Tensor], carried: list[Tensor]) -> tuple[Tensor, ...]:
        for (call, key), value in zip(_tensors(self.state), carried, strict=True):
            self.state.memories[call][key] = value
        with _Exportable():
            results = self.function(*inputs, self.state.next_chunk())
        return *results, *_tensors(self.state).values()


def _traced(
    pure: _Pure,
    inputs: dict[str, Tensor],
    results: list[str],
    slots: dict[Slot, str],
    weights: dict[str, TensorProto],
    prefix: str,
) -> list[NodeProto]:
    """One call as ONNX nodes, whose outputs are named after `prefix`. Its weights join `weights`, named by content."""
    carried, file = _tensors(pure.state), io.BytesIO()
    arguments = (list(inputs.values()), [value.clone() for value in carried.values()])
    given = [*inputs, *(slots[slot] for slot in carried)]
    options: dict[str, Any] = {"f": file, "opset_version": _OPSET, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):  # that shapes become constants, which is the intent
        torch.onnx.export(pure.eval(), arguments, input_names=given, do_constant_folding=False, **options)
    outputs = [prefix + name for name in (*results, *(f"next_{slots[slot]}" for slot in _tensors(pure.state)))]
    graph = onnx.load_from_string(file.getvalue()).graph
    names = {name: name for name in ["", *given]}
    for weight in graph.initializer:
        name, weight.name = weight.name, ""
        names[name] = weight.name = f"weight_{hashlib.sha256(weight.SerializeToString()).hexdigest()[:16]}"
        weights[weight.name] = weight
    for node in graph.node:
        node.name = ""
        node.input[:] = [names.get(name, f"{prefix}~{name}") for name in node.input]
        node.output[:] = [names.get(name, f"{prefix}~{name}") for name in node.output]
    values = (names.get(result.name, f"{prefix}~{result.name}") for result in graph.output)
    return [*graph.node, *(helper.make_node("Identity", [a], [b]) for a, b in zip(values, outputs, strict=True))]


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
