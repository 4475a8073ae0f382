"""What a metric is given: one estimate, and whatever is known about the truth."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from realssa.units import SAMPLE_RATE, Audio

SILENT = "is silent"
LONGEST_MIN = 20
LONGEST_SAMPLES = LONGEST_MIN * 60 * SAMPLE_RATE


class Unscorable(Exception):
    """A metric is not defined for this item, whichever system made the estimate."""


Measured = dict[str, Any] | Unscorable
"""What a family finds for one trial: its values by name, or why there are none."""


@dataclass(frozen=True)
class Trial:
    """Mono signals at 16 kHz. All but `enrolment` are equally long; `near` is talkers × samples."""

    estimate: Audio
    reference: Audio | None = None
    mixture: Audio | None = None
    near: Audio | None = None
    enrolment: Audio | None = None


def defect(signal: Audio) -> str:
    """What is wrong with `signal`, or "". Left to the metrics, silence would get plausible scores."""
    if signal.size == 0:
        return "is empty"
    if not np.isfinite(signal).all():
        return "holds NaN or infinity"
    return SILENT if signal.min() == signal.max() else ""


def is_absent(reference: Audio | None) -> bool:
    """Whether the reference is silent throughout, so that silence is the right estimate."""
    return reference is not None and defect(reference) == SILENT


def required(signal: Audio | None, name: str) -> Audio:
    """`signal`, if it is there and sound."""
    if signal is None:
        raise Unscorable(f"no {name}")
    if problem := defect(signal):
        raise Unscorable(f"the {name} {problem}")
    return signal


def fitted_gain(estimate: Audio, mixture: Audio) -> float:
    """The gain that fits the estimate best to the mixture: the level and sign that it has there."""
    centred = estimate - estimate.mean(dtype=np.float64)
    return float((centred * mixture).sum() / np.square(centred).sum())


def common_gain(gains: Iterable[float]) -> float:
    """One gain for a model, from its items' own. A few failed items do not move it."""
    found = np.array(list(gains))
    return float(np.copysign(np.median(np.abs(found)), np.median(found))) if len(found) else 1.0


def levelled(estimate: Audio, gain: float) -> Audio:
    """The estimate times `gain`, without an offset.

    A scale-invariant loss leaves level, sign and offset arbitrary, yet SNR, SDR, DNSMOS and NISQA depend on them.
    """
    return ((estimate - estimate.mean(dtype=np.float64)) * gain).astype(np.float32)
