"""Faster forms of the plain layers. A kernel is a class that takes over a layer's attributes and gives its results.

Each table maps the exact class of a layer to its kernel. `benchmarks/kernel_gains.py` measures what each one earns.
"""

import importlib.util
from collections import OrderedDict
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import nn

from realssa.models import layers
from realssa.models.kernels import chunks, depthwise, fourier, gpu_norms, injection, lstm, norms, onednn, sru
from realssa.models.layers.attention import MatrixProduct
from realssa.models.layers.recurrent import FullPrecisionLSTM
from realssa.models.layers.sru import Scan
from realssa.models.lips.resnet import ResNet

Kernels = Mapping[type[nn.Module], type[nn.Module]]

ANY_CPU: Kernels = {
    layers.CumulativeNorm: norms.ScannedNorm,
    layers.Depthwise: depthwise.TrainingDepthwise,
    layers.Injection: injection.FusedInjection,
    layers.STFT: fourier.FastSTFT,
    nn.PReLU: onednn.MaskedPReLU,
    Scan: sru.FusedScan,
}
AVX: Kernels = {
    nn.Linear: onednn.ConvolvedLinear,
    MatrixProduct: onednn.ConvolvedProduct,
}
CPU_STREAM: Kernels = {
    layers.Attend: chunks.RingAttend,
    layers.Depthwise: chunks.ChunkDepthwise,
    FullPrecisionLSTM: chunks.ChunkLSTM,
    ResNet: chunks.FoldedResNet,
}
GPU: Kernels = {
    layers.CumulativeNorm: gpu_norms.TiledCumulativeNorm,
    layers.GlobalNorm: gpu_norms.TiledGlobalNorm,
    layers.LayerNorm: gpu_norms.TiledLayerNorm,
    FullPrecisionLSTM: lstm.FusedLSTM,
    Scan: sru.FusedScan,
}


def kernels_for(module: nn.Module, *, streaming: bool = False) -> Kernels:
    """The kernels for the device and the type of the weights of `module`."""
    weight = next(module.parameters(), None)
    if weight is None or weight.dtype != torch.float32:
        return {}
    if weight.is_cuda and not streaming and importlib.util.find_spec("triton"):
        return GPU
    if not weight.is_cpu:
        return {}
    has_avx = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    kernels = {**ANY_CPU, **(AVX if has_avx else {}), **(CPU_STREAM if streaming else {})}
    if any(isinstance(layer, layers.ArrayCues) for layer in module.modules()):
        del kernels[layers.STFT]  # the cues divide by quiet points of the spectrum, which magnifies its rounding
    return kernels


def with_kernels[Module: nn.Module](module: Module, *, streaming: bool = False) -> Module:
    """A twin of `module` that runs the kernels of its present device. `module` itself stays plain.

    The two share their parameters and buffers, and have a training mode each. With `streaming`, the twin is for
    inference on a stream's chunks, and the weights must not change any more.

    >>> layer = nn.Linear(2, 3)
    >>> with_kernels(layer).weight is layer.weight
    True
    """
    twin = swapped(module, kernels_for(module, streaming=streaming))
    if streaming:
        shorten_calls(twin)
    return twin


def swapped[Module: nn.Module](module: Module, kernels: Kernels) -> Module:
    """A twin of `module` with just these kernels. A kernel with an `adopt` method is shown the layer it replaces."""
    twins: dict[nn.Module, Any] = {}

    def twin_of(layer: nn.Module) -> Any:
        if isinstance(layer, torch.jit.ScriptModule):
            return layer
        if layer not in twins:
            kind = kernels.get(type(layer), type(layer))
            twin: Any = object.__new__(kind)
            twins[layer] = twin
            vars(twin).update({name: with_twins(value) for name, value in vars(layer).items()})
            if kind is not type(layer) and hasattr(kind, "adopt"):
                twin.adopt(layer)
        return twins[layer]

    def with_twins(attribute: Any) -> Any:
        """A layer's table of children is made anew. All else, its tables of tensors too, is shared."""
        if isinstance(attribute, dict) and any(isinstance(child, nn.Module) for child in attribute.values()):
            return {name: twin_of(each) if isinstance(each, nn.Module) else each for name, each in attribute.items()}
        return attribute

    return twin_of(module)


def shorten_calls(twin: nn.Module) -> None:
    """A chunk calls some 400 layers. Skip `nn.Module`'s slow look-ups and call path, in those that have no hooks."""
    for layer in twin.modules():
        has_hooks = any(isinstance(table, OrderedDict) and table for table in vars(layer).values())
        if not has_hooks and "forward" not in vars(layer) and not isinstance(layer, torch.jit.ScriptModule):
            vars(layer).update([*layer.named_parameters(recurse=False), *layer.named_children()])
            kind: Any = type(layer)
            layer.__class__ = _called_directly(kind)


@cache
def _called_directly(kind: Any) -> type[nn.Module]:
    return type(kind.__name__, (kind,), {"__call__": kind.forward}) if kind.__call__ is nn.Module.__call__ else kind
