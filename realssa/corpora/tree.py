"""The files under a corpus's root."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from realssa.storage.listing import files_under

SOUNDS = tuple(".wav .flac .ogg .oga .opus .mp3 .m4a .aac .aif .aiff .caf .wma .w64 .amr".split())  # noqa: SIM905
VIDEOS = tuple(".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .mts .m2ts .ts .3gp .wmv .flv .ogv".split())  # noqa: SIM905
ARRAYS = (".npz", ".npy")
MEDIA = SOUNDS + VIDEOS + ARRAYS

_LEVELS_UP = 5


class Tree:
    """Relative paths with forward slashes, in name order. Links are followed, and hidden files skipped."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = dict.fromkeys(files_under(root))
        self._above = "".join(f"/{part}" for part in root.parts[1:][-_LEVELS_UP:]) + "/"

    def having(self, suffixes: tuple[str, ...]) -> Iterator[str]:
        """The files with one of these suffixes, in any letter case."""
        return (file for file in self.files if file.lower().endswith(suffixes))

    def match(self, pattern: re.Pattern[str], file: str) -> re.Match[str] | None:
        """Search the root's own last folders too, so that a layout is known from any of its levels."""
        return pattern.search(self._above + file)

    def beside(self, file: str, suffixes: Iterable[str]) -> str:
        """The first file with `file`'s stem and one of `suffixes`, or ""."""
        stem = without_suffix(file)
        names = (stem + cased for suffix in suffixes for cased in (suffix, suffix.upper()))
        return next((name for name in names if name in self.files), "")

    def nearest(self, file: str, name: str) -> Path | None:
        """The path `name` in the closest folder above `file` that has it, even above the root."""
        return next((up / name for up in (self.root / file).parents[:_LEVELS_UP] if (up / name).exists()), None)

    def relative(self, path: Path | str) -> str:
        """`path` as seen from the root."""
        return Path(os.path.relpath(path, self.root)).as_posix()


def without_suffix(file: str) -> str:
    """`a/b.wav` → `a/b`."""
    return posixpath.splitext(file)[0]
