"""Planning and the manifest at scale, over synthetic indexes with no audio behind them.

    python benchmarks/planning.py --count 119128 --clips 100000
    python benchmarks/planning.py --hours 1500 --clips 1000000 --manifest

Each of the target and speech corpora has `--clips` clips. With `--manifest`, the rows go through the job's own
folder code, with blank measurements in place of rendering.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from realssa.corpora import Corpus
from realssa.datasets import manifest, mouths
from realssa.datasets.card import Job
from realssa.generation.drawing import Drawing
from realssa.generation.folder import Folder
from realssa.generation.preparing import describe
from realssa.simulation.renderer import Measurements
from realssa.simulation.scene_files import load_scenes


class Cropped:
    """A store in which every mouth is cropped already."""

    def has_mouth(self, clip: object) -> bool:
        return True


def corpus(role: str, clips: int, speakers: int) -> Corpus:
    def named(prefix: str, numbers: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pc.utf8_lpad(pa.array(numbers).cast(pa.string()), 9, "0"), "")

    keys, blank = named(f"{role}/", np.arange(clips)), pa.repeat("", clips)
    samples = 640 * np.random.default_rng(0).integers(43, 188, clips)  # 4.6 s on average
    who = named(role, np.arange(clips) * speakers // clips) if speakers else None
    columns = {"key": keys, "speaker": who or blank, "digest": keys, "samples": samples, "audio": keys}
    columns |= {"video": keys if role == "target" else blank, "split": blank, "group": who or keys, "text": blank}
    columns |= {"words": pa.nulls(clips), "onset": 0 * samples, "offset": samples}
    return Corpus("folder", False, Cropped(), pa.table(columns), [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int)
    parser.add_argument("--hours", type=float)
    parser.add_argument("--clips", type=int, default=100_000)
    parser.add_argument("--manifest", action="store_true")
    args = parser.parse_args()
    corpora = {role: corpus(role, args.clips, args.clips // 150) for role in ("target", "speech")}
    corpora |= {role: corpus(role, args.clips // 30, 0) for role in ("noise", "events")}
    start, writing_s, blank = time.process_time(), 0.0, Measurements(0, 0, 0, [], 0, [], [], None)
    job = Job(
        scenes=load_scenes(), corpora={role: describe(each, role) for role, each in corpora.items()}, seed=0,
        hours=args.hours, count=args.count, split_by="speaker", mics=1, stems="none", engine="native", recipe_format=2,
    )  # fmt: skip
    plan, shards = Drawing(job, corpora).plan(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Folder(Path(scratch), job)
        folder.claim()
        for split, count in plan.counts.items():
            for first in range(0, count, 500):
                recipes, drawn = plan.recipes(split, range(first, min(first + 500, count))), time.process_time()
                if args.manifest:
                    shards.append(shard := f"{split}/{split}-{first}.tar")
                    rows = manifest.rows(recipes, [blank] * len(recipes), shard, [[]] * len(recipes))
                    folder.write(shard, lambda path, _, rows=rows: path.touch() or rows)
                    writing_s += time.process_time() - drawn
        planned = time.process_time()
        print(f"{sum(plan.counts.values()):,} recipes planned in {planned - start - writing_s:.1f} s of one core")
        if args.manifest:
            folder.write("mouths/none.tar", mouths.write_mouths, [])
            size = folder.finish(shards, ["mouths/none.tar"], {}).files["manifest.parquet"]
            print(f"manifest of {size / 1e6:.0f} MB written in {writing_s + time.process_time() - planned:.1f} s")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
