"""Rooms → impulse responses; convolution; loudness. Arrays in, arrays out."""

from realssa.acoustics.responses import impulse_responses

__all__ = ["impulse_responses"]
