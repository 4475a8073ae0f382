"""A trained model on a user's video, of any length."""

from realssa.extraction.job import extract_voice
from realssa.extraction.separation import in_seconds, separate

__all__ = ["extract_voice", "in_seconds", "separate"]
