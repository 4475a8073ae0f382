"""From a request to everything that decides its recipes. All refusals of bad input happen here, before any work."""

import dataclasses
import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from realssa.corpora import DEMO, Corpus
from realssa.corpora.corpus import VOICE_ROLES
from realssa.datasets.card import CorpusRecord, Origin
from realssa.datasets.origins import known_locations, missing_roles, open_role
from realssa.errors import RealssaError
from realssa.generation.drawing import Drawing
from realssa.generation.protocol_corpora import fixed_roles, listed_part, require_layouts
from realssa.generation.rebuilding import Rebuilding
from realssa.generation.request import GenerationRequest
from realssa.simulation.clip_lists import ListedSplit
from realssa.simulation.protocols import Protocol, read_protocol
from realssa.simulation.recipe import RECIPE_FORMAT, is_responses_role, responses_role
from realssa.simulation.scene import Scene
from realssa.simulation.scene_files import load_scenes
from realssa.simulation.splits import SPLITS
from realssa.terminal import console


class Prepared(NamedTuple):
    """A request, checked and with its corpora open."""

    origin: Origin
    locations: dict[str, str]
    corpora: dict[str, Corpus]
    planner: Drawing | Rebuilding
    size: tuple[int, int] | None
    """Mixtures and samples, where they are known already."""


def prepare(request: GenerationRequest) -> Prepared:
    """Read the scenes or the manifest, and index the corpora."""
    named = {role: str(place if place == DEMO else Path(place).absolute()) for role, place in request.corpora.items()}
    if request.manifest:
        prepared = _from_manifest(Path(request.manifest), request, named)
    else:
        prepared = _from_scenes(request, named)
    if request.engine != "native" and not any(scene.room for scene in prepared.origin.scenes.values()):
        raise RealssaError(
            "No scene has a simulated room, so there is nothing for an engine to do. Leave out --engine."
        )
    if unused := [role for role, place in named.items() if place not in (DEMO, prepared.locations.get(role))]:
        console.print(f"These recipes take nothing from the folder named for: {', '.join(unused)}.")
    return prepared


def _from_manifest(manifest: Path, request: GenerationRequest, named: dict[str, str]) -> Prepared:
    rebuilding = Rebuilding(manifest)
    origin, responses = rebuilding.origin, {}
    if request.overrides:
        folder = str(Path(str(request.overrides["responses"])).expanduser().absolute())
        responses = dict.fromkeys(filter(is_responses_role, origin.corpora), folder)
        if not responses:
            raise RealssaError(f"{rebuilding.path} uses no measured responses, so leave out --set responses.")
    locations = known_locations(origin, rebuilding.path.parent, named | responses)
    corpora = {
        role: dataclasses.replace(corpus, store=corpus.store.as_format(origin.recipe_format))
        for role, corpus in _open_corpora(origin.corpora, locations).items()
    }
    rebuilding.check(corpora)
    return Prepared(origin, locations, corpora, rebuilding, (rebuilding.count, rebuilding.samples))


def _from_scenes(request: GenerationRequest, named: dict[str, str]) -> Prepared:
    name, protocol = None, None
    if request.protocol:
        name, protocol = read_protocol(request.protocol)
        if request.is_trial:
            console.print(f"This is a trial of the protocol {name}. The set does not bear that name.")
    asked = _with_defaults(request, protocol) if protocol else request
    scenes = load_scenes(asked.scenes, asked.overrides)
    mics = _microphones(scenes, asked.mics)
    _require_effect(request.overrides, scenes, mics)

    roles = dict.fromkeys(role for scene_name, scene in scenes.items() for role in scene.needs(scene_name))
    locations = {role: place for role, place in (named or dict.fromkeys(roles, DEMO)).items() if role in roles}
    fixed = fixed_roles(protocol, roles) if protocol else []
    locations |= dict.fromkeys(fixed, DEMO)
    for scene_name, scene in scenes.items():
        if scene.responses:
            locations[responses_role(scene_name)] = scene.responses
            scenes[scene_name] = scene.model_copy(update={"responses": "measured"})  # a card holds no local path
    corpora = _open_corpora(roles, locations)
    listed: dict[str, ListedSplit] = {}
    if name and protocol:
        if not request.is_trial:
            require_layouts(name, protocol, corpora)
        if protocol.splits and not request.split_by:
            if part := listed_part(name, protocol, corpora["target"], request.is_trial):
                corpora["target"] = part
                listed = {split: protocol.splits[split] for split in SPLITS if split in protocol.splits}
            else:
                console.print("The target corpus has none of the protocol's clips, so it is split by speaker.")
    origin = Origin(
        scenes=scenes,
        corpora={role: describe(corpus, locations[role]) for role, corpus in corpora.items()},
        seed=asked.seed or 0,
        hours=asked.hours,
        count=asked.count,
        split_by="list" if listed else asked.split_by or "speaker",
        mics=mics,
        protocol=None if request.is_trial else name,
        metrics=protocol.metrics if protocol else (),
        recipe_format=RECIPE_FORMAT,
        listed=listed,
        bundled=tuple(role for role in fixed if role not in VOICE_ROLES),
    )
    return Prepared(origin, locations, corpora, Drawing(origin, corpora), None)


