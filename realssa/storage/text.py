"""Users' text files in, and users' text out as text."""

import codecs
import math
from pathlib import Path

from realssa.errors import RealssaError


def read_text(path: Path, largest_mb: float = math.inf, way_out: str = "Check that it is the right file") -> str:
    """The text of a file in Unicode or Windows-1252, without a byte-order mark and with `\\n` line ends."""
    if path.stat().st_size > largest_mb * 1e6:
        raise RealssaError(f"{path} is over the limit of {largest_mb:g} MB. {way_out}.")
    from bs4.dammit import UnicodeDammit

    content = path.read_bytes()
    if content == codecs.BOM_UTF16_LE:
        return ""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise RealssaError(f"{path} is not a text file. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def as_text_cell(value: object) -> object:
    """A CSV cell that a spreadsheet will not run as a formula."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value
