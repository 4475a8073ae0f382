"""From a request to everything that decides its recipes. All refusals of bad input happen here, before any work."""

from pathlib import Path
from typing import NamedTuple

from realssa.corpora import DEMO, Corpus
from realssa.datasets.card import Origin
from realssa.datasets.origins import known_locations
from realssa.errors import RealssaError
from realssa.generation.drawing import Drawing, scene_needs
from realssa.generation.rebuilding import Rebuilding
from realssa.generation.request import Request, read_protocol
from realssa.generation.sources import describe, open_corpora
from realssa.simulation.recipe import is_responses_role, responses_role
from realssa.simulation.scene_files import load_scenes


class Prepared(NamedTuple):
    origin: Origin
    locations: dict[str, str]
    corpora: dict[str, Corpus]
    planner: Drawing | Rebuilding
    size: tuple[int, int] | None
    """Mixtures and samples, where they are known already."""


def prepare(request: Request) -> Prepared:
    named = {role: str(place if place == DEMO else Path(place).absolute()) for role, place in request.corpora.items()}
    return _from_manifest(Path(request.manifest), request, named) if request.manifest else _from_scenes(request, named)


def _from_manifest(manifest: Path, request: Request, named: dict[str, str]) -> Prepared:
    rebuilding = Rebuilding(manifest)
    origin = rebuilding.origin
    named |= {
        role: str(Path(request.overrides["responses"]).absolute())
        for role in origin.corpora
        if is_responses_role(role) and request.overrides
    }
    locations = known_locations(origin, rebuilding.path.parent, named)
    corpora = open_corpora(origin.corpora, locations)
    rebuilding.check(corpora)
    return Prepared(origin, locations, corpora, rebuilding, (rebuilding.count, rebuilding.samples))


def _from_scenes(request: Request, named: dict[str, str]) -> Prepared:
    name, protocol = read_protocol(request.protocol) if request.protocol else (None, None)
    scenes = (
        load_scenes(protocol.scenes, protocol.settings) if protocol else load_scenes(request.scenes, request.overrides)
    )
    fixed, needs = protocol or request, scene_needs(scenes)
    locations = {role: place for role, place in (named or dict.fromkeys(needs, DEMO)).items() if role in needs}
    for scene_name, scene in scenes.items():
        if fixed.mics == 4 and not scene.room:
            raise RealssaError(f"The scene {scene_name} has no simulated room, so it has one microphone. Use --mics 1.")
        if scene.responses:
            locations[responses_role(scene_name)] = scene.responses
            scenes[scene_name] = scene.model_copy(update={"responses": "measured"})  # a card holds no local path
    corpora = open_corpora(needs, locations)
    for role, layout in protocol.layouts.items() if protocol else ():
        if role in corpora and not corpora[role].layout.startswith(layout):
            raise RealssaError(
                f"The protocol {name} needs {layout} as its {role} corpus; found {corpora[role].layout}. "
                f"Name its folder with --{role}, or use --count in place of --protocol."
            )
    origin = Origin(
        scenes=scenes,
        corpora={role: describe(corpus, locations[role]) for role, corpus in corpora.items()},
        seed=fixed.seed or 0,
        hours=request.hours,
        count=fixed.count,
        split_by=fixed.split_by or "speaker",
        mics=fixed.mics or 1,
        protocol=name,
        metrics=protocol.metrics if protocol else (),
    )
    return Prepared(origin, locations, corpora, Drawing(origin, corpora), None)
