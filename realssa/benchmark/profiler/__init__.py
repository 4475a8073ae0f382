"""What a model costs and how far it looks ahead, measured by running it."""

from realssa.benchmark.profiler.measure import CAUSAL_LIMIT_MS, Profile, profile

__all__ = ["CAUSAL_LIMIT_MS", "Profile", "profile"]
