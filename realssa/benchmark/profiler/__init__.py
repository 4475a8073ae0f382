"""What a model costs and how far it looks ahead, measured by running it."""

import importlib
from typing import TYPE_CHECKING, Any

from realssa.benchmark.profiler.record import CAUSAL_LIMIT_MS, Profile

if TYPE_CHECKING:
    from realssa.benchmark.profiler.measure import profile

__all__ = ["CAUSAL_LIMIT_MS", "Profile", "profile"]


def __getattr__(name: str) -> Any:
    """Reading a stored `Profile` should not load torch."""
    if name == "profile":
        return importlib.import_module(f"{__name__}.measure").profile
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
