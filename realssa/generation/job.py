"""From a request to a finished data set."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from realssa.acoustics.gpurir import check_gpurir
from realssa.corpora import Store
from realssa.datasets.card import Card, Job
from realssa.datasets.mouths import write_mouths
from realssa.datasets.writing import write_audio_shard
from realssa.generation.estimate import announce, estimate
from realssa.generation.folder import Folder
from realssa.generation.plan import RecipePlan
from realssa.generation.preparing import prepare
from realssa.generation.request import GenerationRequest
from realssa.storage.atomic import sole_writer
from realssa.terminal import console
from realssa.workers import parallel_map, workers_importing

_CLIPS_PER_MOUTH_SHARD = 200


def generate(request: GenerationRequest) -> Card | None:
    """Make the data set, or go on with it. None means that other parts of a job in parts are still to come.

    The work runs where the surrounding `workers.workers` block says, and else in this process.
    """
    if request.engine == "gpurir":
        check_gpurir()
    origin, locations, corpora, planner, size = prepare(request)
    for note in origin.notes():
        console.print(note)
    job = Job(**dict(origin), stems=request.stems, engine=request.engine)
    folder, (part, parts) = Folder(Path(request.out).expanduser().absolute(), job), request.shard
    if not request.manifest and folder.holds_older_recipes():
        console.print(f"{request.out} was drawn by an earlier version, and keeps its recipes.")
        options: dict[str, Any] = {name: getattr(request, name) for name in ("corpora", "stems", "engine", "shard")}
        return generate(GenerationRequest(request.out, manifest=folder.path, **options))
    if card := folder.finished():
        console.print(f"{request.out} already holds this data set.")
        folder.note_locations(locations)
        return card
    announce(estimate(job, corpora, size), folder.path, parts)
    with workers_importing("realssa.generation.job", "cv2"):
        plan = planner.plan(request.shard)
    audio, faces = _audio_shards(plan), _mouth_shards(plan)

    with sole_writer(folder.work / f"part-{part}-of-{parts}", folder.path):
        with folder.lock():
            if not (card := folder.finished()):
                folder.claim()
                folder.note_locations(locations)
            pending = [shard for shard in [*audio, *faces][part - 1 :: parts] if not (card or folder.is_done(shard))]
        stores = {role: corpus.store for role, corpus in corpora.items()}
        for _ in parallel_map(folder.write, _tasks(pending, audio, faces, plan, stores, job), "Mixing", len(pending)):
            pass
        with folder.lock():
            if not (card := folder.finished()) and all(map(folder.is_done, [*audio, *faces])):
                card = folder.finish(list(audio), list(faces), plan.left_out)
    if card:
        folder.tidy()
        for remark in card.remarks[len(origin.notes()) :]:
            console.print(remark)
    return card


def _audio_shards(plan: RecipePlan) -> dict[str, tuple[str, range]]:
    """Shard → split and rows. The size follows from the set's alone: small sets get enough shards for many cores."""
    size = min(max(sum(plan.counts.values()) // 48, 16), 500)
    return {
        f"{split}/{split}-{number:06d}.tar": (split, range(first, min(first + size, count)))
        for split, count in plan.counts.items()
        for number, first in enumerate(range(0, count, size))
    }


def _mouth_shards(plan: RecipePlan) -> dict[str, list[Any]]:
    """Shard → role, clip and blocks. A clip in two roles is stored once."""
    by_content: dict[str, Any] = {}
    for (role, clip), blocks in sorted(plan.faces.items(), reverse=True):
        by_content.setdefault(clip.digest, (role, clip, set()))[2].update(blocks)
    clips = [(role, clip, sorted(blocks)) for _, (role, clip, blocks) in sorted(by_content.items())]
    firsts = range(0, len(clips), _CLIPS_PER_MOUTH_SHARD)
    return {
        f"mouths/mouths-{n:06d}.tar": clips[first : first + _CLIPS_PER_MOUTH_SHARD] for n, first in enumerate(firsts)
    }


def _tasks(
    shards: list[str],
    audio: Mapping[str, tuple[str, range]],
    faces: Mapping[str, list[Any]],
    plan: RecipePlan,
    stores: Mapping[str, Store],
    job: Job,
) -> Iterator[tuple[Any, ...]]:
    """Arguments of `Folder.write`. A shard's recipes are drawn only when a worker is about to need them."""
    for shard in shards:
        if shard in audio:
            yield shard, write_audio_shard, plan.recipes(*audio[shard]), stores, job.stems, job.engine
        else:
            yield shard, write_mouths, [(stores[role], clip, blocks) for role, clip, blocks in faces[shard]]
