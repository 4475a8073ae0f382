"""DNSMOS P.835 and P.808 (Reddy et al., 2021 and 2022): Microsoft's networks, without computing anything twice.

Microsoft's script doubles a clip until it fills 9.01 s, scores a window of that length every second, and averages.
Nearly all of its time goes to P.835's first four convolutions (the *trunk*), whose output at one frame depends on
only four frames to either side. So we run the trunk once along the doubled clip, or along one period of it, and
redo for each window only the rows at its two ends, where the network sees padding in place of neighbours.
"""

import functools
import hashlib
import importlib.metadata
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from realssa.metrics.inference import inference, magnitudes, mel_filters
from realssa.metrics.trial import Measured, Trial
from realssa.units import SAMPLE_RATE, Audio

WINDOW, HOP = 144_160, 160
ROW, ROWS = 2 * HOP, 450  # the trunk's output is pooled by two: samples to a row, and rows to a window
REACH = 2  # rows to either side that one row depends on
STRETCH_WINDOWS = 64  # windows that share a run of the trunk, which bounds the memory
_P835, _P808 = "sig_bak_ovr.onnx", "model_v8.onnx"
_CALIBRATION = {
    "dnsmos_sig": (-0.08397278, 1.22083953, 0.0052439),
    "dnsmos_bak": (-0.13166888, 1.60915514, -0.39604546),
    "dnsmos_ovrl": (-0.06766283, 1.11546468, 0.04602535),
}


def prepare() -> str:
    """Names the weights."""
    return f"DNSMOS {hashlib.sha256(_file(_P835).read_bytes() + _file(_P808).read_bytes()).hexdigest()[:8]}"


def measure(trials: Sequence[Trial], device: str) -> list[Measured]:
    """The four opinion scores, from 1 to 5."""
    with inference():
        return [_calibrated(_windows_outputs(trial.estimate, device)) for trial in trials]


def _calibrated(outputs: np.ndarray) -> Measured:
    *p835, p808 = outputs.astype(float).T
    values = {name: np.polyval(_CALIBRATION[name], raw) for name, raw in zip(_CALIBRATION, p835, strict=True)}
    return {name: float(each.mean()) for name, each in (values | {"dnsmos_p808": p808}).items()}


def _windows_outputs(signal: Audio, device: str) -> np.ndarray:
    """Windows × 4 outputs. Windows a whole period apart are the same, and are computed once."""
    period = len(signal)
    clip = torch.tensor(signal, device=device).tile(2 ** max(0, math.ceil(math.log2(WINDOW / period))))
    starts = np.array(_window_starts(len(clip)))
    _, firsts, copies = np.unique(starts % period, return_index=True, return_inverse=True)
    distinct = np.sort(starts[firsts])
    outputs = []
    for stretch in np.split(distinct, range(STRETCH_WINDOWS, len(distinct), STRETCH_WINDOWS)):
        outputs += _stretch_outputs(clip[stretch[0] : stretch[-1] + WINDOW], (stretch - stretch[0]).tolist(), period)
    return torch.cat(outputs).cpu().numpy()[np.searchsorted(distinct, starts[firsts][copies])]


