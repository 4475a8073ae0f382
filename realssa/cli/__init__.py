"""The `realssa` command. Each command is one module here, and imports its work only when it runs."""

import importlib
import io
import pkgutil
import sys

import typer

from realssa.cli.options import OnceOnly
from realssa.errors import RealssaError, is_out_of_memory
from realssa.process import keep_freed_memory, tune_process

_NETWORK_COMMANDS = frozenset({"train", "bench", "demo", "profile", "extract"})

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
        app.command(_module.name, cls=OnceOnly)(
            getattr(importlib.import_module(f"{__name__}.{_module.name}"), _module.name)
        )


def main() -> None:
    """Run the command line, and turn the errors that users can mend into one line."""
    tune_process()
    if _NETWORK_COMMANDS.intersection(sys.argv[1:2]):
        keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a pipe's encoding may lack the letters of users' names
    try:
        app()
    except RealssaError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}. Put that right and run the command again.")
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        sys.exit(
            "Error: The machine ran out of memory. Finished work is kept. Free some memory, or give fewer --jobs, "
            "and run the command again."
        )
