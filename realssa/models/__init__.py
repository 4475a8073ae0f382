"""The models: `create` or `load` one by name, then call `model(mixture, mouth)`."""

from realssa.models.base import Extractor, ModelSettings, Outputs
from realssa.models.checkpoints import checksum, load, save
from realssa.models.registry import create, entry, is_users, names

__all__ = ["Extractor", "ModelSettings", "Outputs", "checksum", "create", "entry", "is_users", "load", "names", "save"]
