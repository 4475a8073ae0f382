"""Lip encoders: mouth frames → one feature vector per frame. Each is the `ENCODER` of a module named after it."""

import importlib
from pathlib import Path

from realssa.errors import RealssaError
from realssa.models.lips.base import CROP_PX, LipEncoder, normalised

__all__ = ["CROP_PX", "LIP_ENCODERS", "LipEncoder", "create_lip_encoder", "lip_encoder", "normalised"]

LIP_ENCODERS = ("resnet", "small", "dp-lipcoder", "dp-lipcoder-causal", "lipcoder", "lip-autoencoder")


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
    encoder: LipEncoder = importlib.import_module(f"{__name__}.{known.replace('-', '_')}").ENCODER()
    if weights:
        encoder.load_weights(weights)
    return encoder.eval()


create_lip_encoder = lip_encoder
