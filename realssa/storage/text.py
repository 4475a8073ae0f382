"""Users' text files in, and users' text out as text."""

import codecs
import math
from pathlib import Path

from realssa.errors import RealssaError

_STRAY_BYTES = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}


def read_text(path: Path, largest_mb: float = math.inf, way_out: str = "Check that it is the right file") -> str:
    """The text of a UTF-8 file, or of a UTF-16 one with its byte-order mark, with `\\n` line ends.

    A byte that is not UTF-8 stands for its character in Windows-1252, and changes no other.
    """
    if path.stat().st_size > largest_mb * 1e6:
        raise RealssaError(f"{path} is over the limit of {largest_mb:g} MB. {way_out}.")
    content = path.read_bytes()
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode(*(("utf-16", "replace") if wide else ("utf-8-sig", "surrogateescape")))
    if "\0" in text:
        raise RealssaError(f"{path} is not a text file. Save it as UTF-8.")
    return text.translate(_STRAY_BYTES).replace("\r\n", "\n").replace("\r", "\n")


def as_text_cell(value: object) -> object:
    """A CSV cell that a spreadsheet will not run as a formula."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value
