"""Which folder serves which role: the command line's flags, over `realssa.toml` in the working folder."""

from collections.abc import Mapping
from pathlib import Path

import tomlkit

from realssa.corpora.corpus import DEMO, ROLES, Role
from realssa.errors import RealssaError
from realssa.storage.atomic import write_atomically
from realssa.storage.settings import read_toml
from realssa.storage.text import read_text

CONFIG = Path("realssa.toml")
_TABLE = "corpora"


def configured_corpora(flags: Mapping[Role, str | None]) -> dict[Role, str]:
    """The location of each role that is named anywhere: "demo", or an absolute path."""
    named = _recorded() | {role: location for role, location in flags.items() if location is not None}
    return {role: _location(role, named[role]) for role in ROLES if role in named}


def record_corpus(role: Role, folder: Path) -> None:
    """Name `folder` for `role` in `realssa.toml`, and keep the rest of the file as its author wrote it."""
    named = _recorded()
    document = tomlkit.parse(read_text(CONFIG) if CONFIG.exists() else "")
    table = next((document[key] for key in document if key.lower() == _TABLE), None)
    if table is None:
        table = document if named else document.setdefault(_TABLE, tomlkit.table())
    holder = document if any(key.lower() == role for key in document) else table
    holder[next((key for key in holder if key.lower() == role), role)] = str(folder.absolute())
    write_atomically(CONFIG.resolve(), tomlkit.dumps(document))


def _recorded() -> dict[Role, str]:
    settings = read_toml(CONFIG) if CONFIG.exists() else {}
    table = settings.pop(_TABLE, {})
    if not isinstance(table, dict):
        raise RealssaError(f"{CONFIG}: write [{_TABLE}] on a line of its own, then a line for each role.")
    for key, value in [*settings.items(), *table.items()]:
        if key not in ROLES:
            raise RealssaError(f"{CONFIG}: {key} is not a role (choose from {', '.join(ROLES)}).")
        if key in settings and key in table:
            raise RealssaError(f"{CONFIG} names {key} twice. Delete one.")
        if not (isinstance(value, str) and value.strip().isprintable()):
            raise RealssaError(f"{CONFIG}: {key} = {value!r} is not a folder. Put the path in single quotes.")
    return {role: value.strip() for role in ROLES if (value := (settings | table).get(role)) is not None}


def _location(role: Role, text: str) -> str:
    if not text:
        raise RealssaError(f"The {role} corpus is named by empty text. Give a folder, or {DEMO}.")
    return DEMO if text.lower() == DEMO else str(Path(text).expanduser().absolute())
