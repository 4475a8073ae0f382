"""What pre-training taught DP-LipCoder, on mouths that it never saw.

    realssa train --model dp-lipcoder --data DIR --out RUN ...
    python benchmarks/lipcoder.py RUN DIR [--split test] [--clips 100]

Compares the error of distillation on whole clips with that of the best constant, fitted on training clips, and with
that of the prediction from another clip's mouth. The intervals are 95 %, over clips.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import realssa
from realssa.benchmark.statistics import Terms, mean_of
from realssa.models.lips import normalised
from realssa.models.lips.tokeniser.quantiser import CODES
from realssa.models.released import assign, read_released
from realssa.training.lipcoder import LipPretraining, PretrainingSettings
from realssa.training.recipe import TrainingRecipe
from realssa.training.runs import read_run

FITTED_CLIPS = 200


class Result(NamedTuple):
    """One clip's features, frames × width, from the teacher and from the student; its tokens; its picture's error."""

    teacher: Tensor
    student: Tensor
    tokens: Tensor
    reconstruction: float


def distinct_clips(data: Path, split: str, most: int) -> list[realssa.Example]:
    """One mixture for each of the first target clips."""
    clips: dict[str, realssa.Example] = {}
    for example in realssa.load(data, split):
        clips.setdefault(example.mouth_key, example)
        if len(clips) == most:
            break
    return list(clips.values())


@torch.no_grad()
def result_of(objective: LipPretraining, example: realssa.Example) -> Result:
    teacher, seen = torch.tensor(objective.teacher.features(example)), []
    with (
        objective.lip_encoder.quantiser.register_forward_hook(lambda _, __, output: seen.append(output.tokens[0])),
        objective.student.register_forward_hook(lambda _, __, output: seen.append(output[0])),
    ):
        losses = objective.validate({"mouth": torch.tensor(example.mouth)[None], "teacher": teacher[None]})
    tokens, student = seen
    return Result(teacher, student, tokens, float(losses["reconstruction"]))


def errors(results: list[Result], predictions: Iterable[Tensor]) -> np.ndarray:
    """Each clip's mean squared error. A prediction that is too short repeats."""
    squares = (
        (prediction[torch.arange(len(result.teacher)) % len(prediction)] - result.teacher).square()
        for result, prediction in zip(results, predictions, strict=True)
    )
    return np.array([float(each.mean()) for each in squares])


def with_interval(values: np.ndarray) -> str:
    mean = mean_of(Terms.of(values), np.arange(len(values)))
    return f"{mean.value:.3f} [{mean.low:.3f}, {mean.high:.3f}]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--clips", type=int, default=100)
    options = parser.parse_args()
    if (run := read_run(options.run)) is None:
        parser.error(f"{options.run} holds no run of realssa train")
    objective = LipPretraining(PretrainingSettings(**run.identity.settings), TrainingRecipe()).eval()
    assign(objective, read_released(run.checkpoint), run.checkpoint)

    examples = distinct_clips(options.data, options.split, options.clips)
    results = [result_of(objective, example) for example in examples]
    print(f"{len(results)} clips of the split {options.split}, after {run.progress.steps} steps.")

    fitted = [objective.teacher.features(each) for each in distinct_clips(options.data, "train", FITTED_CLIPS)]
    constant = torch.tensor(np.concatenate(fitted)).mean(0, keepdim=True)
    students = [result.student for result in results]
    own = errors(results, students)
    print(f"Distillation: {with_interval(own)}")
    for name, others in (
        ("The constant", [constant] * len(own)),
        ("Another clip's mouth", students[1:] + students[:1]),
    ):
        theirs = errors(results, others)
        print(f"{name}: {theirs.mean():.3f}, which is higher by {with_interval(theirs - own)}")

    frames = torch.cat([normalised(torch.tensor(each.mouth)[None])[0] for each in examples])
    reconstruction = np.mean([result.reconstruction for result in results])
    print(f"Reconstruction: {reconstruction:.3f}. The clips' mean frame: {frames.var(0).mean():.3f}")
    counts = torch.cat([result.tokens for result in results]).bincount(minlength=CODES)
    perplexity = torch.special.entr(counts / counts.sum()).sum().exp()
    print(f"Codes used: {counts.count_nonzero()} of {CODES}, with a perplexity of {perplexity:.1f}")


if __name__ == "__main__":
    main()
