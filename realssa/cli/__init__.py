"""The `realssa` command. Each command is one module here, and imports its work only when it runs."""

import importlib
import io
import os
import pkgutil
import sys

import typer

from realssa.errors import RealssaError

app = typer.Typer(
    help="Audio-visual target speaker extraction: generate scenes, train and score models, publish leaderboards.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback()(lambda: None)

for _module in pkgutil.iter_modules(__path__):
    if _module.name != "options":
        app.command(_module.name)(getattr(importlib.import_module(f"{__name__}.{_module.name}"), _module.name))


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # else torch's threads spin while one of them has lost its core
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a pipe's encoding may lack the letters of users' names
    try:
        app()
    except RealssaError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}. Put that right and run the command again.")
