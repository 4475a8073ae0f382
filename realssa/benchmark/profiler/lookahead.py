"""Look-ahead, measured by changing the future of one input and finding the earliest output sample that changes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from realssa.errors import RealssaError
from realssa.units import SAMPLES_PER_FRAME

PROBE_FRAMES = 50
CUT_FRAMES = (40, 48)
"""The future starts one step before each of these. Both are multiples of the usual hops and block sizes, so the step
before is the last of its block, where a model that works in blocks looks furthest ahead."""

_OPENING = 4 * SAMPLES_PER_FRAME
_ROUNDING_OF_OUTPUT, _ROUNDING_OF_CHANGE = 3e-6, 1e-4


def unsettle(model: nn.Module) -> None:
    """Randomise every parameter that still has one constant value: norm scales and shifts, residual gains, gates.

    At their initial values these hide paths. A global norm, for one, is cancelled by the local norm after it.
    Trained tensors are not constant, and stay as they are.
    """
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            values = parameter.flatten()
            if parameter.is_floating_point() and len(values) and (values == values[0]).all():
                draw = torch.rand(parameter.shape, generator=generator).to(parameter)
                parameter.copy_(0.3 * draw if values[0] == 0 else (0.4 + 0.5 * draw) * values[0].sign())


def audio_lookahead(
    run: Callable[[Tensor], Tensor], mixture: Tensor, output: Tensor, cuts: Sequence[int]
) -> int | None:
    """Samples by which `run`, which gave `output` for `mixture`, reads ahead; None for the whole clip."""

    def probe(cut: int) -> int | None:
        start = cut * SAMPLES_PER_FRAME - 1
        changed = mixture.clone()
        changed[..., start:] = mixture.std() - 4 * mixture[..., start:]
        return _reach(output, run(changed), start)

    return _furthest(probe, cuts)


def video_lookahead(run: Callable[[Tensor], Tensor], mouth: Tensor, output: Tensor, cuts: Sequence[int]) -> int | None:
    """The same for uint8 mouth frames, in samples up to the start of the first changed frame."""

    def probe(cut: int) -> int | None:
        changed = mouth.clone()
        future = mouth[:, cut - 1 :]
        changed[:, cut - 1 :] = 255 * (future < future.median())
        return _reach(output, run(changed), (cut - 1) * SAMPLES_PER_FRAME)

    return _furthest(probe, cuts)


def _furthest(probe: Callable[[int], int | None], cuts: Sequence[int]) -> int | None:
    furthest = 0
    for cut in cuts:
        if (reach := probe(cut)) is None:
            return None
        furthest = max(furthest, reach)
    return furthest


def _reach(output: Tensor, changed: Tensor, start: int) -> int | None:
    """How long before sample `start` two outputs differ; None if they do from the clip's opening on.

    The past of most causal models is equal bit for bit, and then any difference counts. A causal filter applied by FFT
    spreads rounding error over the whole clip: the opening shows how much, and only a larger difference counts.
    """
    if not (output.isfinite().all() and changed.isfinite().all()):
        raise RealssaError("The model's output is not finite for a clip of noise. Check its weights and divisions.")
    difference = (changed - output).abs()[0]
    floor = difference[:_OPENING].max()
    if floor > min(_ROUNDING_OF_OUTPUT * changed.abs().max(), _ROUNDING_OF_CHANGE * difference.max()):
        return None
    differing = torch.nonzero(difference[:start] > 4 * floor)
    return start - int(differing[0]) if len(differing) else 0
