"""Dolphin's speed on two threads for 2 s of input, and its memory for a long clip.

    python benchmarks/dolphin.py [--peer MODULE:FACTORY]
    python benchmarks/dolphin.py --memory 60

The peer is any module with `forward(mixture[B, L], mouth[B, F, 96, 96] uint8)`, such as a wrapper around the authors'
code. Both sides are timed warm and in turns, lip encoder included, beside one 2048 × 2048 float32 matrix product.
"""

import argparse
import resource
import statistics
import sys
import time
from functools import partial

import torch

from realssa import models
from realssa.benchmark.profiler.costs import Stopwatch
from realssa.models.base import noise_clip
from realssa.process import keep_freed_memory
from realssa.units import FRAME_RATE

ROUNDS = 2


def speed(peer: str | None) -> None:
    clip, square = noise_clip(2 * FRAME_RATE), torch.randn(2048, 2048)
    keep_freed_memory()  # as our commands do; the peer gains too
    dolphin = models.accelerate(models.create("dolphin"))
    runs = {"matrix product": partial(torch.mm, square, square), "dolphin": partial(dolphin, *clip)}
    if peer:
        runs["peer"] = partial(models.create(peer), *clip)
    stopwatches = {name: Stopwatch(torch.device("cpu")) for name in runs}
    for _ in range(1 + ROUNDS):
        for name, run in runs.items():
            stopwatches[name].time(run)
    medians = {name: statistics.median(stopwatch.seconds[1:]) for name, stopwatch in stopwatches.items()}
    for name, seconds in medians.items():
        first, products = stopwatches[name].seconds[0], seconds / medians["matrix product"]
        print(f"{name}: {seconds:.3f} s, or {products:.1f} matrix products (first call {first:.2f} s)")
    if peer:
        print(f"Dolphin is {medians['peer'] / medians['dolphin']:.1f} times as fast as the peer.")


def memory(seconds: int) -> None:
    start = time.process_time()
    estimate = models.accelerate(models.create("dolphin"))(*noise_clip(seconds * FRAME_RATE))
    assert estimate.isfinite().all()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{seconds} s of input: the process peaked at {peak / 1e9:.2f} GB, in {time.process_time() - start:.0f} CPU s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", metavar="MODULE:FACTORY")
    parser.add_argument("--memory", type=int, metavar="SECONDS")
    options = parser.parse_args()
    torch.set_num_threads(1 if options.memory else 2)
    with torch.inference_mode():
        if options.memory:
            memory(options.memory)
        else:
            speed(options.peer)


if __name__ == "__main__":
    main()
