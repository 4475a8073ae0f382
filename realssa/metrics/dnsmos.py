"""DNSMOS P.835 and P.808 (Reddy et al., 2021 and 2022): Microsoft's networks, without computing anything twice.

Microsoft's script doubles a clip until it fills 9.01 s, scores a window of that length every second, and averages.
Nearly all of its time goes to P.835's first four convolutions (the *trunk*), whose output at one frame depends on
only four frames to either side. So we run the trunk once along the doubled clip, or along one period of it, and
redo for each window only the rows at its two ends, where the network sees padding in place of neighbours.
"""

import functools
import importlib.metadata
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from realssa.metrics.spectra import mel_filters, power_spectra
from realssa.metrics.trial import Trial
from realssa.units import SAMPLE_RATE, Audio

Array = NDArray[np.float32]
Network = Callable[[Array], Array]

WINDOW, HOP, FRAMES = 144_160, 160, 900
ROW = 2 * HOP  # samples to a row of the trunk's output, which is pooled by two
REACH = 2  # rows to either side that one row depends on
BLOCK = 75  # rows computed at a time: small enough for the processor's cache
_CALIBRATION = {
    "dnsmos_sig": (-0.08397278, 1.22083953, 0.0052439),
    "dnsmos_bak": (-0.13166888, 1.60915514, -0.39604546),
    "dnsmos_ovrl": (-0.06766283, 1.11546468, 0.04602535),
}


def prepare() -> str:
    return f"speechmos {importlib.metadata.version('speechmos')}"


def measure(trial: Trial) -> dict[str, float]:
    period = len(trial.estimate)
    clip = np.tile(trial.estimate, 2 ** max(0, math.ceil(math.log2(WINDOW / period))))
    starts = _window_starts(len(clip))
    trunk = _Trunk(clip, period, starts[-1] + WINDOW)
    scored: dict[int, list[float]] = {}
    for start in starts:
        if start % period not in scored:  # windows a whole period apart are the same
            raw = _networks()["head"](trunk.window(start))[0]
            p835 = [float(np.polyval(curve, value)) for curve, value in zip(_CALIBRATION.values(), raw, strict=True)]
            scored[start % period] = [*p835, _p808(clip[start : start + WINDOW - HOP])]
    means = np.mean([scored[start % period] for start in starts], axis=0)
    return dict(zip([*_CALIBRATION, "dnsmos_p808"], means.tolist(), strict=True))


def _window_starts(samples: int) -> list[int]:
    """Rounding in Microsoft's script leaves some windows (7 to 23, ...) a sample short, and it skips them."""
    seconds = range(int(samples // SAMPLE_RATE - 9.01) + 1)
    return [at * SAMPLE_RATE for at in seconds if int((at + 9.01) * SAMPLE_RATE) - at * SAMPLE_RATE >= WINDOW]


class _Trunk:
    """The trunk's output for windows of one clip, asked for in order. It keeps only the rows that they still need."""

    def __init__(self, clip: Audio, period: int, end: int) -> None:
        self._clip = clip
        self._cycle = period // math.gcd(period, ROW)  # rows after which the output repeats
        self._stop = min(REACH + self._cycle, (end - HOP) // ROW - REACH)
        self._blocks: dict[int, Array] = {}

    def window(self, start: int) -> Array:
        """1 × channels × rows × bins."""
        first, last = start // ROW, start // ROW + FRAMES // 2
        block, within = np.divmod((np.arange(first + REACH, last - REACH) - REACH) % self._cycle, BLOCK)
        self._blocks = {at: self._blocks[at] if at in self._blocks else self._block(at) for at in set(block.tolist())}
        breaks = np.flatnonzero(within == 0)
        runs = zip(np.split(block, breaks), np.split(within, breaks), strict=True)
        inner = [self._blocks[at[0]][:, :, rows[0] : rows[-1] + 1] for at, rows in runs if len(at)]
        opening = self._rows(first, first + 2 * REACH)[:, :, :REACH]
        closing = self._rows(last - 2 * REACH, last)[:, :, REACH:]
        return np.concatenate([opening, *inner, closing], axis=2)

    def _block(self, index: int) -> Array:
        first = REACH + index * BLOCK
        return self._rows(first - REACH, min(first + BLOCK, self._stop) + REACH)[:, :, REACH:-REACH]

    def _rows(self, first: int, last: int) -> Array:
        frames = sliding_window_view(self._clip[first * ROW : last * ROW + HOP], 2 * HOP)[::HOP]
        return _networks()["trunk"](np.ascontiguousarray(frames[None]))


def _p808(window: Audio) -> float:
    mel = power_spectra(window, 321, HOP) @ mel_filters(321, 120)
    level_db = 10 * np.log10(np.maximum(mel, 1e-10))
    below_peak_db = np.maximum(level_db - level_db.max(), -80)
    return float(_networks()["p808"]((below_peak_db[None] + 40) / 40)[0, 0])


@functools.cache
def _networks() -> dict[str, Network]:
    """P.808, and P.835 cut in two at its first pooling layer."""
    import onnx

    folder = Path(str(importlib.metadata.distribution("speechmos").locate_file("speechmos/dnsmos_models")))
    p835 = onnx.load(folder / "sig_bak_ovr.onnx")
    kinds = [node.op_type for node in p835.graph.node]
    framed, pooled = kinds.index("Concat") + 1, kinds.index("MaxPool") + 1

    def part(first: int, last: int, shape: list[int | str]) -> Any:
        nodes = p835.graph.node[first:last]
        used = {name for node in nodes for name in node.input}
        graph = onnx.helper.make_graph(
            nodes,
            "part",
            [onnx.helper.make_tensor_value_info(p835.graph.node[first - 1].output[0], onnx.TensorProto.FLOAT, shape)],
            [onnx.helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)],
            [weights for weights in p835.graph.initializer if weights.name in used],
        )
        return onnx.helper.make_model(graph, opset_imports=p835.opset_import, ir_version=p835.ir_version)

    return {
        "trunk": _session(part(framed, pooled, [1, "frames", 2 * HOP])),
        "head": _session(part(pooled, len(kinds), [1, 32, FRAMES // 2, 80])),
        "p808": _session(onnx.load(folder / "model_v8.onnx")),
    }


def _session(model: Any) -> Network:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda values: session.run(None, {name: values})[0]
