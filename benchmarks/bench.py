"""`realssa bench --checkpoint` of `falcon`, with the six metrics and all ablations: another checkout against this one.

    git worktree add ../realssa-0.1 317a5ca
    python benchmarks/bench.py ../realssa-0.1 [--items 60] [--old-libraries DIR] [-- OPTIONS OF GENERATE]

The other checkout makes the test set and the checkpoint, so both sides read the same files. Each side first runs on one
other item, which downloads, converts and compiles what it needs. It is then timed as a whole command, with no saved
scores and with the reference rows. `--old-libraries` goes first on the other checkout's path, for one that needs an
older PyAV (`pip install --target DIR 'av<19'`).
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

METRICS = "si_snri,sdri,pesq,wer,dnsmos,nisqa"
COLUMNS = ["si_snri", "sdri", "pesq", "dnsmos_ovrl", "nisqa", "si_snri_frozen_lips", "si_snri_other_lips"]
SAVE_FALCON = (
    "import torch; from realssa import models; torch.manual_seed(0); model = models.create('falcon');"
    "[p.data.add_(0.003 * torch.randn_like(p)) for p in model.parameters()]; models.save(model, 'falcon.safetensors')"
)


def python(side: dict[str, str], folder: Path, *arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, env=os.environ | side, check=True)


def timed_bench(side: dict[str, str], folder: Path, data: str, out: str, more: list[str]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU time with the workers'."""
    options = ["--model", "falcon", "--checkpoint", "falcon.safetensors", "--metrics", METRICS, "--device", "cpu"]
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    python(side, folder, "-m", "realssa", "bench", *options, "--data", data, "--out", out, *more)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def means(out: Path) -> pd.Series:
    items = pd.read_csv(next(out.glob("falcon-*/scores.csv")))
    return pd.Series({**items[COLUMNS].mean(), "wer": items.wer_errors.sum() / items.wer_words.sum()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old", type=Path, help="the other checkout")
    parser.add_argument("--items", type=int, default=60)
    parser.add_argument("--old-libraries", type=Path)
    parser.add_argument("--jobs", help="passed to bench")
    parser.add_argument("generate", nargs="*", help="such as --target /data/grid; the demo corpus by default")
    args = parser.parse_intermixed_args()
    jobs = ["--jobs", args.jobs] if args.jobs else []

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        old_path = os.pathsep.join(str(each.resolve()) for each in (args.old, args.old_libraries) if each)
        paths = {"old": old_path, "new": str(Path(__file__).resolve().parent.parent)}
        sides = {name: {"PYTHONPATH": path, "REALSSA_CACHE": str(folder / name)} for name, path in paths.items()}
        for data, count, seed in (("warm", 1, 1), ("test", args.items, 0)):
            size = ["--no-split", "--count", count, "--seed", seed, "--stems", "all", "--out", data]
            python(sides["old"], folder, "-m", "realssa", "generate", *size, *args.generate)
        python(sides["old"], folder, "-c", SAVE_FALCON)

        table = {}
        for name, side in sides.items():
            timed_bench(side, folder, "warm", f"{name}-warm", jobs)
            wall_s, cpu_s = timed_bench(side, folder, "test", f"{name}-runs", jobs)
            table[name] = pd.concat(
                [pd.Series({"seconds": wall_s, "cpu_seconds": cpu_s}), means(folder / f"{name}-runs")]
            )
    print(pd.DataFrame(table).round(4).to_string())
    print(f"{table['old'].seconds / table['new'].seconds:.2f} times as fast, on {args.items} items.")


if __name__ == "__main__":
    main()
