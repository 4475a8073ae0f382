"""NISQA 2.0's overall quality (Mittag et al., 2021). The weights are CC BY-NC-SA 4.0, so non-commercial.

A small CNN reads overlapping 150 ms patches of a mel spectrogram, two self-attention layers relate the patches,
and a learned weighting pools them. Only the first of the network's five outputs is computed.
"""

import functools
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from realssa.metrics.inference import inference, magnitudes, mel_filters
from realssa.metrics.trial import Measured, Trial, Unscorable
from realssa.storage.weights import web_file
from realssa.units import SAMPLE_RATE

URL = "https://github.com/gabrielmittag/NISQA/raw/fe84f0f252abec382b24367d5b22498a7ce34dbb/weights/nisqa.tar"
SHA256 = "7ec4cf937514dd3f8860b21e66fabd8ca87a168572675ef8d979c4c4ad2e805c"
SHORTEST_S, LONGEST_S = 0.15, 52
FRAME, HOP, FFT_SIZE, BANDS, TOP_HZ = 320, 160, 4096, 48, 20_000
PATCH_FRAMES, PATCH_HOP = 15, 4
_PATCHES_AT_ONCE = 2048
_POOLED_TO = {1: (24, 7), 2: (12, 5), 4: (6, 3)}  # after these convolutions


def prepare() -> str:
    """Fetches and names the weights."""
    _file()
    return f"NISQA 2.0 {SHA256[:8]}"


def measure(trials: Sequence[Trial], device: str) -> list[Measured]:
    """The opinion score, from 1 to 5. A clip longer than NISQA accepts gets the mean of equal pieces."""
    results: list[Measured] = [Unscorable(f"under {SHORTEST_S} s long")] * len(trials)
    with inference():
        pieces = [
            (index, _patches(piece))
            for index, trial in enumerate(trials)
            if len(trial.estimate) >= SHORTEST_S * SAMPLE_RATE
            for piece in _pieces(torch.tensor(trial.estimate, device=device))
        ]
        if not pieces:
            return results
        owners, patches = zip(*pieces, strict=True)
        features = torch.cat([_features(batch) for batch in torch.cat(patches).split(_PATCHES_AT_ONCE)])
        qualities = torch.cat([_quality(each) for each in features.split([len(each) for each in patches])]).cpu()
    for index in set(owners):
        results[index] = {"nisqa": qualities[torch.tensor(owners) == index].mean().item()}
    return results


def _pieces(signal: Tensor) -> Sequence[Tensor]:
    return signal.tensor_split(-(-len(signal) // (LONGEST_S * SAMPLE_RATE)))


def _patches(signal: Tensor) -> Tensor:
    """Patches × bands × frames, in dB."""
    mel = magnitudes(signal, FRAME, HOP, FFT_SIZE, "reflect") @ mel_filters(FFT_SIZE, BANDS, signal.device, TOP_HZ)
    level_db = 20 * mel.clamp(min=1e-4).log10()
    return level_db.clamp(min=level_db.max() - 80).unfold(0, PATCH_FRAMES, PATCH_HOP)


def _features(patches: Tensor) -> Tensor:
    weights, maps = _weights(patches.device), patches[:, None]
    for layer in range(1, 7):
        kernel, bias = (weights[f"cnn.model.conv{layer}.{part}"] for part in ("weight", "bias"))
        maps = functional.conv2d(maps, kernel.to(memory_format=torch.channels_last), bias, padding=(1, int(layer < 6)))
        parts = ("running_mean", "running_var", "weight", "bias")
        mean, variance, scale, shift = (weights[f"cnn.model.bn{layer}.{part}"] for part in parts)
        maps = functional.batch_norm(maps, mean, variance, scale, shift).relu()
        if layer in _POOLED_TO:
            maps = functional.adaptive_max_pool2d(maps, _POOLED_TO[layer])
    return maps.flatten(1)


def _quality(features: Tensor) -> Tensor:
    weights = _weights(features.device)

    def dense(name: str, values: Tensor, separator: str = ".") -> Tensor:
        return functional.linear(values, weights[f"{name}{separator}weight"], weights[f"{name}{separator}bias"])

    def norm(name: str, values: Tensor) -> Tensor:
        return functional.layer_norm(values, values.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    time, pool = "time_dependency.model", "pool_layers.0.model"
    steps = norm(f"{time}.norm1", dense(f"{time}.linear", features))
    for block in (f"{time}.layers.0", f"{time}.layers.1"):
        query, key, value = dense(f"{block}.self_attn.in_proj", steps, "_").chunk(3, dim=1)
        attended = functional.scaled_dot_product_attention(query, key, value)
        steps = norm(f"{block}.norm1", steps + dense(f"{block}.self_attn.out_proj", attended))
        steps = norm(f"{block}.norm2", steps + dense(f"{block}.linear2", dense(f"{block}.linear1", steps).relu()))
    shares = dense(f"{pool}.linear2", dense(f"{pool}.linear1", steps).relu()).softmax(0)
    return dense(f"{pool}.linear3", (shares * steps).sum(0))


@functools.cache
def _weights(device: torch.device) -> dict[str, Tensor]:
    return torch.load(_file(), map_location=device, weights_only=True)["model_state_dict"]


def _file() -> Path:
    return web_file("nisqa.tar", URL, SHA256)
