"""A training step on a GPU, in plain float32 and with the trainer's speed-ups. Loading is left out.

    python benchmarks/steps.py DATA [NAME...] [--crops 4] [--speedup compiled]

DATA is any set with a train split. Crops last 2 s, and the small lip encoder is trained with the model.
"""

import argparse
import gc
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from realssa import models
from realssa.benchmark.profiler.costs import Stopwatch
from realssa.training import TrainingRequest, plan_training
from realssa.training.loop import TrainingLoop
from realssa.training.resuming import claimed
from realssa.training.team import Team

PLAIN = {"precision": "fp32", "speedup": "none"}
TIMING_S = 0.6


class Timed(NamedTuple):
    ms: float
    speedups: list[str]


def timed_step(name: str, data: Path, device: str, settings: dict[str, Any]) -> Timed:
    """The median time of the step that `realssa train` chooses, on its first batch."""
    gc.collect()  # an earlier step's graph holds much of the GPU's memory
    settings = {"loaders": 0, "loggers": "none"} | settings
    plan = plan_training(TrainingRequest(name, data, "1steps", "small", settings, device=device))
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as held:
        folder = Path(scratch, "run")
        held.enter_context(claimed(plan, folder))
        loop = TrainingLoop(Team(plan.devices.first), plan, folder, held)
        batch = next(loop.batches)
        with loop.optimisation.at(0, None):
            ms = Stopwatch(plan.devices.first).median_ms(lambda: loop.step(batch), TIMING_S)
    return Timed(ms, loop.progress.speedups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=models.names())
    parser.add_argument("--crops", type=int, default=4)
    parser.add_argument("--speedup", default="graphs")
    parser.add_argument("--device", default="cuda:0")
    options = parser.parse_args()
    print("| Model | Plain (ms) | Sped up (ms) | Ratio | With |\n|---|--:|--:|--:|---|")
    for name in options.names:
        plain, fast = (
            timed_step(name, options.data, options.device, {"batch_size": options.crops} | way)
            for way in (PLAIN, {"speedup": options.speedup})
        )
        print(f"| {name} | {plain.ms:.1f} | {fast.ms:.1f} | {plain.ms / fast.ms:.1f}× | {', '.join(fast.speedups)} |")


if __name__ == "__main__":
    main()
