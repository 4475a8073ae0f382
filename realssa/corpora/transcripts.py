"""A clip's transcript: bare text, LRS's form with its optional word table, or GRID's alignment."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from realssa.errors import RealssaError
from realssa.media.containers import UnusableError
from realssa.storage.text import read_text
from realssa.units import SAMPLE_RATE

_ALIGN_RATE = 25_000
_PAUSES = ("sil", "sp")
_MARK = re.compile(r"\{[^{}]*\}")  # such as {LG} for laughter
_INVISIBLE = re.compile("[\x00\x1a\u200b\ufeff]")


class Word(NamedTuple):
    """A spoken word, with its times in samples."""

    word: str
    start: int
    end: int


def read_transcript(path: Path) -> tuple[str, list[Word]]:
    """The text, and the words with their times in samples if the file has them."""
    try:
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", read_text(path)))
        rows = [row for line in text.splitlines() if (row := line.split())]
        if path.suffix.lower() == ".align":
            words = _words(
                [(word, start, end) for start, end, word in rows if word.lower() not in _PAUSES], _ALIGN_RATE
            )
            return " ".join(each.word for each in words), words
        if not (rows and rows[0][0].lower().startswith("text:")):
            return plain(text), []
        table = next((rows[at + 1 :] for at, row in enumerate(rows) if row[0].upper() == "WORD"), [])
        words = _words([(word, start, end) for word, start, end, *_ in table if plain(word)], 1)
        return plain(" ".join(rows[0]).partition(":")[2]), words
    except RealssaError:
        raise UnusableError(path, f"has a transcript, {path.name}, that is not text") from None
    except (ValueError, OverflowError):
        raise UnusableError(path, f"has a transcript, {path.name}, whose word times are malformed") from None


def plain(text: str) -> str:
    """On one line, and without LRS's marks in braces."""
    return " ".join(_MARK.sub(" ", text).replace("’", "'").split())


def _words(rows: list[tuple[str, str, str]], units_per_s: int) -> list[Word]:
    scale = SAMPLE_RATE / units_per_s
    words = [Word(word, round(float(start) * scale), round(float(end) * scale)) for word, start, end in rows]
    if any(not 0 <= each.start <= each.end < 2**62 for each in words):
        raise ValueError("a word ends before it starts")
    return sorted(words, key=lambda each: each.start)
