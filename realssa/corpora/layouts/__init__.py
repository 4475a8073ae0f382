"""One module per corpus. To add a corpus, write its `Layout` and list it here."""

import functools

from realssa.corpora.layouts.base import Layout
from realssa.corpora.layouts.freesound import ESC50, FSD50K
from realssa.corpora.layouts.grid import GRID
from realssa.corpora.layouts.hive import HIVE_ARCHIVES, HIVE_RECIPES, HIVE_UNPACKED
from realssa.corpora.layouts.librispeech import LIBRISPEECH
from realssa.corpora.layouts.lrs import AUTO_AVSR, AV_HUBERT, LRS2, LRS3, NPZ
from realssa.corpora.layouts.plain import PLAIN
from realssa.corpora.layouts.voxceleb import VOXCELEB2
from realssa.corpora.layouts.wham import WHAM, WHAM_HIGH_RES
from realssa.corpora.tree import Tree

LAYOUTS = (
    *(HIVE_ARCHIVES, HIVE_UNPACKED, HIVE_RECIPES),
    *(AV_HUBERT, AUTO_AVSR, LRS3, LRS2, NPZ),
    *(VOXCELEB2, GRID, LIBRISPEECH, WHAM, WHAM_HIGH_RES, FSD50K, ESC50),
)

_SAMPLE = 2000


def recognise(tree: Tree) -> Layout:
    """The first layout that fits most of the recordings, judged on an even sample; else a plain folder."""

    @functools.cache
    def sample(suffixes: tuple[str, ...]) -> list[str]:
        files = list(tree.having(suffixes))
        return files[:: len(files) // _SAMPLE | 1]

    return next((layout for layout in LAYOUTS if layout.fits(tree, sample(layout.suffixes))), PLAIN)
