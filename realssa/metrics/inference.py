"""How the metrics run their torch networks."""

from collections.abc import Iterator
from contextlib import contextmanager

from realssa.workers import torch_threads


@contextmanager
def inference() -> Iterator[None]:
    """No gradients, and one thread: sums depend on how they are split, and scores must not depend on the workers."""
    import torch

    with torch_threads(1), torch.inference_mode():
        yield
