"""Messages and progress bars, on standard error. Markup is off, so users' text stays text."""

from collections.abc import Iterable

from rich.console import Console
from rich.progress import track

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress[Element](items: Iterable[Element], description: str, total: int | None = None) -> Iterable[Element]:
    """`items`, with a progress bar if there is a terminal."""
    return track(items, description, total, console=console, transient=True, disable=not console.is_terminal)


def spoken(seconds: float) -> str:
    """A duration as a person would say it."""
    unit, name = next(
        (pair for pair in ((86_400, "days"), (3600, "hours"), (60, "min")) if seconds >= 2 * pair[0]), (1, "s")
    )
    return f"{seconds / unit:,.0f} {name}" if seconds >= 10 * unit else f"{seconds / unit:.2g} {name}"


def counted(count: int, noun: str) -> str:
    """`1 item`, `1,200 items`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_hours(hours: float) -> str:
    """`0.25 h`, `1,500 h`."""
    return f"{hours:.3g} h" if hours < 100 else f"{hours:,.0f} h"
