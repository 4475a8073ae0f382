"""What each kernel earns: a task's time without it over the time with all. One that earns under a tenth should go.

    python benchmarks/kernel_gains.py [--only WORD] [--rounds 9]
    python benchmarks/kernel_gains.py --device cuda

On a CPU these are CPU times on one thread for 2 s of sound. On a GPU they are for 32 such clips in bf16, uncompiled.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch

from realssa import Stream, models
from realssa.models import kernels
from realssa.process import keep_freed_memory
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME

FRAMES, CHUNKS = 50, 8
ON_A_CPU = [
    ("falcon", {}, "streaming", ["FoldedResNet"]),
    ("falcon", {"lip_encoder": "small"}, "streaming", ["RingAttend", "ChunkLSTM", "ChunkDepthwise"]),
    ("dolphin-causal", {"lip_encoder": "small"}, "streaming", ["shorten_calls"]),
    ("falcon", {}, "training", ["TrainingDepthwise"]),
    ("tiny", {}, "training", ["FastSTFT"]),
    ("iianet", {"passes": 2}, "inference", ["FusedInjection"]),
    ("av-convtasnet", {"stages": 1}, "training", ["ConvolvedLinear", "MaskedPReLU", "TrainingDepthwise"]),
    ("av-mossformer2", {"layers": 1}, "inference", ["ConvolvedProduct"]),
    ("rtfsnet", {"passes": 2}, "inference", ["ScannedNorm", "ConvolvedProduct"]),
    ("swiftnet", {"passes": 2}, "training", ["FusedScan"]),
]
ON_A_GPU = [
    ("falcon", {}, "training", ["FusedLSTM", "TiledLayerNorm"]),
    ("rtfsnet", {"passes": 2}, "training", ["FusedScan", "TiledCumulativeNorm"]),
    ("iianet", {"passes": 2}, "training", ["TiledGlobalNorm"]),
]


def whole_clips(model: Any, learn: bool) -> Callable[[], None]:
    device = next(model.parameters()).device
    twin, on_gpu = kernels.with_kernels(model).train(learn), device.type != "cpu"
    batch = 32 if on_gpu else 1
    mixture = 0.1 * torch.randn(batch, FRAMES * SAMPLES_PER_FRAME, device=device)
    lips = torch.randn(batch, FRAMES, model.lip_encoder.width, device=device)

    def task() -> None:
        with torch.set_grad_enabled(learn), torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
            loss = twin.separate(mixture, lips).square().mean()
        if learn:
            loss.backward()
        loss.item()  # waits for a GPU

    return task


def chunks(model: Any) -> Callable[[], None]:
    stream, rng = Stream(model), np.random.default_rng(0)
    audio, mouth = (
        rng.normal(0, 0.1, SAMPLES_PER_FRAME),
        rng.integers(256, size=(1, MOUTH_PX, MOUTH_PX), dtype=np.uint8),
    )

    def task() -> None:
        for _ in range(CHUNKS):
            stream.push(audio, mouth)

    return task


def without(name: str | None) -> Any:
    """A block in which `with_kernels` leaves one kernel out."""
    if name == "shorten_calls":
        return mock.patch.object(kernels, name)
    usual = kernels.kernels_for

    def fewer(*arguments: Any, **named: Any) -> kernels.Kernels:
        return {layer: kernel for layer, kernel in usual(*arguments, **named).items() if kernel.__name__ != name}

    return mock.patch.object(kernels, "kernels_for", fewer)


def timed(tasks: list[Callable[[], None]], clock: Callable[[], float], rounds: int) -> np.ndarray:
    """Seconds, rounds × tasks. The tasks take turns in changing order, after a round that only warms them up."""
    seconds, rng = np.zeros((1 + rounds, len(tasks))), np.random.default_rng(0)
    for turn in seconds:
        for index in rng.permutation(len(tasks)):
            start = clock()
            tasks[index]()
            turn[index] = clock() - start
    return seconds[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", default="", help="the rows whose model or task has this word")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    cases, clock = (ON_A_CPU, time.process_time) if options.device == "cpu" else (ON_A_GPU, time.perf_counter)
    print("| Kernel | Task | With all (ms) | Gain |\n|---|---|--:|--:|")
    for name, settings, kind, left_out in cases:
        if options.only not in f"{name} {kind}":
            continue
        model, tasks = models.create(name, **settings).to(options.device), []
        for kernel in [None, *left_out]:
            with without(kernel):
                tasks.append(chunks(model) if kind == "streaming" else whole_clips(model, kind == "training"))
        with_all, *others = timed(tasks, clock, options.rounds).T
        for kernel, other in zip(left_out, others, strict=True):
            gain = np.median(other / with_all) - 1
            print(f"| {kernel} | {name}, {kind} | {1e3 * np.median(with_all):.0f} | {gain:.0%} |", flush=True)


if __name__ == "__main__":
    main()
