"""The models: `create` or `load` one by name, then call `model(mixture, mouth)` or stream it."""

from realssa.models.acceleration import accelerate
from realssa.models.base import Extractor, ModelSettings, Outputs
from realssa.models.checkpoints import MODEL_FILE, checkpoint_file, checksum, is_released, load, save
from realssa.models.registry import canonical, create, entry, is_users, listed, names
from realssa.models.streaming import Stream, why_not_streaming

__all__ = [
    "MODEL_FILE",
    "Extractor",
    "ModelSettings",
    "Outputs",
    "Stream",
    "accelerate",
    "canonical",
    "checkpoint_file",
    "checksum",
    "create",
    "entry",
    "is_released",
    "is_users",
    "listed",
    "load",
    "names",
    "save",
    "why_not_streaming",
]
