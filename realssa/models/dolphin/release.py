"""The names in the authors' checkpoint, translated to ours."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from realssa.models.released import renamed
from realssa.terminal import console

_ADAPTER = [
    (r"^pre_v1", "adapter.entry"),
    (r"^video_blocks", "adapter"),
    (r"proj_1x1", "project"),
    (r"spp_dw", "pyramid.levels"),
    (r"res_conv", "exit"),
    (r"last_layer", "descending"),
    (r"globalatt\.fc1\.conv", "core.0"),
    (r"globalatt\.fc1\.norm", "core.1"),
    (r"globalatt\.dwconv", "core.2"),
    (r"globalatt\.fc2\.conv", "core.5"),
    (r"globalatt\.fc2\.norm", "core.6"),
    (r"^(adapter\.(?!core).*(?<!conv))\.norm\.", r"\1.1.norm."),
    (r"^modalfuse", "fusion"),
    (r"(key|value)_embed", r"\1"),
    (r"resize", "gate"),
    (r"attention_embed", "weigh"),
]
_SEPARATOR = [
    (r"pos_emb\.pe_k\.weight", "positions"),
    (r"enc_stages\.(\d)\.downconv\.down_conv", r"down.\1.0"),
    (r"enc_stages\.(\d)\.downconv\.GN", r"down.\1.1"),
    (r"enc_stages", "encoder"),
    (r"dec_stages\.(\d)", lambda match: f"decoder.{3 - int(match[1])}"),
    (r"simple_fusion\.(\d)", lambda match: f"descending.{3 - int(match[1])}"),
    (r"loc_glo_fus", "lateral"),
    (r"([gl])_block_(\d)\.block", lambda match: f"{int(match[2]) - 1}.{match[1]}"),
    (r"g\.DU_MHSA\.block\.self_attn", "coarse.attention"),
    (r"g\.DU_MHSA\.block\.linear\.0", "coarse.norm"),
    (r"g\.DU_MHSA\.block\.linear\.1", "coarse.gate"),
    (r"g\.FFN", "after_coarse"),
    (r"l\.FFN", "local.1"),
    (r"l\.CLA", "local.0"),
    (r"heat1d", "branch.0"),
    (r"GN1", "branch.1"),
    (r"dw_conv_1d", "branch.2"),
    (r"linear3\.1", "branch.4"),
    (r"GN2", "branch.6"),
    (r"bottleneck_G\.0", "context"),
    (r"bottleneck_G\.1", "after_context"),
]
_LAYERS = [
    (r"Layer_scale\.layer_scale", "gain"),
    (r"layer_norm|net1\.0", "norm"),
    (r"linear_q", "query"),
    (r"linear_k", "key"),
    (r"linear_v", "value"),
    (r"linear_out", "output"),
    (r"net1\.1", "expand"),
    (r"depthwise", "smooth"),
    (r"net2\.2", "contract"),
    (r"local_embedding", "local"),
    (r"global_act", "gate"),
    (r"global_embedding", "shift"),
    (r"(lateral\.\d\.\w+|descending\.\d\.\w+|fusion\.\w+)\.norm", r"\1.1"),
    (r"\.conv\.", ".0."),
    (r"\.act\.", ".2."),
    (r"\.k$", ".spread.weight"),
    (r"dwconv", "entry"),
    (r"\.linear\.", ".twice."),
    (r"out_norm", "norm"),
    (r"out_linear", "exit"),
    (r"^audio_encoder\.conv1d", "filterbank.encoder"),
    (r"^audio_decoder", "filterbank.decoder"),
    (r"^feature_projector\.norm", "project.0"),
    (r"^feature_projector\.conv1d", "project.1"),
    (r"^out_layer\.end_conv1x1", "head"),
    (r"^separator\.(lateral|descending|(en|de)coder\.\d)\.\d", r"\g<0>.layer"),
]
_UNUSED = re.compile(r"\.to_k\.0\.|^video_blocks\.loc_glo_fus\.2\.")
_OPTIONAL = re.compile(r"^auxiliary\.|num_batches_tracked")


def translated(tensors: Mapping[str, Tensor], model: Any) -> dict[str, Tensor]:
    """The tensors that `model` has, under its names. Any others that the authors' network lacks too are reported.

    The file has no auxiliary head, so the model keeps its own.
    """
    own = model.state_dict()
    audio = {key: value for key, value in tensors.items() if not (_UNUSED.search(key) or "video_encoder." in key)}
    found = renamed(audio, "", [*_ADAPTER, *_SEPARATOR, *_LAYERS])
    found |= {f"lip_encoder.{key}": value for key, value in model.lip_encoder.from_released(tensors).items()}
    found["filterbank.decoder.weight"] = tensors["audio_decoder.weight"].flatten(1).T
    if unknown := sorted(found.keys() - own.keys()):
        more = f" and {len(unknown) - 3} more" if len(unknown) > 3 else ""
        console.print(f"Skipped tensors that Dolphin does not use: {', '.join(unknown[:3])}{more}.")
    kept = {key: value for key, value in own.items() if _OPTIONAL.search(key)}
    return kept | {key: value for key, value in found.items() if key in own}
