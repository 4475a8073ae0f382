"""Audio-visual target speaker extraction: generate scenes, train and score models, publish leaderboards."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from realssa.datasets import Example, load
    from realssa.errors import RealssaError
    from realssa.models import Stream

__all__ = ["Example", "RealssaError", "Stream", "load"]
__version__ = "0.1.0"

_HOMES = {"Example": "datasets", "load": "datasets", "Stream": "models", "RealssaError": "errors"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts quickly and generating never loads torch."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"realssa.{_HOMES[name]}"), name)
    if name in ("acoustics", "models"):
        return importlib.import_module(f"realssa.{name}")
    raise AttributeError(f"module 'realssa' has no attribute {name!r}")
