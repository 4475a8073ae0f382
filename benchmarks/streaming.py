"""A stream in 40 ms chunks on one thread, lip encoder included: time per chunk and memory, early and late.

    python benchmarks/streaming.py [--model falcon] [--seconds 30] [--cpu-time]

For comparison it times the way of the authors' live demo, a 2 s window of the release every 0.5 s, on our own
implementation of the release.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import psutil
import torch

from realssa import Stream, models
from realssa.units import FRAME_RATE, MOUTH_PX, SAMPLE_RATE, SAMPLES_PER_FRAME

PARTS = 3


@torch.inference_mode()
def windowed_real_time_factor(clock: Callable[[], float]) -> float:
    model, times = models.accelerate(models.create("falcon-release")), []
    mouth = torch.randint(256, (1, 2 * FRAME_RATE, MOUTH_PX, MOUTH_PX), dtype=torch.uint8)
    for _ in range(6):
        start = clock()
        model(0.1 * torch.randn(1, 2 * SAMPLE_RATE), mouth)
        times.append(clock() - start)
    return float(np.median(times[1:])) / 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="falcon")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--cpu-time", action="store_true", help="count this process's CPU time, for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    torch.set_num_threads(1)
    stream, rng = Stream(models.create(options.model)), np.random.default_rng(0)
    times = np.zeros((PARTS, max(round(options.seconds * FRAME_RATE / PARTS), 1)))
    for index, part in enumerate(times):
        for chunk in range(len(part)):
            audio = rng.normal(0, 0.1, SAMPLES_PER_FRAME)
            mouth = rng.integers(256, size=(1, MOUTH_PX, MOUTH_PX), dtype=np.uint8)
            start = clock()
            stream.push(audio, mouth)
            part[chunk] = clock() - start
        memory_mb = psutil.Process().memory_info().rss / 1e6
        print(f"part {index + 1} of {PARTS}: median {1000 * np.median(part):.1f} ms a chunk, {memory_mb:.0f} MB in use")
    factor, (median, p99) = times.mean() * FRAME_RATE, 1000 * np.percentile(times, [50, 99])
    print(
        f"{options.model}: real-time factor {factor:.3f}, median {median:.1f} ms, 99th percentile {p99:.1f} ms, "
        f"delay {1000 * stream.delay_samples / SAMPLE_RATE:.0f} ms"
    )
    windowed = windowed_real_time_factor(clock)
    print(f"2 s windows every 0.5 s: real-time factor {windowed:.2f} ({windowed / factor:.1f}× the stream's)")


if __name__ == "__main__":
    main()
