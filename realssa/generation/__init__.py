"""The generating job: corpora, plan, estimate, workers and resuming."""

from realssa.generation.job import generate
from realssa.generation.request import GenerationRequest

__all__ = ["GenerationRequest", "generate"]
