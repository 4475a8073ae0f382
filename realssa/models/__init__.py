"""The models: `create` or `load` one, then call `model(mixture, mouth)` or stream it."""

from realssa.models.acceleration import accelerate
from realssa.models.base import (
    Extractor,
    ModelSettings,
    Outputs,
    heard,
    lip_encoder_of,
    microphones_of,
    run,
    takes_features,
)
from realssa.models.checkpoints import Start, checksum, load, prepare_lips, save, start_from
from realssa.models.lips import lip_encoder
from realssa.models.registry import ModelDescription, canonical, code_digests, create, describe, listed, names
from realssa.models.released import MODEL_FILE, checkpoint_file, is_released
from realssa.models.streaming import CannotStream, Stream, why_not_streaming

__all__ = [
    "MODEL_FILE",
    "CannotStream",
    "Extractor",
    "ModelDescription",
    "ModelSettings",
    "Outputs",
    "Start",
    "Stream",
    "accelerate",
    "canonical",
    "checkpoint_file",
    "checksum",
    "code_digests",
    "create",
    "describe",
    "heard",
    "is_released",
    "lip_encoder",
    "lip_encoder_of",
    "listed",
    "load",
    "microphones_of",
    "names",
    "prepare_lips",
    "run",
    "save",
    "start_from",
    "takes_features",
    "why_not_streaming",
]
