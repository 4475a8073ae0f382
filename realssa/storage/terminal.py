"""Messages and progress bars, on standard error. Markup is off, so users' text stays text."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    return track(items, description, total, console=console, transient=True, disable=not console.is_terminal)
