"""How much disk and time a job will take, known before it starts."""

import math
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import joblib
import numpy as np
from rich.filesize import decimal

from realssa.corpora import Clip, Corpus
from realssa.datasets.card import Job
from realssa.simulation.scene import LONGEST_SOLO_S, Scene
from realssa.storage.disk import nearest_folder, require_space
from realssa.storage.folders import cache_folder
from realssa.terminal import console, counted, in_hours, spoken
from realssa.units import FRAME_RATE, MOUTH_PX, SAMPLE_RATE

# For one second of audio. Times are of one current core.
_FLAC_BYTES = 19_000
_MOUTH_BYTES = FRAME_RATE * MOUTH_PX**2
_MOUTH_COMPRESSION = 0.55
_RENDER_S, _CROP_S = 0.0014, 0.06
_ROW_BYTES = 6_000
_SAMPLED_CLIPS = 300


class Estimate(NamedTuple):
    """Of a whole job. `cache_bytes` is what the cache will grow by."""

    hours: float
    mixtures: int
    set_bytes: float
    cache_bytes: float
    core_seconds: float


def estimate(job: Job, corpora: Mapping[str, Corpus], size: tuple[int, int] | None = None) -> Estimate:
    """`size` is the count of mixtures and their samples, where these are known."""
    lengths_s = corpora["target"].clips["samples"].to_numpy() / SAMPLE_RATE
    mean_s = fmean(float(np.mean(lengths_s / np.ceil(lengths_s / s.target.length_s[1]))) for s in job.scenes.values())
    mean_s += fmean(1 - fmean(scene.near.overlap) for scene in job.scenes.values()) * min(mean_s, LONGEST_SOLO_S)
    if size:
        mixtures, seconds = size[0], size[1] / SAMPLE_RATE
    elif job.count:
        mixtures, seconds = job.count, job.count * mean_s
    else:
        seconds = (job.hours or 0) * 3600
        mixtures = max(1, round(seconds / mean_s))
    files = fmean(_files(scene, job.stems) for scene in job.scenes.values())
    set_bytes, cache_bytes, crop_s = seconds * files * job.mics * _FLAC_BYTES + mixtures * _ROW_BYTES, 0.0, 0.0
    for role, corpus in corpora.items():
        draws = mixtures * fmean(scene.needs(name)[role] for name, scene in job.scenes.items())
        clips = corpus.clips
        used = len(clips) * -np.expm1(-draws / len(clips))
        evenly = np.arange(0, len(clips), math.ceil(len(clips) / _SAMPLED_CLIPS))
        sample = [Clip(**row) for row in clips.select(Clip._fields).take(evenly).to_pylist()]
        cache_bytes += corpus.store.uncached_bytes(sample, role == "target") * used / len(sample)
        if role == "target":
            set_bytes += used * lengths_s.mean() * _MOUTH_BYTES * _MOUTH_COMPRESSION
            uncropped = sum(clip.samples for clip in sample if corpus.store.has_mouth(clip) is None)
            crop_s = uncropped / SAMPLE_RATE * used / len(sample) * _CROP_S
    return Estimate(seconds / 3600, mixtures, set_bytes, cache_bytes, seconds * _RENDER_S * job.mics + crop_s)


def _files(scene: Scene, stems: str) -> float:
    """The mean count of FLAC files in an item."""
    others = (scene.far.count[1] > 0) + scene.noise.probability + scene.events.probability
    return 0 if stems == "none" else 2 + fmean(scene.near.count) + (stems == "all") * others


def announce(guess: Estimate, out: Path, parts: int) -> None:
    """Print the estimate, and refuse if the disk cannot take what is still to write."""
    cores = joblib.effective_n_jobs(None)
    seconds = 2 + guess.core_seconds / cores / parts
    cache = f", and {decimal(int(guess.cache_bytes))} of cache" if guess.cache_bytes else ""
    console.print(
        f"About {guess.mixtures:,} mixtures, {in_hours(guess.hours)}: {decimal(int(guess.set_bytes))}{cache}. "
        f"Roughly {spoken(seconds)} with {counted(cores, 'worker')}."
    )
    disk, cache_disk = nearest_folder(out), cache_folder("")
    needs = {disk: guess.set_bytes - sum(shard.stat().st_size for shard in out.glob("*/*.tar"))}
    if disk.stat().st_dev == cache_disk.stat().st_dev:
        needs[disk] += guess.cache_bytes
    else:
        needs[cache_disk] = guess.cache_bytes
    for folder, need in needs.items():
        require_space(folder, need, "move --out or REALSSA_CACHE, ask for less, or use --stems none")
