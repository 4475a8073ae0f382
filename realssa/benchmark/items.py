"""One item's files or samples → signals that are ready to measure, or the reason why there are none."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from realssa.errors import RealssaError
from realssa.media.audio import Channel, audio_blocks, fitted
from realssa.metrics import Selection, Trial
from realssa.metrics.measuring import Findings
from realssa.metrics.remarks import is_far_too_quiet, is_in_other_channel, remarks
from realssa.metrics.suppression import silent_samples
from realssa.metrics.trial import LONGEST_MIN, LONGEST_SAMPLES, SILENT, defect, fitted_gain, is_absent, levelled
from realssa.units import SAMPLE_RATE, Audio

TOO_LONG = f"not scored: over {LONGEST_MIN} minutes long, so split it"

type Signal = Audio | Path
type Level = Literal["as given", "mixture"] | float
"""What is done to an estimate first: nothing, the gain that fits it to its mixture, or this gain."""


@dataclass(frozen=True)
class Truth:
    """What an estimate is compared with."""

    reference: Signal | None = None
    mixture: Signal | None = None
    near: Audio | None = None
    enrolment: Audio | None = None


@dataclass
class LinedUp:
    """`trial` is None if the item cannot be measured. `heard` is its reference and mixture, as they were read."""

    findings: Findings = field(default_factory=Findings)
    trial: Trial | None = None
    heard: tuple[Audio | None, Audio | None] = (None, None)


def lined_up(estimate: Signal | str, truth: Truth, level: Level, selection: Selection) -> LinedUp:
    """The signals, cut or padded to the reference's length. An `estimate` that is text says why there is none."""
    (reference, bad_reference), (mixture, bad_mixture) = _load(truth.reference), _load(truth.mixture)
    item = LinedUp(heard=(reference, mixture))
    notes, absent = item.findings.notes, is_absent(reference)
    if bad_reference and not (absent and mixture is not None and not bad_mixture):
        notes.append(f"not scored: the reference {bad_reference}")
        return item
    if mixture is not None and reference is not None and not bad_mixture:
        mixture = _fitted_with_note(mixture, len(reference), "mixture", notes)
        bad_mixture = defect(mixture)
    if bad_mixture:
        notes.append(f"no improvements: the mixture {bad_mixture}")
        mixture = None
    samples, problem = (None, "") if isinstance(estimate, str) else _load(estimate)
    length = next((len(signal) for signal in (reference, mixture, samples) if signal is not None), 0)
    if length > LONGEST_SAMPLES:
        notes.append(TOO_LONG)
        return item
    item.findings.values["target_absent"] = absent
    if "suppression" in selection.versions and mixture is not None:
        item.findings.values["silent_s"] = float(silent_samples(reference, mixture).sum() / SAMPLE_RATE)

    if samples is None or problem not in ("", SILENT):
        item.findings.failures.append(f"the estimate {problem}" if problem else str(estimate))
        return item
    samples = _fitted_with_note(samples, length, "estimate", notes)
    if isinstance(estimate, Path) and is_in_other_channel(samples, fitted(_read(estimate, "mean"), length), reference):
        notes.append("the voice is in the second or a later channel, but the first is scored")
    samples = _at_level(samples, mixture, level, absent)
    if (problem := defect(samples)) and not (absent and problem == SILENT):
        item.findings.failures.append(f"the estimate {problem}")
        return item
    item.trial = Trial(samples, reference, mixture, truth.near, truth.enrolment)
    if not absent:
        notes += remarks(item.trial)
        if item.findings.values.get("silent_s") and mixture is not None and is_far_too_quiet(samples, mixture):
            notes.append("the estimate is far below its level in the mixture, which raises suppression")
    return item


def _at_level(estimate: Audio, mixture: Audio | None, level: Level, absent: bool) -> Audio:
    if defect(estimate):
        return estimate
    if not isinstance(level, str):
        return levelled(estimate, level)
    if level == "as given" or mixture is None or absent:  # an absent target has no level in the mixture
        return estimate
    return levelled(estimate, fitted_gain(estimate, mixture))


def _load(signal: Signal | None) -> tuple[Audio | None, str]:
    """The samples, if they can be read, and what is wrong with them."""
    if signal is None:
        return None, ""
    try:
        samples = _read(signal, "first") if isinstance(signal, Path) else signal
    except RealssaError as error:
        return None, f"is unreadable ({error})"
    return samples, defect(samples)


def _read(path: Path, channel: Channel) -> Audio:
    """As far as is needed to see that it is too long."""
    return np.concatenate([np.zeros(0, np.float32), *audio_blocks(path, channel, (0, LONGEST_MIN * 60 + 1))])


def _fitted_with_note(signal: Audio, samples: int, name: str, notes: list[str]) -> Audio:
    if extra := len(signal) - samples:
        notes.append(f"the {name} was {'cut' if extra > 0 else 'padded with zeros'} by {abs(extra)} samples")
    return fitted(signal, samples)
