"""`realssa.score`: the metrics of one estimate, from arrays."""

import functools
import math
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from realssa.errors import RealssaError
from realssa.metrics.catalogue import METRICS, Need
from realssa.metrics.measuring import Findings, applicable, measure
from realssa.metrics.selection import Selection, choose_metrics
from realssa.metrics.trial import LONGEST_MIN, LONGEST_SAMPLES, SILENT, Trial, defect, is_absent
from realssa.metrics.wer import NOT_ENGLISH, not_english
from realssa.units import Audio


def score(
    estimate: Any,
    reference: Any = None,
    mixture: Any = None,
    text: str | None = None,
    metrics: str | Iterable[str] | None = None,
) -> dict[str, float]:
    """One item's metrics by name, as `realssa score` computes them.

    The signals are arrays or tensors of equal length: one channel of floats at 16 kHz, with full scale at 1.
    `text` is what the target says. `metrics` is as for `--metrics`, and by default all that the inputs allow.
    Ratios are in dB, and WER is a fraction. A metric that is not defined for the item is NaN, with a warning that
    says why. A silent reference is an absent target, for which only `suppression` is defined.

    >>> import realssa
    >>> example = realssa.load("realssa-data", "test")[0]
    >>> estimate = (example.target + example.mixture) / 2
    >>> scores = realssa.score(estimate, example.target, example.mixture, metrics=["si_snri", "stoi"])
    >>> list(scores), round(scores["si_snri"])
    (['si_snri', 'stoi'], 6)
    """
    given = {"estimate": estimate, "reference": reference, "mixture": mixture}
    signals = {name: _samples(each, name) for name, each in given.items() if each is not None or name == "estimate"}
    if len({len(signal) for signal in signals.values()}) > 1:
        lengths = ", ".join(f"the {name} has {len(signal)}" for name, signal in signals.items())
        raise RealssaError(f"The signals differ in their number of samples: {lengths}. Cut them to one length.")
    absent = is_absent(signals.get("reference"))
    for name, signal in signals.items():
        problem = defect(signal)
        if problem and not (problem == SILENT and absent and name != "mixture"):
            raise RealssaError(f"The {name} {problem}, so it cannot be scored.")

    offered: dict[Need, Any] = {"reference": reference, "voice": reference, "mixture": mixture, "text": text}
    have = tuple(need for need, value in offered.items() if value is not None)
    selection = _selection(metrics if isinstance(metrics, str) else ",".join(metrics or ()), have)
    findings = Findings()
    for family in applicable(selection, absent):
        if family == "wer" and not_english([text or ""]):
            findings.notes.append(NOT_ENGLISH)
        else:
            findings.add(measure(selection, family, [Trial(**signals)])[0])
    if "hypothesis" in findings.values:
        findings.count_words(text or "", findings.values["hypothesis"], selection.asr)
    for reason in findings.failures + findings.notes:
        warnings.warn(reason, stacklevel=2)
    return {name: findings.values.get(name, math.nan) for name in selection.versions}


@functools.lru_cache(maxsize=32)
def _selection(names: str, have: tuple[Need, ...]) -> Selection:
    return choose_metrics(names, () if names else METRICS, have, device="auto")


def _samples(signal: Any, name: str) -> Audio:
    if hasattr(signal, "detach"):  # a tensor, on any device and in any precision
        signal = signal.detach().cpu()
        signal = signal.float() if signal.is_floating_point() else signal
    samples = np.atleast_1d(np.asarray(signal).squeeze())
    if samples.dtype.kind != "f":
        raise RealssaError(f"The {name} holds {samples.dtype} values. Give samples as floats, with full scale at 1.")
    if samples.ndim != 1:
        raise RealssaError(f"The {name} has the shape {samples.shape}. Give one channel of one item.")
    if len(samples) > LONGEST_SAMPLES:
        raise RealssaError(f"The {name} is over {LONGEST_MIN} minutes long. Split it.")
    return samples.astype(np.float32)
