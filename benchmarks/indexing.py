"""Time and memory to index a corpus of VoxCeleb2's shape, apart from reading its files.

    python benchmarks/indexing.py [CLIPS ...]

The file names, their signatures and their screenings are synthetic; the rest is the code that `open_corpus` runs.
"""

import hashlib
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from unittest import mock

from realssa.corpora import open_corpus, screening_cache, tree
from realssa.corpora.screening import Screening
from realssa.storage import file_cache


def screened(_: object, sources: list[tuple[str, str, str]]) -> list[Screening]:
    digests = (hashlib.sha256(audio.encode()).hexdigest()[:16] for audio, _, _ in sources)
    return [
        Screening(digest=each, sound_digest=each, samples=64_000, frames=100, swing=1, offset=64_000)
        for each in digests
    ]


def measure(count: int, folder: str, run: str) -> None:
    os.environ["REALSSA_CACHE"] = folder
    names = (f"dev/mp4/id{k // 180:05}/{k // 8:011}/{k % 8:05}.mp4" for k in range(count))
    with (
        mock.patch.object(tree, "files_under", lambda *_: names),
        mock.patch.object(file_cache, "signature", lambda _: file_cache.Signature(1, 2, 3)),
        mock.patch.object(screening_cache, "screen_all", screened),
    ):
        start = time.process_time()
        clips = len(open_corpus(folder, "target").clips)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{clips:>9,} clips, {run} run: {time.process_time() - start:5.1f} s, peak {peak_mb:4.0f} MB", flush=True)


if __name__ == "__main__":
    for clips in map(int, sys.argv[1:] or (250_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as scratch:
            for which in ("first", "later"):
                process = multiprocessing.get_context("spawn").Process(target=measure, args=(clips, scratch, which))
                process.start()
                process.join()
