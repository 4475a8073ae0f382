"""Users' text as a line to print, and as the name of a file."""

import re


def printable(text: str) -> str:
    r"""Text on one line, with nothing in it that a terminal would obey.

    >>> printable("two\nlines")
    'two lines'
    """
    return "".join(character if character.isprintable() else " " for character in text)


def safe_name(text: str) -> str:
    """One file name, whatever `text` holds.

    >>> safe_name("../my set (cafe)")
    '_my_set_cafe'
    """
    return re.sub(r"[^\w.-]+", "_", text).lstrip(".").rstrip("_")[-120:] or "_"


def shortened(text: str, length: int) -> str:
    """Printable text of at most `length` characters, cut in the middle.

    >>> shortened("falcon, depth=3", 9)
    'falc…th=3'
    """
    text, half = printable(text), (length - 1) // 2
    return text if len(text) <= length else f"{text[:half]}…{text[-half:]}"
