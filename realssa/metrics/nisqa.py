"""NISQA 2.0's overall quality (Mittag et al., 2021). The weights are CC BY-NC-SA 4.0, so non-commercial.

A small CNN reads overlapping 150 ms patches of a mel spectrogram, two self-attention layers relate the patches,
and a learned weighting pools them. Only the first of the network's five outputs is computed.
"""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from realssa.metrics.inference import inference
from realssa.metrics.spectra import mel_filters, power_spectra
from realssa.metrics.trial import Trial, Unscorable
from realssa.storage.weights import web_file
from realssa.units import SAMPLE_RATE, Audio

URL = "https://github.com/gabrielmittag/NISQA/raw/fe84f0f252abec382b24367d5b22498a7ce34dbb/weights/nisqa.tar"
SHA256 = "7ec4cf937514dd3f8860b21e66fabd8ca87a168572675ef8d979c4c4ad2e805c"
SHORTEST_S, LONGEST_S = 0.15, 52
FRAME, HOP, FFT_SIZE, BANDS, TOP_HZ = 320, 160, 4096, 48, 20_000
PATCH_FRAMES, PATCH_HOP = 15, 4
_POOLED_TO = {1: (24, 7), 2: (12, 5), 4: (6, 3)}  # after these convolutions


def prepare() -> str:
    _file()
    return f"NISQA 2.0 {SHA256[:8]}"


def measure(trial: Trial) -> dict[str, float]:
    """A clip longer than NISQA accepts is scored in equal pieces, and their mean taken."""
    if len(trial.estimate) < SHORTEST_S * SAMPLE_RATE:
        raise Unscorable(f"under {SHORTEST_S} s long")
    pieces = np.array_split(trial.estimate, -(-len(trial.estimate) // (LONGEST_S * SAMPLE_RATE)))
    with inference():
        return {"nisqa": float(np.mean([_quality(piece) for piece in pieces]))}


def _quality(signal: Audio) -> float:
    import torch
    from torch.nn import functional

    magnitudes = np.sqrt(power_spectra(signal, FRAME, HOP, FFT_SIZE, reflect=True))
    level_db = 20 * np.log10(np.maximum(magnitudes @ mel_filters(FFT_SIZE, BANDS, TOP_HZ), 1e-4))
    patches = sliding_window_view(np.maximum(level_db, level_db.max() - 80), PATCH_FRAMES, axis=0)[::PATCH_HOP]

    maps = torch.tensor(patches)[:, None]
    for layer in range(1, 7):
        kernel, bias = _pair(f"cnn.model.conv{layer}")
        maps = functional.conv2d(maps, kernel.to(memory_format=torch.channels_last), bias, padding=(1, int(layer < 6)))
        moments = [_weights()[f"cnn.model.bn{layer}.running_{moment}"] for moment in ("mean", "var")]
        maps = functional.batch_norm(maps, moments[0], moments[1], *_pair(f"cnn.model.bn{layer}")).relu()
        if layer in _POOLED_TO:
            maps = functional.adaptive_max_pool2d(maps, _POOLED_TO[layer])

    def dense(name: str, values: torch.Tensor) -> torch.Tensor:
        return functional.linear(values, *_pair(name))

    def norm(name: str, values: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(values, values.shape[-1:], *_pair(name))

    time, pool = "time_dependency.model", "pool_layers.0.model"
    steps = norm(f"{time}.norm1", dense(f"{time}.linear", maps.flatten(1)))
    for block in (f"{time}.layers.0", f"{time}.layers.1"):
        query, key, value = functional.linear(steps, *_pair(f"{block}.self_attn.in_proj", "_")).chunk(3, dim=1)
        attended = functional.scaled_dot_product_attention(query, key, value)
        steps = norm(f"{block}.norm1", steps + dense(f"{block}.self_attn.out_proj", attended))
        steps = norm(f"{block}.norm2", steps + dense(f"{block}.linear2", dense(f"{block}.linear1", steps).relu()))
    shares = dense(f"{pool}.linear2", dense(f"{pool}.linear1", steps).relu()).softmax(0)
    return dense(f"{pool}.linear3", (shares * steps).sum(0)).item()


def _pair(layer: str, separator: str = ".") -> tuple[Any, Any]:
    return _weights()[f"{layer}{separator}weight"], _weights()[f"{layer}{separator}bias"]


@functools.cache
def _weights() -> dict[str, Any]:
    import torch

    return torch.load(_file(), map_location="cpu", weights_only=True)["model_state_dict"]


def _file() -> Path:
    return web_file("nisqa.tar", URL, SHA256)
