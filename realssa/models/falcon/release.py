"""The layout of the authors' `falcon.pt`, translated to ours."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from realssa.models.lips.resnet import ResNet
from realssa.models.released import renamed

_NAMES = [
    (r"global_layer_norm\.norm", "0"),
    (r"cumulate_ln", "1"),
    (r"(gain|gamma)$", "weight"),
    (r"beta$", "bias"),
    (r"^encoder\.conv\.conv", "encoder"),
    (r"^decoder\.decoder", "decoder"),
    (r"^audio_bottleneck\.pre_norm", "bottleneck.0"),
    (r"^audio_bottleneck\.conv", "bottleneck.2"),
    (r"^mask_generator\.mask_generator\.(\d)(\.conv)?", r"mask.\1"),
    (r"^spk_pool_proj\.temporal_attn", "speaker_head.score"),
    (r"^spk_pool_proj\.proj", "speaker_head.project"),
    (r"^separator\.audio_net", "block"),
    (r"^separator\.caf\.v_proj", "video.1"),
    (r"^separator\.video_net\.projection\.norm", "video.0.entry.1.norm"),
    (r"^separator\.video_net\.rnn", "video.0.lstm.lstm"),
    (r"^separator\.video_net", "video.0"),
    (r"gateway\.act", "gateway.1"),
    (r"projection\.act", "entry.2"),
    (r"projection", "entry"),
    (r"residual_conv\.conv", "exit"),
    (r"downsample_layers", "pyramid.levels"),
    (r"fusion_layers", "lateral"),
    (r"concat_layers\.3", "descending.2"),
    (r"concat_layers", "descending"),
    (r"local_embedding", "local"),
    (r"global_gate", "gate"),
    (r"global_embedding", "shift"),
    (r"(gateway|entry|levels\.\d|local|gate|shift)\.conv", r"\1.0"),
    (r"(entry|levels\.\d|local|gate|shift)\.norm", r"\1.1"),
    (r"process_f_layers\.(\d)", r"refine.\1.0"),
    (r"process_t_layers\.(\d)", r"refine.\1.1"),
    (r"process_att_layers\.(\d)", r"refine.\1.2"),
    (r"(refine\.\d\.[01])\.norm", r"\1.0"),
    (r"\.rnn", ".1.lstm"),
    (r"out_proj", "2"),
    (r"attn_concat_proj\.conv", "output.0"),
    (r"attn_concat_proj\.act", "output.1"),
    (r"attn_concat_proj\.norm", "output.2"),
]
_UNUSED = ".concat_layers.2."
_ROLES = {"Queries": "query", "Keys": "key", "Values": "value"}
_HEAD_PARTS = {"conv.weight": "linear.weight", "conv.bias": "linear.bias", "act.weight": "slope"}


def from_release(released: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the tensors, put bins before channels in LN_cf, and join each attention's heads."""
    used = {key: value for key, value in released.items() if _UNUSED not in key}
    tensors = {f"lip_encoder.{key}": value for key, value in ResNet.from_released(released).items()}
    heads: dict[str, list[Tensor]] = {}
    for key, value in sorted(renamed(used, "audio_model.", _NAMES).items()):
        if ".output.2." in key:
            value = value.transpose(1, 3)
        if match := re.fullmatch(r"(.*)\.(Queries|Keys|Values)\.\d\.(.*)", key):
            attention, role, part = match.groups()
            value = value.transpose(1, 3).flatten(1) if part.startswith("norm.") else value
            name = f"{attention}.{_ROLES[role]}.{_HEAD_PARTS.get(part, part.removeprefix('norm.'))}"
            heads.setdefault(name, []).append(value)
        else:
            tensors[key] = value
    return tensors | {key: torch.cat(values) for key, values in heads.items()}
