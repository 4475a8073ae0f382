"""Lip encoders: mouth frames → one feature vector per frame. Each is the `ENCODER` of a module named after it."""

import importlib

from realssa.errors import RealssaError
from realssa.models.lips.base import CROP_PX, LipEncoder, normalised

__all__ = ["CROP_PX", "LIP_ENCODERS", "LipEncoder", "create_lip_encoder", "normalised"]

LIP_ENCODERS = ("resnet", "small", "dp-lipcoder", "dp-lipcoder-causal", "lipcoder", "lip-autoencoder")


def create_lip_encoder(name: str) -> LipEncoder:
    """An encoder with random weights."""
    if name not in LIP_ENCODERS:
        raise RealssaError(f"There is no lip encoder {name!r}. Choose from {', '.join(LIP_ENCODERS)}.")
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}").ENCODER()
