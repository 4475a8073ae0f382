"""Indexing and reading others' sets, and exporting ours, on one core with the files in the page cache.

    python -m benchmarks.formats

The foreign sets are built to the released layouts, from copies of one item. Ours comes from the demo corpus.
"""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch  # noqa: F401 (its import is no part of any figure)

import realssa
from realssa.datasets.exports.job import FORMATS, export
from realssa.generation import GenerationRequest, generate
from tests.formats import builders as b

RNG = np.random.default_rng(0)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def two_mix(root: Path, mixtures: int) -> None:
    for utterance in b.LRS2[:2]:
        b.put(root / "mouths" / f"{utterance}.npz", b.npz(RNG.integers(100, 120, (50, 96, 96), dtype=np.uint8)))
    for stem in ("mix", "s1", "s2"):
        original = b.put(root / f"{stem}.wav", b.wav(b.voice(RNG, 32000)))
        (root / "tr" / stem).mkdir(parents=True)
        for gain in range(1, mixtures + 1):
            (root / "tr" / stem / f"{b.LRS2[0]}_{gain}_{b.LRS2[1]}_-{gain}.wav").hardlink_to(original)


def sim(root: Path, shards: int) -> None:
    members = b.sim_members("", b.voice(RNG, 4, 73600), b.voice(RNG, 4, 73600), b.lips(RNG, 115))
    for number in range(shards):
        keyed = {f"{number}_{item}{name}": content for item in range(25) for name, content in members.items()}
        b.shard(root / f"test-{number:06d}.tar", keyed)


def read(root: Path) -> dict[str, float]:
    figures = {f"{state}_index_s": seconds(realssa.load, root) for state in ("cold", "warm")}
    for state in ("cold", "warm"):
        figures[f"{state}_fingerprint_s"] = seconds(getattr, realssa.load(root), "fingerprint")
    data = realssa.load(root)
    each_s = seconds(lambda: [e.mixture.size + e.target.size + e.mouth.size for e in map(data.example, range(25))]) / 25
    return {"items": len(data), **figures, "items_per_s": 1 / each_s}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, os.environ["REALSSA_CACHE"] = Path(name), f"{name}/cache"
        for build, size in ((two_mix, 3000), (two_mix, 20_000), (sim, 1), (sim, 4)):
            build(root := scratch / f"{build.__name__}-{size}", size)
            print(root.name, json.dumps({key: round(value, 3) for key, value in read(root).items()}))
        corpora = dict.fromkeys(("target", "speech", "noise", "events"), "demo")
        for count in (100, 400):
            card = generate(GenerationRequest(out=scratch / f"ours-{count}", count=count, corpora=corpora))
            hours = sum(size.hours for size in card.splits.values())
            for kind in FORMATS:
                took_s = seconds(export, scratch / f"ours-{count}", kind, out := scratch / "out")
                size = sum(path.stat().st_size for path in out.rglob("*"))
                print(f"{count} to {kind}: {count / took_s:.0f} items/s, {size / 1e9 / hours:.2f} GB an hour")
                shutil.rmtree(out)


if __name__ == "__main__":
    main()
