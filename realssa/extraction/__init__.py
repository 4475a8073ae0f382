"""A trained model on a user's video, of any length."""

from realssa.extraction.job import extract_voice

__all__ = ["extract_voice"]
