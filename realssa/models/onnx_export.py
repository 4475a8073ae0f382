"""The streaming step as one ONNX graph, with its state as inputs and outputs.

A step takes 640 samples and one mouth frame. Its front encodes the lips and delays the sound to match them.
The separator follows. Strided layers make its shapes differ from step to step, in a short cycle, so it is traced
once for each step of the cycle, and a `phase` in the state picks the branch. The branches share their weights.
"""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from realssa.errors import RealssaError
from realssa.models.base import Extractor, run
from realssa.models.kernels import swapped
from realssa.models.layers import State, with_past
from realssa.models.layers.recurrent import FullPrecisionLSTM
from realssa.models.streaming import Stream, streaming_copy
from realssa.storage.atomic import write_atomically
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME

FORMAT_VERSION = 1
_OPSET = 18
_MOST_PHASES = 64
type Slot = tuple[tuple[nn.Module, int], str]
type Step = Callable[..., Sequence[Tensor]]


def export_onnx(model: nn.Module, path: Path | str) -> None:
    """Write the step of a model that streams. `docs/streaming.md` describes the file and how to run it."""
    Stream(model)  # refuses a model whose chunks do not add up to the whole
    frozen, lookahead = streaming_copy(model)
    frozen = swapped(frozen.cpu().float(), {FullPrecisionLSTM: _OneNodeLSTM})
    lag = max(frozen.lip_encoder.lookahead, -(-lookahead // SAMPLES_PER_FRAME))
    weights: dict[str, TensorProto] = {}
    with torch.no_grad():
        front, lip_state = _front(frozen, lag, lookahead, weights)
        branches, state = _branches(frozen, lag, lookahead, weights)
    state = {"phase": torch.zeros((), dtype=torch.long)} | state
    results = ["voice", *(f"next_{name}" for name in state)]
    state |= lip_state
    voice = torch.zeros(1, SAMPLES_PER_FRAME)
    graph = helper.make_graph(
        [*front, *_switch(branches, 0, results)],
        "step",
        [_described(name, value) for name, value in (_step_inputs(frozen) | state).items()],
        [_described("voice", voice), *(_described(f"next_{name}", value) for name, value in state.items())],
        list(weights.values()),
    )
    exported = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=8)
    helper.set_model_props(exported, {"realssa_step": str(FORMAT_VERSION), "lag_frames": str(lag)})
    write_atomically(Path(path), exported.SerializeToString())


def _silence(model: Extractor, samples: int) -> Tensor:
    return torch.zeros(1, model.microphones, samples).squeeze(1)


def _step_inputs(model: Extractor) -> dict[str, Tensor]:
    mouth = torch.zeros(1, 1, MOUTH_PX, MOUTH_PX, dtype=torch.uint8)
    return {"audio": _silence(model, SAMPLES_PER_FRAME), "mouth": mouth, "present": torch.ones(1)}


def _front(
    model: Extractor, lag: int, lookahead: int, weights: dict[str, TensorProto]
) -> tuple[list[NodeProto], dict[str, Tensor]]:
    """Nodes that make `lips`, the features of the frame `lag` steps ago, and `sound`, its samples and look-ahead."""

    def front(audio: Tensor, mouth: Tensor, present: Tensor, state: State) -> tuple[Tensor, Tensor]:
        memory, encoder = state.recall(model), model.lip_encoder
        lips = with_past(encoder(mouth, state, present), lag - encoder.lookahead, memory, "lips")[:, :1]
        seen = with_past(present.view(1, 1, 1), lag, memory, "present")[:, :1] > 0
        memory["last"] = lips = torch.where(seen, lips, memory.get("last", torch.zeros_like(lips)))
        delayed = with_past(audio.transpose(1, -1), lag * SAMPLES_PER_FRAME, memory).transpose(1, -1)
        return delayed[..., : SAMPLES_PER_FRAME + lookahead], lips

    state, inputs = State(), _step_inputs(model)
    front(inputs["audio"], inputs["mouth"], inputs["present"], state)
    names = {slot: f"front_{index}" for index, slot in enumerate(_tensors(state))}
    nodes = _traced(_Pure(front, state), inputs, ["sound", "lips"], names, weights, "")
    return nodes, {names[slot]: value for slot, value in _tensors(state).items()}


def _branches(
    model: Extractor, lag: int, lookahead: int, weights: dict[str, TensorProto]
) -> tuple[list[list[NodeProto]], dict[str, Tensor]]:
    """The nodes of each phase, whose outputs are named `phase/voice`, `phase/next_…`, and the separator's state."""
    inputs = {
        "sound": _silence(model, SAMPLES_PER_FRAME + lookahead),
        "lips": torch.zeros(1, 1, model.lip_encoder.width),
    }

    def separate(sound: Tensor, lips: Tensor, state: State) -> tuple[Tensor]:
        return (run(model, sound[..., lookahead:] if state.memories else sound, lips, state).estimate,)

    state, phases, carried = State(), dict[tuple[Any, ...], int](), dict[Slot, Tensor]()
    while _signature(state) not in phases:
        if len(phases) == _MOST_PHASES:
            raise RealssaError(f"This model's strides repeat only after over {_MOST_PHASES} frames. Shorten them.")
        phases[_signature(state)] = lag + len(phases)
        separate(inputs["sound"], inputs["lips"], state.next_chunk())
        carried |= _tensors(state)
    successors = [*range(1, lag + len(phases)), phases[_signature(state)]]
    names, pure = {slot: f"state_{index}" for index, slot in enumerate(carried)}, _Pure(separate, State())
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


class _OneNodeLSTM(FullPrecisionLSTM):
    """Each layer as ONNX's own operator, where the exporter would follow every step. Only its shapes are right."""

    def forward(self, x: Tensor, start: tuple[Tensor, Tensor] | None = None) -> Any:  # type: ignore[override]
        ways, (steps, batch, _) = 1 + self.bidirectional, x.shape
        hidden, cell = start or (x.new_zeros(self.num_layers * ways, batch, self.hidden_size),) * 2
        last = (ways, batch, self.hidden_size)
        direction = "bidirectional" if self.bidirectional else "forward"
        options: dict[str, Any] = {"hidden_size": self.hidden_size, "direction": direction}
        hiddens, cells = [], []
        for layer in range(self.num_layers):
            own = slice(layer * ways, (layer + 1) * ways)
            inward, recurrent, *biases = map(_in_onnx_order, zip(*self.all_weights[own], strict=True))
            inputs = [x, inward, recurrent, torch.cat(biases, 1), None, hidden[own], cell[own]]
            y, last_hidden, last_cell = torch.onnx.ops.symbolic_multi_out(
                "LSTM", inputs, options, dtypes=[x.dtype] * 3, shapes=[(steps, *last), last, last], version=_OPSET
            )
            x = y.transpose(1, 2).flatten(2)
            hiddens.append(last_hidden)
            cells.append(last_cell)
        return x, (torch.cat(hiddens), torch.cat(cells))


def _in_onnx_order(each_way: Sequence[Tensor]) -> Tensor:
    entry, forget, cell, output = torch.stack(tuple(each_way)).chunk(4, 1)
    return torch.cat([entry, output, forget, cell], 1)


class _Pure(nn.Module):
    """`step` from the point where `state` stands, with the state's tensors as further arguments and results."""

    def __init__(self, step: Step, state: State) -> None:
        super().__init__()
        self.step, self.state = step, state

    def forward(self, inputs: list[Tensor], carried: list[Tensor]) -> tuple[Tensor, ...]:
        state = State()
        state.memories = {call: dict(memory) for call, memory in self.state.memories.items()}
        for (call, key), value in zip(_tensors(state), carried, strict=True):
            state.memories[call][key] = value.clone()  # a layer may write to its memory in place
        return *self.step(*inputs, state), *_tensors(state).values()


def _traced(
    pure: _Pure,
    inputs: dict[str, Tensor],
    results: list[str],
    slots: dict[Slot, str],
    weights: dict[str, TensorProto],
    prefix: str,
) -> list[NodeProto]:
    """One step as ONNX nodes, whose outputs are named after `prefix`. The state moves on by that step.

    Its weights join `weights`, named by their content.
    """
    carried = _tensors(pure.state)
    arguments = (list(inputs.values()), [value.clone() for value in carried.values()])
    given = [*inputs, *(slots[slot] for slot in carried)]
    program: Any = torch.onnx.export(
        pure.eval(), arguments, input_names=given, opset_version=_OPSET, optimize=False, verbose=False
    )
    graph = onnx.shape_inference.infer_shapes(program.model_proto).graph
    _name_the_casts(graph)
    pure.step(*inputs.values(), pure.state.next_chunk())
    outputs = [prefix + name for name in (*results, *(f"next_{slots[slot]}" for slot in _tensors(pure.state)))]
    names = {name: name for name in ["", *given]}
    for weight in graph.initializer:
        name, weight.name = weight.name, ""
        weight.ClearField("metadata_props")
        names[name] = weight.name = f"weight_{hashlib.sha256(weight.SerializeToString()).hexdigest()[:16]}"
        weights[weight.name] = weight
    for node in graph.node:
        node.name = ""
        node.ClearField("metadata_props")  # they hold the paths of our source files
        node.input[:] = [names.get(name, f"{prefix}~{name}") for name in node.input]
        node.output[:] = [names.get(name, f"{prefix}~{name}") for name in node.output]
    values = (names.get(result.name, f"{prefix}~{result.name}") for result in graph.output)
    return [*graph.node, *(helper.make_node("Identity", [a], [b]) for a, b in zip(values, outputs, strict=True))]


def _name_the_casts(graph: GraphProto) -> None:
    """Turn each `CastLike` into a `Cast`. ONNX Runtime warns about every one that it finds in a branch."""
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    for node in graph.node:
        if node.op_type == "CastLike" and (kind := types.get(node.input[1])):
            node.CopyFrom(helper.make_node("Cast", node.input[:1], node.output[:], to=kind))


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
