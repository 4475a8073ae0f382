"""The names that corpora and data sets give to their splits, and the folders that carry such names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "tr", "trainval", "pretrain", "short-pretrain"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "cv"), "val"),
    **dict.fromkeys(("test", "testing", "tt", "eval"), "test"),
}
"""What people call a split → our name for it."""

_FILLER = re.compile(r"[ _-]?(set|data|split)$")


class SplitFolders:
    """Which folders of a corpus are its own splits.

    Such a folder lies beside one of another split, at any depth. At the top, `train` or `test` needs no neighbour, but
    `Val` or `Dev` among other names is a speaker.

    >>> folders = SplitFolders(["stray.mp4", "train/ann/1.mp4", "Test set/bob/1.mp4"])
    >>> folders.locate("Test set/bob/1.mp4"), folders.is_stray("stray.mp4")
    (('test', ['bob']), True)
    """

    def __init__(self, files: Iterable[str]) -> None:
        folders = {file.rpartition("/")[0] for file in files} - {""}
        self._common = tuple(posixpath.commonpath(folders).split("/")) if folders else ()
        children = defaultdict[tuple[str, ...], set[str]](set)
        for folder in folders:
            names = folder.split("/")
            for depth, name in enumerate(names):
                children[tuple(names[:depth])].add(name)
        self._splits: dict[tuple[str, ...], str] = {}
        self._holds_everything = False
        for parent, subfolders in children.items():
            named = {name: split for name in subfolders if (split := _split_named(name))}
            several = len(set(named.values())) > 1
            if several or (not parent and (len(subfolders) == 1 or "val" not in named.values())):
                self._splits |= {(*parent, name): split for name, split in named.items()}
            self._holds_everything |= several and self._is_top(parent)

    def locate(self, file: str) -> tuple[str, list[str]]:
        """The split that `file` lies in, or "", and its folders from the one that would name its speaker."""
        folders = file.split("/")[:-1]
        for depth in range(len(folders) if self._splits else 0):
            if split := self._splits.get(tuple(folders[: depth + 1])):
                return split, folders[depth + 1 :] if self._is_top(tuple(folders[:depth])) else folders
        return "", folders

    def is_stray(self, file: str) -> bool:
        """Whether the corpus is divided into splits at its top, and `file` lies in none of them."""
        return self._holds_everything and not self.locate(file)[0]

    def _is_top(self, parent: tuple[str, ...]) -> bool:
        """The root, or a folder around everything, as unpacking an archive leaves it."""
        return parent in ((), self._common)


def _split_named(folder: str) -> str | None:
    return SPLIT_NAMES.get(_FILLER.sub("", folder.strip().lower()))
