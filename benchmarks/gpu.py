"""Every check and timing of the GPU paths, in one run that needs no network and no data.

    python benchmarks/gpu.py [--model falcon] [--checkpoint C] [--no-compile] [--device cuda]

Each way of running is compared with plain eager execution: latency for one clip, training throughput, the change
in SI-SNR and the agreement of gradients. It exits with 1 if a check fails; speed is only reported.
Untrained weights say little about bf16, so give a checkpoint if there is one. `--device cpu` tries the logic.
"""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from realssa import Stream, models
from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME

WAYS: dict[str, dict[str, bool] | None] = {
    "eager": None,
    "graphs": {},
    "graphs, bf16": {"bf16": True},
    "graphs, bf16, compiled": {"bf16": True, "compiled": True},
}
WARM_UP = 4  # a shape is captured at its third call
SCORE_TOLERANCE_DB, LEAST_GRADIENT_COSINE, STREAM_TOLERANCE = 0.05, 0.98, 1e-4


def si_snr_db(estimate: Tensor, target: Tensor) -> Tensor:
    cosine = torch.cosine_similarity(estimate.float(), target, dim=1)
    return 10 * torch.log10(cosine**2 / (1 - cosine**2))


def median_s(function: Callable[[], object], device: torch.device, repeats: int) -> float:
    times = []
    for _ in range(WARM_UP + repeats):
        start = time.perf_counter()
        function()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UP:])


def measure(model: Any, way: dict[str, bool] | None, batch: Sequence[Tensor], repeats: int) -> dict[str, Any]:
    """The checks use other inputs than the timings, so that a graph which replays stale ones fails them."""
    mixture, target, mouth = batch
    model = copy.deepcopy(model)
    run = model if way is None else models.accelerate(model, **way)
    with torch.no_grad():
        lips = model.lip_encoder(mouth)
        latency = median_s(lambda: run(mixture[:1].flip(1), mouth[:1].flip(1)), mixture.device, repeats)
        scores = torch.cat([si_snr_db(run(mixture[[i]], mouth[[i]]), target[[i]]) for i in range(len(mixture))])

    def backward(mixture: Tensor, target: Tensor) -> None:
        model.zero_grad()
        si_snr_db(run.outputs(mixture, lips).estimate, target).mean().neg().backward()

    model.train()
    step = median_s(lambda: backward(mixture.flip(1), target.flip(1)), mixture.device, repeats)
    backward(mixture, target)
    gradient = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in model.parameters()])
    return {"latency": latency, "step": step, "scores": scores, "gradient": gradient}


@torch.no_grad()
@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
def device_checks(model: Any, batch: Sequence[Tensor]) -> dict[str, bool]:
    """The device against the CPU, and a stream against the whole clip, in true float32."""
    mixture, target, mouth = (tensor[:1] for tensor in batch)
    whole, on_cpu = model(mixture, mouth), copy.deepcopy(model).cpu()(mixture.cpu(), mouth.cpu())
    change = si_snr_db(whole, target).item() - si_snr_db(on_cpu, target.cpu()).item()
    checks = {"same score as on the CPU": abs(change) <= SCORE_TOLERANCE_DB}
    if models.why_not_streaming(model) is None:
        stream = Stream(model)
        pieces = map(stream.push, mixture.view(-1, SAMPLES_PER_FRAME).cpu(), mouth[0, :, None].cpu())
        error = abs(np.concatenate([*pieces, stream.flush()]) - whole[0].cpu().numpy()).max()
        checks["stream equals the whole clip"] = bool(error <= STREAM_TOLERANCE)
    return checks


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="falcon")
    parser.add_argument("--checkpoint")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--frames", type=int, default=50, help="video frames in a clip")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--no-compile", action="store_true")
    options = parser.parse_args(arguments)
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU. Install its CUDA build, or try the logic with --device cpu.")
    torch.manual_seed(0)
    model = models.load(options.model, options.checkpoint) if options.checkpoint else models.create(options.model)
    model.to(options.device)
    target, other = 0.07 * torch.randn(2, options.batch, options.frames * SAMPLES_PER_FRAME)
    mouth = torch.randint(256, (options.batch, options.frames, MOUTH_PX, MOUTH_PX), dtype=torch.uint8)
    batch = [tensor.to(options.device) for tensor in (target + other, target, mouth)]
    checks, results = device_checks(model, batch), {}
    for name, way in WAYS.items():
        if options.no_compile and "compiled" in name:
            continue
        result = results[name] = measure(model, way, batch, options.repeats)
        eager = results["eager"]
        change_db = (result["scores"] - eager["scores"]).abs().max().item()
        cosine = torch.cosine_similarity(result["gradient"], eager["gradient"], dim=0).item()
        checks[f"{name}: same scores and gradients"] = (
            change_db <= SCORE_TOLERANCE_DB and cosine >= LEAST_GRADIENT_COSINE
        )
        print(
            f"{name:24} {1000 * result['latency']:7.1f} ms ({eager['latency'] / result['latency']:.1f}×)  "
            f"{options.batch / result['step']:7.1f} crops/s ({eager['step'] / result['step']:.1f}×)  "
            f"scores ±{change_db:.3f} dB  gradient cosine {cosine:.4f}"
        )
    for name, passed in checks.items():
        print("ok    " if passed else "FAILED", name)
    return int(not all(checks.values()))


if __name__ == "__main__":
    sys.exit(main())
