"""Checks that a GPU could compile and capture a computation, made without one."""

from contextlib import contextmanager

import torch
from torch._dynamo.exc import Unsupported
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from realssa import models
from realssa.models.kernels import GPU, swapped

_FALCON = {"channels": 16, "hidden": 8, "depth": 2, "frequency_hidden": 4, "time_hidden": 6}
_DOLPHIN = {"filters": 16, "channels": 64, "encoder_blocks": 0, "decoder_blocks": 1}
_RTFSNET = {"width": 16, "hidden": 8, "layers": 1, "passes": 1, "context_frames": 4}
_ARCHITECTURES = {
    "av-convtasnet": {"width": 16, "hidden": 16, "video_width": 16, "stages": 1, "blocks": 2},
    "av-dprnn": {"filters": 16, "width": 8, "hidden": 8, "blocks": 1},
    "av-mossformer2": {"width": 16, "key_width": 8, "layers": 1, "group": 96},
    "av-sepformer": {"width": 16, "hidden": 16, "video_width": 16, "blocks": 1, "layers": 1, "context_frames": 2},
    "av-tdanet": {"width": 64, "hidden": 16, "depth": 2, "passes": 2},
    "av-tfgridnet": {"width": 8, "hidden": 8, "blocks": 1, "context_frames": 4},
    "ctcnet": {"width": 16, "video_width": 8, "depth": 2, "video_depth": 2, "passes": 2, "fused_passes": 2},
    "dolphin": _DOLPHIN,
    "falcon": _FALCON,
    "iianet": {"width": 16, "hidden": 16, "video_width": 8, "depth": 2, "passes": 2, "fused_passes": 1},
    "rtfsnet": _RTFSNET,
    "swiftnet": _RTFSNET,
    "tiny": {"hidden": 16},
}
SMALL = {
    name: next(settings for start, settings in _ARCHITECTURES.items() if name.startswith(start))
    for name in models.names()
}
"""For every model, the smallest settings that still run each of its kinds of layer."""


def small(name, **settings):
    torch.manual_seed(0)
    return models.create(name, **{"lip_encoder": "small"} | SMALL[name] | settings)


def as_on_a_gpu(model):
    """With the kernels that a GPU would get. It can be traced, or run on meta tensors."""
    return swapped(model, GPU)


def on_meta(name, **settings):
    """A small model in training mode, whose tensors have shapes and no values."""
    return as_on_a_gpu(small(name, **settings).to("meta")).train()


class _NoHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves([args, kwargs, result]) if isinstance(leaf, torch.Tensor)]
        crosses = any(x.is_meta for x in tensors) and any(x.is_cpu and x.dim() for x in tensors)
        is_upload = operator is torch.ops.aten._to_copy.default and args[0].is_cpu and result.is_meta
        assert not crosses and not is_upload, f"{operator} copies from the host"
        return result


class _NoLiterals(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor):
            assert not result.is_meta or any(result is each for each in args), f"{function} copies from the host"
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and args[0].is_meta:
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            assert not any(isinstance(each, list) for each in index), "a list as an index is copied from the host"
        return result


@contextmanager
def stays_on_device():
    """Fails if code on meta tensors takes a tensor from the host. Reading a value fails anyway, as they have none."""
    with _NoLiterals(), _NoHostTensors():
        yield


class _Traced(Exception):
    pass


def graph_breaks(function, *arguments):
    """Why `function` is not one graph, or nothing. It is traced, and neither compiled nor run."""

    def stop(graph, examples):
        raise _Traced

    torch.compiler.reset()
    try:
        torch.compile(function, backend=stop, fullgraph=True, dynamic=False)(*arguments)
    except Unsupported as error:
        return [str(error)]
    except Exception as error:
        if not isinstance(getattr(error, "inner_exception", error), _Traced):
            raise
    return []
