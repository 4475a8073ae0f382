"""What a metric is given: one estimate, and whatever is known about the truth."""

from dataclasses import dataclass

import numpy as np

from realssa.units import Audio


class Unscorable(Exception):
    """A metric is not defined for this item, whichever system made the estimate."""


@dataclass(frozen=True)
class Trial:
    """Mono signals at 16 kHz. All but `enrolment` are equally long; `near` is talkers × samples."""

    estimate: Audio
    reference: Audio | None = None
    mixture: Audio | None = None
    near: Audio | None = None
    enrolment: Audio | None = None


def defect(signal: Audio) -> str:
    """Why no metric may see `signal`, or "". Left to the metrics, silence would get plausible scores."""
    if signal.size == 0:
        return "is empty"
    if not np.isfinite(signal).all():
        return "holds NaN or infinity"
    return "is silent" if signal.min() == signal.max() else ""


def required(signal: Audio | None, name: str) -> Audio:
    """`signal`, if it is there and sound."""
    if signal is None:
        raise Unscorable(f"no {name}")
    if problem := defect(signal):
        raise Unscorable(f"the {name} {problem}")
    return signal


def at_mixture_level(estimate: Audio, mixture: Audio) -> Audio:
    """The estimate times the gain that fits it best to the mixture: the level and sign that it has there.

    A scale-invariant loss leaves both arbitrary, yet SNR, DNSMOS and NISQA depend on them. No reference is used.
    """
    precise = estimate.astype(np.float64)
    return (precise * ((precise * mixture).sum() / np.square(precise).sum())).astype(np.float32)
