"""The compiled SRU recurrence against the loop of torch operations, on the shapes of Swift-Net for 2 s of sound.

python benchmarks/sru.py
"""

import time
import timeit
from functools import partial

import torch
from torch import Tensor

from realssa.models.kernels.sru import FusedScan
from realssa.models.layers.sru import Scan
from realssa.process import keep_freed_memory

GROUPS, WIDTH = 2, 32
SHAPES = {"frequency": (58, 126, 2), "time": (126, 65, 1)}  # steps, sequences, directions


def run(scan: Scan, inputs: list[Tensor], learn: bool) -> None:
    with torch.set_grad_enabled(learn):
        outputs, _ = scan(*inputs)
        if learn:
            torch.autograd.grad(outputs, inputs, inputs[1])


if __name__ == "__main__":
    torch.set_num_threads(1)
    keep_freed_memory()  # so that neither side pays for page faults
    for axis, (steps, sequences, directions) in SHAPES.items():
        sizes = [(3, WIDTH, steps, sequences), (WIDTH, steps, sequences), (4, WIDTH), (WIDTH, sequences)]
        inputs = [torch.randn(GROUPS, *size, requires_grad=True) for size in sizes]
        for task, learn in (("inference", False), ("training", True)):
            compiled, loop = (
                min(timeit.repeat(partial(run, form(directions), inputs, learn), timer=time.process_time, number=1))
                for form in (FusedScan, Scan)
            )
            print(f"{axis:10} {task:10} {1e3 * compiled:5.2f} ms against {1e3 * loop:5.2f} ms: {loop / compiled:.1f}×")
