"""Digests of the code that shapes a result, so that changed code gives a new run or score."""

import ast
import functools
import hashlib
import importlib.machinery
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
_FRAMEWORKS = frozenset({"torch", "numpy", "scipy", "lightning", "transformers", "pydantic", *sys.stdlib_module_names})
"""Too large to read. A result records their versions."""
_PLUMBING = ("errors", "terminal", "workers", "process", "plugins", "provenance", "storage", "report", "cli")
"""Our modules that shape no result."""
_QUOTES = ("'", '"', '"""', "'''")


def code_digests(*roots: Any, within: tuple[str, ...] | None = None) -> dict[str, str]:
    """Module name → digest, for the modules that define `roots` and all that those import, however deep.

    A root is a module, class, function or instance. Imports are followed into realssa, the roots' own packages and
    any code that is not an installed library. `within` limits our own modules to these packages, such as
    `("models",)`. Comments, docstrings, layout and the version of Python change no digest.
    """
    homes = filter(None, map(_home, roots))
    waiting = {home.__name__: Path(home.__file__) for home in homes if getattr(home, "__file__", None)}
    packages = {"realssa"} | {name.partition(".")[0] for name in waiting}
    digests: dict[str, str] = {}
    while waiting:
        name, file = waiting.popitem()
        if name in digests or not _matters(name, file, packages, within):
            continue
        digests[name], imports = _parsed(file.read_bytes(), _package(name, file))
        search = [str(file.parents[name.count(".") + (file.stem == "__init__")]), *sys.path]
        for imported in imports:
            waiting.update(_files(imported, search))
    return dict(sorted(digests.items()))


def changed_modules(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The modules that differ between two results of `code_digests`.

    >>> changed_modules({"a": "1", "b": "2"}, {"a": "1", "b": "3", "c": "4"})
    ['b', 'c']
    """
    return sorted(name for name in {*before, *now} if before.get(name) != now.get(name))


def current_digests(names: Iterable[str]) -> dict[str, str]:
    """The digest now of each of these modules that is installed, loaded or in the working folder. None is imported."""
    files = {name: file for each in names for name, file in _files(each, [*sys.path, str(Path.cwd())]) if name == each}
    return {name: _parsed(file.read_bytes(), _package(name, file))[0] for name, file in files.items()}


def is_library(file: Path | str) -> bool:
    """Whether a source file belongs to Python or to an installed package."""
    return str(file).startswith((*_LIBRARY_FOLDERS, "<frozen"))


def _home(root: Any) -> Any:
    while isinstance(root, functools.partial):
        root = root.func
    return inspect.getmodule(root) or inspect.getmodule(type(root))


def _package(name: str, file: Path) -> str:
    return name if file.stem == "__init__" else name.rpartition(".")[0]


def _matters(name: str, file: Path, packages: set[str], within: tuple[str, ...] | None) -> bool:
    package, _, rest = name.partition(".")
    if package in _FRAMEWORKS or file.suffix != ".py":
        return False
    if package == "realssa":
        part = rest.partition(".")[0]
        return bool(part) and part not in _PLUMBING and (within is None or part in (*within, "units"))
    return package in packages or not is_library(file)


def _files(name: str, search: list[str]) -> Iterator[tuple[str, Path]]:
    """The file of the module `name`, found without importing it, and those of a user's packages above it."""
    parts = name.split(".")
    if parts[0] in _FRAMEWORKS:
        return
    if parts[0] == "realssa":
        search = [str(Path(__file__).parent.parent)]
    elif loaded := getattr(sys.modules.get(parts[0]), "__file__", None):
        search = [str(Path(loaded).parents[Path(loaded).stem == "__init__"]), *search]
    for depth, part in enumerate(parts, 1):
        spec = importlib.machinery.PathFinder.find_spec(part, search)
        if spec is None:
            return
        if spec.origin and (depth == len(parts) or parts[0] != "realssa"):
            yield ".".join(parts[:depth]), Path(spec.origin)
        is_package = spec.submodule_search_locations is not None
        search = [str(Path(folder, part)) for folder in search] if is_package else []


@functools.cache
def _parsed(source: bytes, package: str) -> tuple[str, tuple[str, ...]]:
    """The digest of a module's syntax, and the names that it imports, each of which may be a module."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # a file that is imported only on a path that this run does not take
        return hashlib.sha256(source).hexdigest()[:16], ()
    imports = []
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not _is_docstring(line)] or [ast.Pass()]
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
            module = ".".join(filter(None, [*start, node.module]))
            imports += [module, *(f"{module}.{alias.name}".lstrip(".") for alias in node.names)]
    text = ast.unparse(_SettledQuotes().visit(tree))
    return hashlib.sha256(text.encode()).hexdigest()[:16], tuple(filter(None, imports))


def _is_docstring(line: ast.AST) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)


class _SettledQuotes(ast.NodeTransformer):
    """Writes each f-string in the first quotes that it does not contain. `ast.unparse` may choose others on 3.12."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.Name:
        text = ast.unparse(self.generic_visit(node)).removeprefix("f")
        width = 3 if text.startswith(_QUOTES[2:]) else 1
        inside = text[width:-width]
        quote = next((each for each in _QUOTES if each not in inside), _QUOTES[-1])
        return ast.Name(f"f{quote}{inside}{quote}")

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.FormattedValue:
        node.value = self.visit(node.value)
        if node.format_spec:
            self.generic_visit(node.format_spec)  # a `JoinedStr` too, but without quotes
        return node
