"""Where things live: the cache, and the scene, recipe and protocol files that ship with the package."""

import os
from pathlib import Path
from typing import Literal

import platformdirs

_PACKAGE = Path(__file__).resolve().parent.parent


def cache_folder(name: str) -> Path:
    """A subfolder of the cache, made on demand. `REALSSA_CACHE` moves the cache; deleting it loses only time."""
    folder = Path(os.environ.get("REALSSA_CACHE") or platformdirs.user_cache_dir("realssa")).expanduser() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder.absolute()


def bundled(name: Literal["scenes", "baselines", "eval"]) -> Path:
    """A top-level data folder: inside the package in a wheel, beside it in a checkout."""
    in_wheel = _PACKAGE / "_bundled" / name
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / name
