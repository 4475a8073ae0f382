"""Users' text files in, and users' text out as text."""

from pathlib import Path

import charset_normalizer

from realssa.errors import RealssaError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path) -> str:
    """The text of a file in Unicode or Windows-1252, without a byte-order mark and with `\\n` line ends."""
    match = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise RealssaError(f"{path} is not a text file. Save it as UTF-8.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def as_text_cell(value: object) -> object:
    """A CSV cell that a spreadsheet will not run as a formula."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value
