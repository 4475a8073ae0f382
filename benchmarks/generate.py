"""`realssa generate` against a tuned pyroomacoustics script, on mixtures of the same length and stems.

    python benchmarks/generate.py --data ../shared/data --peer ../shared/tools/peer_generate.py

Our time is the whole command's. The peer's is the one it prints, which leaves out its start and its decoding of noise.
The protocol `wild` is timed at the same count, also with its sources cached.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GRID_SECONDS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds grid, LibriSpeech, noise and events")
    parser.add_argument("--peer", type=Path, required=True)
    parser.add_argument("--count", default="4000")
    parser.add_argument("--jobs", default="2")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        out, cache = Path(scratch, "out"), {"REALSSA_CACHE": f"{scratch}/cache", "NUMBA_CACHE_DIR": f"{scratch}/numba"}
        both = ["--speech", args.data / "LibriSpeech", "--noise", args.data / "noise"]
        both += ["--count", args.count, "--jobs", args.jobs, "--out", out]
        ours = [sys.executable, "-m", "realssa", "generate", "--target", args.data / "grid"]
        ours += ["--events", args.data / "events", *both]
        wild = [*ours, "--protocol", "wild"]
        seconds = {}
        for name, command in [("first run", ours), ("sources cached", ours), ("caching", wild), ("wild", wild)]:
            start = time.perf_counter()
            subprocess.run(command, check=True, env=os.environ | cache)
            seconds[name] = time.perf_counter() - start
            shutil.rmtree(out)
        peer = [sys.executable, args.peer, "--seconds", str(GRID_SECONDS), *both]
        peer_s = float(subprocess.run(peer, check=True, capture_output=True).stdout.split()[-1])
    print(f"peer: {peer_s:.1f} s")
    for name in ("first run", "sources cached"):
        print(f"realssa, {name}: {seconds[name]:.1f} s, {peer_s / seconds[name]:.1f}x")
    print(f"wild: {seconds['wild']:.1f} s, {seconds['wild'] / seconds['sources cached']:.2f} times the plain scenes'")


if __name__ == "__main__":
    main()
