"""Running one family of metrics on trials, in this process."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from realssa.errors import RealssaError, is_out_of_memory
from realssa.metrics.selection import Selection, function_of
from realssa.metrics.trial import Measured, Trial, Unscorable
from realssa.metrics.wer import word_errors
from realssa.plugins import users_code


@dataclass
class Findings:
    """What is known of one item. `failures` are the system's fault and count against it; `notes` are not."""

    values: dict[str, Any] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, other: "Findings") -> None:
        """Take over all that `other` holds."""
        self.values |= other.values
        self.failures += other.failures
        self.notes += other.notes

    def count_words(self, text: str, hypothesis: str, asr: str) -> None:
        """Add WER and the two counts that it is made of."""
        errors, words = word_errors(text, hypothesis, asr)
        if words:
            self.values.update(wer=errors / words, wer_errors=errors, wer_words=words)
        else:
            self.notes.append("no wer: no words in the transcript")


def applicable(selection: Selection, absent: bool) -> list[str]:
    """The families to run on an item. Where its target is absent, only those that judge silence are defined."""
    return [
        name
        for name, family in selection.families.items()
        if not absent or all(metric.defined_where == "silent" for metric in family.metrics.values())
    ]


def measure(selection: Selection, name: str, trials: Sequence[Trial]) -> list[Findings]:
    """What the family `name` finds for each trial. Lack of memory is the machine's fault, and is raised."""
    family = selection.known[name]
    function = function_of(family)
    if family.kind == "arrays":
        return [_findings(name, _from_arrays(function, name, trial)) for trial in trials]
    if family.kind == "network":
        options = {"asr": selection.asr} if name == "wer" else {}
        return [_findings(name, each) for each in function(trials, selection.device, **options)]
    return [_from_trial(function, name, trial) for trial in trials]


def _from_trial(function: Any, name: str, trial: Trial) -> Findings:
    try:
        with np.errstate(all="ignore"):
            return _findings(name, function(trial))
    except Unscorable as reason:
        return _findings(name, reason)
    except (ArithmeticError, ValueError, RuntimeError) as error:
        if isinstance(error, RealssaError) or is_out_of_memory(error):
            raise
        return Findings(failures=[f"{name} failed on the estimate ({error})"])


def _from_arrays(function: Any, name: str, trial: Trial) -> Measured:
    """The function gets copies, which it may change."""
    signals = [None if each is None else each.copy() for each in (trial.estimate, trial.reference, trial.mixture)]
    with users_code(f"The metric {name}"):
        result = function(*signals)
    try:
        value = float(result)
    except (TypeError, ValueError, RuntimeError):
        raise RealssaError(f"The metric {name} returned a {type(result).__name__}. It must return a number.") from None
    return {name: value} if np.isfinite(value) else Unscorable(f"it returned {value}")


def _findings(name: str, measured: Measured) -> Findings:
    if isinstance(measured, Unscorable):
        return Findings(notes=[f"no {name}: {measured}"])
    if all(isinstance(value, str) or np.isfinite(value) for value in measured.values()):
        return Findings(measured)
    return Findings(failures=[f"{name} failed on the estimate (the result is not finite)"])
