"""Generate a set of the paper's size from the demo corpus, report time, disk and peak memory, and delete it.

python benchmarks/full_size.py --hours 153
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from peaks import peaks_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", default="153")
    parser.add_argument("--scratch", type=Path, help="a folder on a disk with 60 GB free")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        start = time.perf_counter()
        job = psutil.Popen([sys.executable, "-m", "realssa", "generate", "--hours", args.hours], cwd=scratch)
        peaks = peaks_mb(job)
        if job.returncode:
            raise subprocess.CalledProcessError(job.returncode, job.args)
        minutes, size = (time.perf_counter() - start) / 60, sum(f.stat().st_size for f in Path(scratch).rglob("*"))
    main_mb = peaks.pop(job.pid)
    print(f"{minutes:.1f} min, {size / 1e9:.1f} GB; peak {main_mb:.0f} MB, and {max(peaks.values()):.0f} MB a worker")


if __name__ == "__main__":
    main()
