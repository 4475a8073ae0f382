"""The baselines at a size that trains in seconds."""

import torch

from realssa.models import create
from realssa.units import SAMPLES_PER_FRAME

REDUCED = {
    "av-convtasnet": {"width": 32, "hidden": 32, "video_width": 16, "stages": 2, "blocks": 2},
    "av-dprnn": {"filters": 32, "width": 16, "hidden": 16, "blocks": 2},
    "av-sepformer": {"width": 16, "hidden": 16, "video_width": 16, "blocks": 1, "layers": 2, "context_frames": 4},
    "av-tfgridnet": {"width": 8, "hidden": 8, "blocks": 1, "context_frames": 4},
    "ctcnet": {"width": 16, "video_width": 8, "depth": 3, "video_depth": 3, "passes": 3, "fused_passes": 2},
    "rtfsnet": {"width": 16, "hidden": 8, "layers": 2, "passes": 2, "context_frames": 4},
    "swiftnet": {"width": 16, "hidden": 8, "layers": 2, "passes": 2, "context_frames": 4},
    "av-mossformer2": {"width": 16, "key_width": 8, "layers": 2, "group": 96},
    "iianet": {"width": 16, "hidden": 16, "video_width": 8, "depth": 3, "passes": 3, "fused_passes": 2},
    "av-tdanet": {"width": 64, "hidden": 16, "depth": 3, "passes": 2},
}
CAUSAL = [name for name in REDUCED if name not in ("iianet", "av-tdanet")]
OFFLINE = [*(f"{name}-offline" for name in CAUSAL), "iianet", "av-tdanet"]


def reduced(name, **settings):
    torch.manual_seed(0)
    return create(name, **{"lip_encoder": "small"} | REDUCED[name.removesuffix("-offline")] | settings)


def disturbed(name, **settings):
    """At their initial values, norms and gates can hide a path from the future."""
    model = reduced(name, **settings).requires_grad_(False)
    for parameter in model.parameters():
        if parameter.dim() == 1 or parameter.std() == 0:
            parameter += 0.3 * torch.randn_like(parameter)
    return model


def inputs(batch, samples):
    """A mixture and lip features."""
    return 0.1 * torch.randn(batch, samples), torch.randn(batch, -(-samples // SAMPLES_PER_FRAME), 512)
