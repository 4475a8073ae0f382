"""The command that makes a data set again, in a form that can be published."""

import json
import shlex
from contextlib import suppress

from realssa.datasets.card import MANIFEST, Card
from realssa.errors import RealssaError
from realssa.simulation.protocols import builtin_protocols
from realssa.simulation.recipe import RECIPE_FORMAT, is_responses_role
from realssa.simulation.scene_files import DEFAULT_SCENES, builtin_scenes, load_scenes
from realssa.storage.claims import differences


def command_of(card: Card) -> str:
    """A corpus's folder is named in capitals. What options cannot describe is made `--from` the set's manifest."""
    words = ["realssa", "generate", *(_drawing_options(card) or ["--from", MANIFEST])]
    for role, corpus in card.corpora.items():
        if is_responses_role(role):
            words += [] if "responses=RESPONSES" in words else ["--set", "responses=RESPONSES"]
        else:
            words += [f"--{role}", "demo" if corpus.demo else f"{corpus.layout}_{role}".upper()]
    if card.engine != "native":
        words += ["--engine", card.engine]
    return shlex.join(words)


def _drawing_options(card: Card) -> list[str] | None:
    if card.edited or card.recipe_format != RECIPE_FORMAT:
        return None
    if card.protocol in builtin_protocols():
        return ["--protocol", card.protocol]
    if card.protocol or card.listed or (words := _scene_options(card)) is None:
        return None
    words += ["--count", str(card.count)] if card.count else ["--hours", repr(card.hours)]
    words += ["--seed", str(card.seed)] if card.seed else []
    words += ["--mics", str(card.mics)] if card.mics > 1 else []
    return words + {"speaker": [], "clip": ["--split-by", "clip"], "none": ["--no-split"]}[card.split_by]


def _scene_options(card: Card) -> list[str] | None:
    """None unless built-in scenes and one set of changes to them all give the set's scenes."""
    names = list(card.scenes)
    if not set(names) <= set(builtin_scenes()):
        return None
    changes = {
        key: value
        for name, usual in load_scenes(names).items()
        for key, (_, value) in differences(usual, card.scenes[name]).items()
    }
    with suppress(RealssaError):
        if load_scenes(names, changes) == card.scenes:
            options = [] if set(names) == set(DEFAULT_SCENES) else [("--scene", name) for name in names]
            options += [("--set", f"{key}={json.dumps(value)}") for key, value in changes.items()]
            return [word for option in options for word in option]
    return None
