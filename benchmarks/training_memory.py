"""What a crop of each model's recipe keeps for the backward pass in float32, as the trainer measures it.

    python benchmarks/training_memory.py [NAME...] [--seconds 0.32]

Short crops are run, and scaled up to the recipe's; padding makes that an overestimate. The lip encoder is left out: in
training it is frozen and its features are cached. The trainer takes as many crops in a pass as fit.
"""

import argparse

import torch

from realssa import models
from realssa.models.acceleration import with_kernels
from realssa.models.layers import recompute
from realssa.training.memory import kept_bytes
from realssa.training.recipe import TrainingRecipe
from realssa.units import FRAME_RATE, SAMPLES_PER_FRAME


class FromFeatures(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def losses(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {"loss": models.run(self.model, batch["mixture"], batch["lips"]).estimate.square().mean()}


def measure(name: str, seconds: float) -> str:
    recipe, model = TrainingRecipe(**models.describe(name).training), with_kernels(models.create(name)).train()
    frames = round(seconds * FRAME_RATE)
    batch = {
        "mixture": torch.randn(1, frames * SAMPLES_PER_FRAME),
        "lips": torch.randn(1, frames, model.lip_encoder.width),
    }

    def kept_gb() -> str:
        return f"{sum(kept_bytes(FromFeatures(model), batch)) * recipe.crop_frames / frames / 1e9:.2f}"

    plain, recomputed = kept_gb(), kept_gb() if recompute(model) else ""
    return f"| {name} | {recipe.batch_size} × {recipe.crop_s:g} s | {plain} | {recomputed} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=models.names())
    parser.add_argument("--seconds", type=float, default=0.32)
    options = parser.parse_args()
    print("| Model | Batch | GB a crop | Recomputed |\n|---|---|--:|--:|")
    for name in options.names:
        print(measure(name, options.seconds), flush=True)