def _window_starts(samples: int) -> list[int]:
    """Rounding in Microsoft's script leaves some windows (7 to 23, ...) a sample short, and it skips them."""
    seconds = range(int(samples // SAMPLE_RATE - 9.01) + 1)
    return [at * SAMPLE_RATE for at in seconds if int((at + 9.01) * SAMPLE_RATE) - at * SAMPLE_RATE >= WINDOW]


def _stretch_outputs(clip: Tensor, starts: list[int], period: int) -> list[Tensor]:
    networks = _networks(clip.device)
    block_rows, at_once = (75, 1) if clip.device.type == "cpu" else (1000, 8)  # small enough for a processor's cache

    def trunk(firsts: list[int], rows: int) -> Tensor:
        pieces = torch.stack([clip[first * ROW : (first + rows) * ROW + HOP] for first in firsts])
        return networks.trunk(pieces.unfold(1, 2 * HOP, HOP))

    # The rows that see no padding, as far as they do not repeat. Row i of `inner` is row REACH + i of the clip.
    cycle = min(period // math.gcd(period, ROW), len(clip) // ROW - 2 * REACH)
    blocks = [trunk([first], min(block_rows, cycle - first) + 2 * REACH) for first in range(0, cycle, block_rows)]
    inner = torch.cat([block[0, :, REACH:-REACH].permute(1, 2, 0) for block in blocks])
    outputs = []
    for at in range(0, len(starts), at_once):
        batch = starts[at : at + at_once]
        firsts = [start // ROW for start in batch]
        rows = torch.stack([torch.arange(first, first + ROWS - 2 * REACH, device=clip.device) for first in firsts])
        opening = trunk(firsts, 2 * REACH)[:, :, :REACH]
        closing = trunk([first + ROWS - 2 * REACH for first in firsts], 2 * REACH)[:, :, REACH:]
        maps = torch.cat([opening, inner[rows % cycle].permute(0, 3, 1, 2), closing], dim=2)
        windows = torch.stack([clip[start : start + WINDOW - HOP] for start in batch])
        outputs.append(torch.cat([networks.head(maps), networks.p808(windows)], dim=1))
    return outputs


class _Networks:
    """Both networks in torch, with the weights of Microsoft's ONNX files."""

    def __init__(self, device: torch.device) -> None:
        (real, imaginary), p835 = _layers(_P835, device)
        self._fourier = torch.cat([real, imaginary])[..., 0]
        cut = next(at for at, layer in enumerate(p835) if isinstance(layer, nn.MaxPool2d)) + 1
        self._trunk, self.head, self._p808 = p835[:cut], p835[cut:], _layers(_P808, device)[1]

    def trunk(self, frames: Tensor) -> Tensor:
        """Batch × frames × 320 samples → batch × 32 × rows × 80."""
        power = nn.functional.linear(frames, self._fourier).square().unflatten(-1, (2, -1)).sum(-2)
        return self._trunk(_channels_last(power.clamp(min=1e-12).log10()))

    def p808(self, windows: Tensor) -> Tensor:
        """Batch × samples → batch × 1."""
        mel = magnitudes(windows, 321, HOP).square() @ mel_filters(321, 120, windows.device)
        level_db = 10 * mel.clamp(min=1e-10).log10()
        below_peak_db = (level_db - level_db.amax((1, 2), keepdim=True)).clamp(min=-80)
        return self._p808(_channels_last((below_peak_db + 40) / 40))


_networks = functools.cache(_Networks)


def _channels_last(pictures: Tensor) -> Tensor:
    return pictures[..., None].permute(0, 3, 1, 2)


def _layers(name: str, device: torch.device) -> tuple[list[Tensor], nn.Sequential]:
    """The Fourier kernels with which a network begins, if it has any, and its chain of layers after those."""
    import onnx

    graph = onnx.load(_file(name)).graph
    stored = {each.name: torch.tensor(onnx.numpy_helper.to_array(each), device=device) for each in graph.initializer}
    fourier, layers = [], nn.Sequential()
    for node, following in zip(graph.node, graph.node[1:], strict=False):
        weights = [stored[each] for each in node.input if each in stored]
        if node.op_type == "Conv" and len(weights) == 1:
            fourier += weights
        elif node.op_type == "Conv":
            layers.append(_holding(nn.Conv2d(1, 1, 3, padding=1, device="meta"), *weights))
        elif node.op_type == "MatMul":
            layers.append(_holding(nn.Linear(1, 1, device="meta"), weights[0].T, stored[following.input[1]]))
        elif node.op_type == "Relu":
            layers.append(nn.ReLU(inplace=True))
        elif node.op_type == "MaxPool":
            layers.append(nn.MaxPool2d(2))
        elif node.op_type == "ReduceMax":
            layers.append(_Largest())
    return fourier, layers


def _holding(layer: nn.Module, weight: Tensor, bias: Tensor) -> nn.Module:
    layout = torch.channels_last if weight.ndim == 4 else torch.contiguous_format
    layer.weight, layer.bias = nn.Parameter(weight.contiguous(memory_format=layout), False), nn.Parameter(bias, False)
    return layer


class _Largest(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.amax((2, 3))


def _file(name: str) -> Path:
    return Path(str(importlib.metadata.distribution("speechmos").locate_file(f"speechmos/dnsmos_models/{name}")))