def _with_defaults(request: GenerationRequest, protocol: Protocol) -> GenerationRequest:
    """The request with all that it leaves open taken from the protocol."""
    return dataclasses.replace(
        request,
        protocol=None,
        count=request.count if request.is_trial else protocol.mixtures,
        scenes=request.scenes or protocol.scenes,
        overrides={**protocol.settings, **request.overrides},
        seed=protocol.seed if request.seed is None else request.seed,
        split_by=request.split_by or protocol.split_by,
        mics=request.mics or protocol.mics,
    )


def _microphones(scenes: Mapping[str, Scene], asked: int | None) -> int:
    """How many the set has: as `asked`, or else as the scenes' own arrays."""
    own = [len(scene.room.mics_m) for scene in scenes.values() if scene.room and scene.room.mics_m]
    mics = asked or max(own, default=1)
    for name, scene in scenes.items():
        if not scene.room:
            if mics > 1:
                raise RealssaError(f"The scene {name} has no simulated room, so it has one microphone. Use --mics 1.")
            continue
        if (found := len(scene.room.array_m(asked or 1))) != mics:
            raise RealssaError(
                f"The set is to have {mics} microphones, but the scene {name} has {found}. "
                "Give every scene's room.mics_m that many rows, and leave out --mics."
            )
        try:
            scene.room.check_array(mics)
        except ValueError as error:
            raise RealssaError(f"Scene {name} with --mics {mics}: {error}.") from None
    return mics


def _require_effect(overrides: Mapping[str, object], scenes: Mapping[str, Scene], mics: int) -> None:
    """Refuse a `--set` that needs something which no scene has."""
    rooms = [scene.room for scene in scenes.values() if scene.room]
    walkers = {kind for kind in ("target", "near") for s in scenes.values() if getattr(s, kind).speed_m_per_s[1]}
    for key, value in overrides.items():
        table, _, setting = key.rpartition(".")
        if setting == "distance_m" and not rooms:
            raise RealssaError(f"--set {key} does nothing, since no scene has a simulated room. Leave it out.")
        if setting == "mic_spacing_m" and (mics == 1 or all(room.mics_m for room in rooms)):
            raise RealssaError(f"--set {key} spaces the line of microphones that --mics makes. Add --mics N.")
        if setting == "moving" and value and table not in walkers:
            raise RealssaError(f"--set {key} does nothing without a speed. Add --set {table}.speed_m_per_s=0.5:1.4.")


def _open_corpora(needed: Collection[str], locations: Mapping[str, str]) -> dict[str, Corpus]:
    if missing := missing_roles(needed, locations):
        flags = " ".join(
            "--set responses=FOLDER" if is_responses_role(role) else f"--{role} FOLDER" for role in missing
        )
        raise RealssaError(
            f"No corpus is named for: {', '.join(missing)}. Add {flags}, or name them in realssa.toml; "
            f"`{DEMO}` in place of a folder takes the demo corpus."
        )
    return {role: open_role(role, locations[role]) for role in sorted(needed)}


def describe(corpus: Corpus, location: str) -> CorpusRecord:
    """What a card says of a corpus."""
    digest = hashlib.sha256()
    for batch in corpus.clips.select(["key", "speaker", "digest", "split", "text"]).to_batches(10_000):
        for row in zip(*batch.to_pydict().values(), strict=True):
            digest.update("\0".join(row).encode())
    return CorpusRecord(
        layout=corpus.layout,
        demo=location == DEMO,
        redistributable=corpus.redistributable,
        clips=len(corpus.clips),
        digest=digest.hexdigest()[:16],
    )
