"""Lip encoders: mouth frames → one feature vector per frame."""

import importlib
from pathlib import Path

from realssa.errors import RealssaError
from realssa.models.lips.base import CROP_PX, LipEncoder, normalised

__all__ = ["CROP_PX", "LIP_ENCODERS", "LipEncoder", "lip_encoder", "normalised"]

LIP_ENCODERS = {
    "resnet": ("resnet", "ResNet"),
    "small": ("small", "Small"),
    "dp-lipcoder": ("lipcoder", "DPLipCoder"),
    "dp-lipcoder-causal": ("lipcoder", "CausalDPLipCoder"),
    "lipcoder": ("lipcoder", "LipCoder"),
    "lip-autoencoder": ("lipcoder", "LipAutoencoder"),
}
"""Each name's module and class."""


def lip_encoder(name: str, weights: Path | str | None = None) -> LipEncoder:
    """A lip encoder in evaluation mode: uint8 batch × frames × 96 × 96 → batch × frames × its `width`.

    `weights` is "released" for the authors' pretrained ones, or a checkpoint that holds this encoder; the encoder is
    then frozen. Without them it is random and trainable, and nothing is downloaded.

    >>> import torch
    >>> lip_encoder("small")(torch.zeros(1, 5, 96, 96, dtype=torch.uint8)).shape
    torch.Size([1, 5, 512])
    """
    known = str(name).strip().lower().replace("_", "-")
    if known not in LIP_ENCODERS:
        raise RealssaError(f"There is no lip encoder {name!r}. Choose from {', '.join(LIP_ENCODERS)}.")
    module, kind = LIP_ENCODERS[known]
    encoder: LipEncoder = getattr(importlib.import_module(f"{__name__}.{module}"), kind)()
    if weights:
        encoder.load_weights(weights)
    return encoder.eval()
