"""PESQ, wide-band (ITU-T P.862.2) and narrow-band (P.862.1), through the optional `pesq` package."""

import importlib.metadata

import numpy as np

from realssa.errors import RealssaError
from realssa.metrics.trial import Trial, Unscorable, required
from realssa.units import SAMPLE_RATE, Audio

LONGEST_S = 60
MOST_UTTERANCES = 40
"""The ITU code has room for 50 utterances and writes past its arrays beyond that. We count them more roughly."""


def prepare() -> str:
    """Names the package."""
    try:
        return f"pesq {importlib.metadata.version('pesq')}"
    except importlib.metadata.PackageNotFoundError:
        raise RealssaError("PESQ needs `pip install pesq`, which needs a C compiler.") from None


def measure_wide(trial: Trial) -> dict[str, float]:
    """P.862.2's opinion score, up to 4.64."""
    return {"pesq": _pesq(trial, "wb")}


def measure_narrow(trial: Trial) -> dict[str, float]:
    """P.862.1's opinion score, up to 4.55."""
    return {"pesq_nb": _pesq(trial, "nb")}


def _pesq(trial: Trial, band: str) -> float:
    import pesq

    reference = required(trial.reference, "reference")
    if len(reference) > LONGEST_S * SAMPLE_RATE:
        raise Unscorable(f"over {LONGEST_S} s long")
    if len(reference) < SAMPLE_RATE // 4:
        raise Unscorable("under 0.25 s long")
    if _utterances(reference) > MOST_UTTERANCES:
        raise Unscorable(f"over {MOST_UTTERANCES} separate utterances")
    # PESQ aligns levels itself, but in single precision: equal peaks keep a very quiet estimate from underflowing.
    estimate = trial.estimate / np.abs(trial.estimate).max() * np.abs(reference).max()
    try:
        return float(pesq.pesq(SAMPLE_RATE, reference, estimate, band))
    except pesq.OutOfMemoryError:
        raise MemoryError from None
    except pesq.NoUtterancesError:
        raise Unscorable("no utterance found in the reference") from None


def _utterances(reference: Audio) -> int:
    """The most stretches of sound, over 0.18 s apart, at any of several thresholds."""
    frame = SAMPLE_RATE // 100
    power = reference[: len(reference) // frame * frame].reshape(-1, frame).var(axis=1)
    gaps = (np.diff(np.flatnonzero(power > power.mean() * 10 ** (-below_db / 10))) for below_db in (0, 10, 20, 30))
    return 1 + max(int((each > 18).sum()) for each in gaps)
