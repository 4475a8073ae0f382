"""What pre-training did for DP-LipCoder, on mouths that it never saw.

    realssa train --model dp-lipcoder --data DIR --out RUN ...
    python benchmarks/lipcoder.py RUN DIR [--clips 16]

Prints the losses and the use of the codebook on whole clips of the test split, before and after training.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import realssa
from realssa.models.lips import normalised
from realssa.models.lips.tokeniser.quantiser import CODES
from realssa.models.released import assign, read_released
from realssa.training.lipcoder import LipPretraining, PretrainingSettings
from realssa.training.recipe import TrainingRecipe
from realssa.training.runs import read_run


@torch.no_grad()
def report(title: str, objective: LipPretraining, examples: list[realssa.Example]) -> None:
    losses, tokens = [], []
    hook = objective.lip_encoder.quantiser.register_forward_hook(lambda _, __, result: tokens.append(result.tokens))
    for example in examples:
        item = {"mouth": example.mouth, "teacher": objective.teacher.features(example)}
        losses.append(objective.eval().validate({key: torch.tensor(value)[None] for key, value in item.items()}))
    hook.remove()
    counts = torch.cat(tokens, 1).flatten().bincount(minlength=CODES)
    perplexity = torch.special.entr(counts / counts.sum()).sum().exp()
    terms = ("reconstruction", "distillation", "commitment")
    means = ", ".join(f"{term} {np.mean([each[term] for each in losses]):.4f}" for term in terms)
    print(f"{title}: {means}; {counts.count_nonzero()} of {CODES} codes used, perplexity {perplexity:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--clips", type=int, default=16)
    options = parser.parse_args()
    if (run := read_run(options.run)) is None:
        parser.error(f"{options.run} holds no run of realssa train")
    examples = list({each.mouth_key: each for each in realssa.load(options.data, "test")}.values())[: options.clips]
    frames = torch.cat([normalised(torch.tensor(each.mouth)[None])[0] for each in examples])
    print(f"{len(examples)} clips, {len(frames)} frames. Their mean frame scores {frames.var(0).mean():.4f}.")

    torch.manual_seed(run.identity.seed)
    objective = LipPretraining(PretrainingSettings(**run.identity.settings), TrainingRecipe())
    report("Untrained", objective, examples)
    assign(objective, read_released(run.checkpoint), run.checkpoint)
    report(f"After {run.progress.steps} steps, {run.progress.cpu_seconds:.0f} CPU seconds", objective, examples)


if __name__ == "__main__":
    main()
