"""Finding the corpora that a data set was made from, to render what it does not store."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import cast

from realssa.corpora import DEMO, Corpus, Role, Store, configured_corpora, open_corpus
from realssa.datasets.card import LOCATIONS, Origin
from realssa.errors import RealssaError
from realssa.simulation.recipe import is_responses_role
from realssa.storage.text import read_text


def open_role(role: str, location: str) -> Corpus:
    """Measured responses are indexed like noise: whole, and from their first channel."""
    return open_corpus(location, "noise" if is_responses_role(role) else cast(Role, role))


def known_locations(origin: Origin, folder: Path, named: Mapping[str, str] | None = None) -> dict[str, str]:
    """Role → place: as `named`, else where it was when `folder` was generated, else as in `realssa.toml`."""
    recorded = json.loads(read_text(folder / LOCATIONS)) if (folder / LOCATIONS).is_file() else {}
    places = {str(role): place for role, place in configured_corpora({}).items()}
    places |= {role: place for role, place in recorded.items() if Path(place).is_absolute() and Path(place).exists()}
    places |= dict(named or {}) | {role: DEMO for role, corpus in origin.corpora.items() if corpus.demo}
    return {role: place for role, place in places.items() if role in origin.corpora}


def missing_roles(needed: Iterable[str], locations: Mapping[str, str]) -> list[str]:
    """Those of the `needed` roles that have no place."""
    return [role for role in needed if role not in locations]


class SetCorpora:
    """A data set's corpora, opened on first use."""

    def __init__(self, origin: Origin, folder: Path) -> None:
        self._origin, self._folder = origin, folder

    @cached_property
    def locations(self) -> dict[str, str]:
        """Role → place."""
        locations = known_locations(self._origin, self._folder)
        if missing := missing_roles(self._origin.corpora, locations):
            raise RealssaError(
                f"{self._folder} needs its sources for this, and these corpora are gone: {', '.join(missing)}. "
                f"Name their folders in realssa.toml or in {self._folder / LOCATIONS}, or generate with --stems all."
            )
        return locations

    @cached_property
    def stores(self) -> dict[str, Store]:
        """Role → store, which reads as it did when the recipes were drawn."""
        version = self._origin.recipe_format
        return {role: open_role(role, place).store.as_format(version) for role, place in self.locations.items()}
