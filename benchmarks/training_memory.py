"""Tensor memory of one training step of each model, at full size, under its default recipe.

    python benchmarks/training_memory.py [NAME...] [--seconds 0.32 | --whole]

By default one short crop is run, and its activations are scaled up to the recipe's batch and crop; padding makes that
an overestimate. `--whole` runs the recipe's own batch, which takes minutes for the large models.
The lip encoder is left out: in training it is frozen and its features are cached.
"""

import argparse

import torch

from realssa import models
from realssa.benchmark.profiler.costs import peak_bytes
from realssa.training.recipe import TrainingRecipe
from realssa.units import FRAME_RATE, SAMPLES_PER_FRAME

COPIES_OF_WEIGHTS = 4  # themselves, their gradients and the two moments of Adam


def measure(name: str, seconds: float | None) -> str:
    recipe, model = TrainingRecipe(**models.entry(name).training), models.create(name).train()
    batch, frames = (1, round(seconds * FRAME_RATE)) if seconds else (recipe.batch_size, recipe.crop_frames)
    mixture = 0.1 * torch.randn(batch, frames * SAMPLES_PER_FRAME)
    lips = torch.randn(batch, frames, model.lip_encoder.width)
    weights = [weight for key, weight in model.named_parameters() if not key.startswith("lip_encoder.")]
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    run = models.accelerate(model)
    activations = peak_bytes(lambda: run.outputs(mixture, lips).estimate.square().mean().backward(), mixture.device)
    scale = recipe.batch_size * recipe.crop_frames / (batch * frames)
    total_gb = (scale * activations + COPIES_OF_WEIGHTS * sum(weight.nbytes for weight in weights)) / 1e9
    return f"| {name} | {recipe.batch_size} × {recipe.crop_s:g} s | {total_gb:.1f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=models.names())
    parser.add_argument("--seconds", type=float, default=0.32)
    parser.add_argument("--whole", action="store_true")
    options = parser.parse_args()
    print("| Model | Batch | GB |\n|---|---|---|")
    for name in options.names:
        print(measure(name, None if options.whole else options.seconds), flush=True)
