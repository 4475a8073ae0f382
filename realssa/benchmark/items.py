"""Scoring one item, in a worker: read it, line its signals up, and measure what no earlier run has saved."""

import functools
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import threadpoolctl

from realssa.errors import RealssaError
from realssa.media.audio import audio_blocks, fitted
from realssa.metrics import Selection, Trial, Unscorable
from realssa.metrics.trial import at_mixture_level, defect
from realssa.storage.atomic import write_atomically
from realssa.units import SAMPLE_RATE, Audio

LONGEST_MIN = 20
LONGEST_SAMPLES = LONGEST_MIN * 60 * SAMPLE_RATE
TOO_LONG = f"not scored: over {LONGEST_MIN} minutes long, so split it"
Signal = Audio | Path


@dataclass(frozen=True)
class Item:
    """One item to score. `estimate` is samples, a file, or the reason why the system gave none."""

    estimate: Signal | str
    reference: Signal | None = None
    mixture: Signal | None = None
    near: Audio | None = None
    enrolment: Audio | None = None
    level: bool = False  # put the estimate at its level in the mixture
    skipped: str = ""  # why this item cannot be scored at all, through no fault of the system


@dataclass
class Outcome:
    """`failures` are the system's fault and count against it; `notes` are not."""

    values: dict[str, Any] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    truth_digest: str = ""


def score_item(item: Item, metrics: Selection, saved: Path | None) -> Outcome:
    """Results are kept in the folder `saved`, under the hash of the very samples scored and the metric's version."""
    trial, outcome = lined_up(item)
    if trial is None:
        return outcome
    key = _digest(*vars(trial).values()) if saved else ""
    file = saved / key[:2] / f"{key}.json" if saved else None
    known = _read_saved(file)
    count = len(known)
    for family, version in metrics.families.items():
        entry = f"{family} {version}"
        try:
            if entry not in known:
                known[entry] = _measure(metrics, family, trial)
        except Unscorable as reason:
            outcome.notes.append(f"no {family}: {reason}")
        except (ArithmeticError, ValueError, RuntimeError) as error:
            if isinstance(error, RealssaError):
                raise
            outcome.failures.append(f"{family} failed on the estimate ({error})")
        else:
            outcome.values.update(known[entry])
    if file and len(known) > count:
        write_atomically(file, json.dumps(known))
    return outcome


def lined_up(item: Item) -> tuple[Trial | None, Outcome]:
    """The item's signals, cut or padded to the reference's length, or None and the reason in the outcome."""
    if item.skipped:
        return None, Outcome(notes=[item.skipped])
    (reference, bad_reference), (mixture, bad_mixture) = _load(item.reference), _load(item.mixture)
    on_disk = isinstance(item.reference, Path) or isinstance(item.mixture, Path)  # a data set has its own fingerprint
    outcome = Outcome(truth_digest=_digest(reference, mixture) if on_disk else "")
    if bad_reference:
        outcome.notes.append(f"not scored: the reference {bad_reference}")
        return None, outcome
    if bad_mixture:
        outcome.notes.append(f"no improvements: the mixture {bad_mixture}")
    estimate, problem = (None, "") if isinstance(item.estimate, str) else _load(item.estimate)
    if estimate is None:
        outcome.failures.append(f"the estimate {problem}" if problem else str(item.estimate))
        return None, outcome

    samples = len(next(signal for signal in (reference, mixture, estimate) if signal is not None))
    if samples > LONGEST_SAMPLES:
        outcome.notes.append(TOO_LONG)
        return None, outcome
    estimate = _fitted_with_note(estimate, samples, "estimate", outcome)
    if mixture is not None:
        mixture = _fitted_with_note(mixture, samples, "mixture", outcome)
        mixture = None if defect(mixture) else mixture
    if item.level and mixture is not None and not defect(estimate):
        estimate = at_mixture_level(estimate, mixture)
    if problem := defect(estimate):
        outcome.failures.append(f"the estimate {problem}")
        return None, outcome
    if np.abs(estimate).max() > 2:
        outcome.notes.append("the estimate is far above full scale, which lowers DNSMOS, NISQA and SNR")
    return Trial(estimate, reference, mixture, item.near, item.enrolment), outcome


def _load(signal: Signal | None) -> tuple[Audio | None, str]:
    """The samples, or what is wrong with them."""
    if signal is None:
        return None, ""
    try:
        samples = _read(signal) if isinstance(signal, Path) else signal
    except RealssaError as error:
        return None, f"is unreadable ({error})"
    problem = defect(samples)
    return (None, problem) if problem else (samples, "")


def _read(path: Path) -> Audio:
    """The first channel, as far as is needed to see that it is too long."""
    return np.concatenate([np.zeros(0, np.float32), *audio_blocks(path, "first", (0, LONGEST_MIN * 60 + 1))])


def _fitted_with_note(signal: Audio, samples: int, name: str, outcome: Outcome) -> Audio:
    if extra := len(signal) - samples:
        outcome.notes.append(f"the {name} was {'cut' if extra > 0 else 'padded with zeros'} by {abs(extra)} samples")
    return fitted(signal, samples)


def _measure(metrics: Selection, family: str, trial: Trial) -> dict[str, Any]:
    with _thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        values = metrics.measure(family, trial)
    if not all(isinstance(value, str) or np.isfinite(value) for value in values.values()):
        raise ArithmeticError("the result is not finite")
    return values


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    """NumPy's BLAS, which the metrics' matrix products use. Looking for it takes milliseconds, so once."""
    return threadpoolctl.ThreadpoolController()


def _digest(*signals: Audio | None) -> str:
    digest = hashlib.sha256()
    for signal in signals:
        digest.update(b"none" if signal is None else repr(signal.shape).encode() + signal.tobytes())
    return digest.hexdigest()[:32]


def _read_saved(file: Path | None) -> dict[str, Any]:
    try:
        return json.loads(file.read_bytes()) if file else {}
    except (FileNotFoundError, ValueError):  # a damaged entry is measured again
        return {}
