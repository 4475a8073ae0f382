"""Audio-visual target speaker extraction: generate scenes, train and score models, publish leaderboards."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from realssa.benchmark.comparison import compare
    from realssa.benchmark.results import read_results
    from realssa.datasets import Example, load
    from realssa.errors import RealssaError
    from realssa.metrics import score
    from realssa.models import Stream
    from realssa.training import Crops

__all__ = ["Crops", "Example", "RealssaError", "Stream", "compare", "load", "read_results", "score"]
__version__ = "0.2.0"

_HOMES = {
    "Example": "datasets",
    "load": "datasets",
    "Stream": "models",
    "RealssaError": "errors",
    "score": "metrics",
    "Crops": "training",
    "read_results": "benchmark.results",
    "compare": "benchmark.comparison",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts quickly and generating never loads torch."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"realssa.{_HOMES[name]}"), name)
    if name in ("acoustics", "models"):
        return importlib.import_module(f"realssa.{name}")
    raise AttributeError(f"module 'realssa' has no attribute {name!r}")
