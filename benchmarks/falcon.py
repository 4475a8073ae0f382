"""Falcon's audio network on 2 s and two threads: inference and a training step, against the authors' release.

    python benchmarks/falcon.py [--peer MODULE:FACTORY]

The factory returns the authors' audio network, to be called as `network(mixture[1, 32000], lips[1, 512, 50])`.
Without it their time is estimated from a 2048 × 2048 float32 matrix product timed in the same run:
on an AMD EPYC their inference took 5.6 such products, and their training step 18.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from realssa import models
from realssa.process import keep_freed_memory

PEER_PRODUCTS = {"inference": 5.6, "training step": 18.0}


def median_ms(function: Callable[[], object], repeats: int = 7) -> float:
    times = []
    for _ in range(3 + repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[3:])


def timings(model: nn.Module, separate: Callable[[Tensor, Tensor], Tensor]) -> dict[str, float]:
    mixture, target, lips = 0.1 * torch.randn(1, 32_000), 0.1 * torch.randn(1, 32_000), torch.randn(1, 50, 512)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        (separate(mixture, lips) - target).square().sum().log10().backward()
        optimizer.step()

    model.eval()
    with torch.no_grad():
        inference = median_ms(lambda: separate(mixture, lips))
    model.train()
    return {"inference": inference, "training step": median_ms(step)}


def ours(name: str, accelerated: bool) -> dict[str, float]:
    model = models.create(name)
    run = models.accelerate(model) if accelerated else model
    return timings(model, lambda mixture, lips: run.outputs(mixture, lips).estimate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", metavar="MODULE:FACTORY")
    factory = parser.parse_args().peer
    torch.set_num_threads(2)
    torch.manual_seed(0)
    square, rows, products = torch.randn(2048, 2048), {}, []
    if factory:
        network = models.create(factory)
        rows["authors"] = timings(network, lambda mixture, lips: network(mixture, lips.mT))
    for accelerated in (False, True):
        if accelerated:
            keep_freed_memory()  # as our commands do; it lasts, so the plain rows come first
        for name in ("falcon-release", "falcon"):
            rows[name + ", accelerated" * accelerated] = ours(name, accelerated)
            products.append(median_ms(lambda: square @ square, repeats=3))
    print(f"One matrix product: {min(products):.0f} ms")  # the fastest, so that a disturbance cannot flatter us
    estimate = {task: count * min(products) for task, count in PEER_PRODUCTS.items()}
    peer = rows.get("authors") or rows.setdefault("authors, estimated", estimate)
    for name, row in rows.items():
        print(f"{name:28}", *(f"{task} {ms:5.0f} ms ({peer[task] / ms:.1f}×)  " for task, ms in row.items()))


if __name__ == "__main__":
    main()
