"""The one error that users see."""


class RealssaError(ValueError):
    """Bad input or a missing resource. The message names the file or field, and the way out."""
