"""Code by `MODULE:NAME`: the one door for models, losses, optimisers, schedules, transforms and metrics."""

import importlib
import operator
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from realssa.errors import RealssaError, is_out_of_memory
from realssa.provenance import is_library


def resolve(reference: str, option: str, beside: Path | None = None) -> Any:
    """The object that `package.module:name` names. Errors name `option`, the setting that held the reference.

    The module is installed, or lies in the working folder or in the folder `beside`.

    >>> resolve("math:sqrt", "loss")(9)
    3.0
    """
    module, _, name = (part.strip() for part in reference.partition(":"))
    if not (module and name):
        raise RealssaError(f"{option} = {reference!r} is not of the form MODULE:NAME, such as mine:my_function.")
    with importing_from(*filter(None, (beside, Path.cwd()))), users_code(f"{option}: importing {module}"):
        try:
            home = importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise RealssaError(
                f"{option}: there is no module {module}. Install it, or put it in the working folder."
            ) from None
    if beside and (own := PathFinder.find_spec(top := module.partition(".")[0], [str(beside)])) and own.origin:
        found = getattr(sys.modules[top], "__file__", None)
        if not (found and Path(found).samefile(own.origin)):
            raise RealssaError(f"{option}: {own.origin} has the same name as the module {found or top}. Rename it.")
    try:
        return operator.attrgetter(name)(home)
    except AttributeError:
        raise RealssaError(f"{option}: the module {module} has no {name}. Check the name.") from None


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """An exception in the block becomes a message that gives the file and line. Lack of memory stays what it is."""
    try:
        yield
    except RealssaError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not is_library(frame.filename) and frame.filename != __file__]
        place = (own or frames)[-1]
        raise RealssaError(f"{what} failed at {place.filename}:{place.lineno} with {error!r}.") from error


@contextmanager
def importing_from(*folders: Path) -> Iterator[None]:
    """Inside the block, modules in these folders can be imported, unless an installed one has the same name."""
    added = [str(folder) for folder in folders if str(folder) not in sys.path]
    sys.path.extend(added)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for folder in added:
            sys.path.remove(folder)
