"""The models: `create` or `load` one by name, then call `model(mixture, mouth)` or stream it."""

from realssa.models.acceleration import accelerate
from realssa.models.base import Extractor, ModelSettings, Outputs
from realssa.models.checkpoints import checksum, load, save
from realssa.models.registry import create, entry, is_users, names
from realssa.models.streaming import Stream, why_not_streaming

__all__ = [
    "Extractor",
    "ModelSettings",
    "Outputs",
    "Stream",
    "accelerate",
    "checksum",
    "create",
    "entry",
    "is_users",
    "load",
    "names",
    "save",
    "why_not_streaming",
]
