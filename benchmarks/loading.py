"""Training crops a second on one core, through the trainer's own loader: mixed on the fly, and stored.

    python benchmarks/loading.py [DATA]

Without DATA it generates a set of all four scenes from the demo corpus. Each crop is 2 s with its lips;
planning the fresh recipes is part of the time.
"""

import sys
import tempfile
import time
from pathlib import Path

import threadpoolctl

from realssa.generation import Request as Generation
from realssa.generation import generate
from realssa.training import Request, plan
from realssa.training.loop import Fitting

CROPS, BATCH = 1024, 4


def crops_per_second(data: Path, mixing: str, contrastive: float, scratch: Path) -> float:
    settings = {"mixing": mixing, "contrastive": contrastive, "crop_s": 2, "batch_size": BATCH, "loaders": 0}
    job = plan(Request("tiny", data, "1m", overrides=settings | {"epoch_crops": CROPS}, device="cpu"))
    next(iter(Fitting(job, scratch).train_dataloader()))  # loads the compiled kernels
    start = time.perf_counter()
    crops = sum(len(batch["mixture"]) for batch in Fitting(job, scratch).train_dataloader())
    return crops / (time.perf_counter() - start)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, threadpoolctl.threadpool_limits(1):
        data = Path(sys.argv[1] if sys.argv[1:] else f"{scratch}/data")
        if not sys.argv[1:]:
            corpora = dict.fromkeys(("target", "speech", "noise", "events"), "demo")
            generate(Generation(out=data, count=400, corpora=corpora))
        for mixing in ("fresh", "stored"):
            plain, with_near = (crops_per_second(data, mixing, weight, Path(scratch)) for weight in (0, 1))
            print(f"{mixing:6}  {plain:5.0f} crops/s  {with_near:5.0f} with near talkers for the contrastive loss")


if __name__ == "__main__":
    main()
