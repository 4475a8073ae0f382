"""Training crops a second on one core, through the trainer's own loader: mixed on the fly, and stored.

    python benchmarks/loading.py [DATA] [--crops 1024]

Without DATA it generates a set of all four scenes from the demo corpus. Each crop is 2 s with its lips, in batches of
32. Planning the fresh recipes is part of the time, which is the process's CPU time. A GPU's loaders each run this loop.
"""

import argparse
import tempfile
import time
from pathlib import Path

import threadpoolctl
import torch

from realssa.generation import GenerationRequest, generate
from realssa.process import tune_process
from realssa.training import TrainingRequest, plan_training
from realssa.training.crops import ExampleStream
from realssa.training.loading import TrainingBatches

BATCH = 32


def crops_per_second(data: Path, mixing: str, contrastive: float, crops: int) -> float:
    settings = {"mixing": mixing, "contrastive": contrastive}
    plan = plan_training(TrainingRequest("tiny", data, "1m", overrides=settings, device="cpu"))
    stream = ExampleStream(plan.train, 0, mixing == "fresh")
    batches = TrainingBatches(stream, plan.objective.cut, plan.recipe.crop_frames, BATCH)
    loaded = batches.of_steps(range(1 + crops // BATCH), loaders=0, device=torch.device("cpu"))
    next(loaded)  # loads the compiled kernels
    start = time.process_time()
    return sum(len(batch["mixture"]) for batch in loaded) / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--crops", type=int, default=1024)
    options = parser.parse_args()
    tune_process()  # as each of the trainer's loaders does
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, threadpoolctl.threadpool_limits(1):
        data = options.data or Path(scratch, "data")
        if options.data is None:
            corpora = dict.fromkeys(("target", "speech", "noise", "events"), "demo")
            generate(GenerationRequest(out=data, count=400, corpora=corpora))
        for mixing in ("fresh", "stored"):
            plain, with_near = (crops_per_second(data, mixing, weight, options.crops) for weight in (0, 1))
            print(f"{mixing:6}  {plain:5.0f} crops/s  {with_near:5.0f} with near talkers for the contrastive loss")


if __name__ == "__main__":
    main()
