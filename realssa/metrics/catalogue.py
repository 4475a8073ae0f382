"""What describes a metric, and our own metrics. A new one is a module and an entry in `FAMILIES`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from realssa.storage.settings import Strict

Need = Literal["reference", "mixture", "near", "text", "voice"]
"""What a metric needs beside the estimate. `voice` is a reference or enrolment audio."""

FLOOR_DB = -50.0
IMPROVEMENTS = ("si_snri", "sdri", "snri")


class Metric(Strict):
    """One column of scores, as a result stores it."""

    label: str
    higher_is_better: bool
    worst: float | None = None
    """What a failed estimate counts as. None: the worst score that was seen."""
    unit: Literal["dB", "%", ""] = ""
    """A share is stored as a fraction, and shown in per cent."""
    digits: int = 2
    defined_where: Literal["present", "silent"] = "present"
    """On items whose target talks, or on those where it is absent or pauses."""

    @property
    def sign(self) -> int:
        """+1 if higher is better, else −1."""
        return 1 if self.higher_is_better else -1


@dataclass(frozen=True)
class Family:
    """Metrics that one call computes. `function` is its MODULE:NAME, and `kind` says how it is called:

    - `trial`: `function(trial)` gives the values by name.
    - `network`: `function(trials, device)` gives a list of those.
    - `arrays`: `function(estimate, reference, mixture)` gives the one value.

    Our modules may have a `prepare()`, which fetches what they need and names it for the version.
    """

    function: str
    metrics: Mapping[str, Metric]
    needs: tuple[Need, ...] = ()
    kind: Literal["trial", "network", "arrays"] = "trial"
    cost: float = 0.001
    """Roughly, a core's seconds for a second of audio."""
    folder: Path | None = None
    """Where the module may lie, if it is not installed."""

    @property
    def cheap(self) -> bool:
        """Quicker to compute than to save, or to send to a worker."""
        return self.cost < 0.005


def _ours(function: str) -> str:
    return f"realssa.metrics.{function}"


def _ratio(name: str, label: str) -> Family:
    labels = {name: label, f"{name}i": f"{label}i"}
    metrics = {key: Metric(label=labels[key], higher_is_better=True, worst=FLOOR_DB, unit="dB") for key in labels}
    return Family(_ours(f"ratios:measure_{name}"), metrics, ("reference",))


def _opinions(**labels: str) -> dict[str, Metric]:
    return {name: Metric(label=label, higher_is_better=True, worst=1) for name, label in labels.items()}


def _correlations(**labels: str) -> dict[str, Metric]:
    return {name: Metric(label=label, higher_is_better=True, worst=0, digits=3) for name, label in labels.items()}


def _error_rates(**labels: str) -> dict[str, Metric]:
    return {name: Metric(label=labels[name], higher_is_better=False, worst=1, unit="%", digits=1) for name in labels}


_DNSMOS = _opinions(
    dnsmos_ovrl="DNSMOS OVRL", dnsmos_sig="DNSMOS SIG", dnsmos_bak="DNSMOS BAK", dnsmos_p808="DNSMOS P.808"
)
_SUPPRESSION = Metric(label="Suppression", higher_is_better=True, worst=FLOOR_DB, unit="dB", defined_where="silent")

FAMILIES = {
    "si_snr": _ratio("si_snr", "SI-SNR"),
    "sdr": _ratio("sdr", "SDR"),
    "pesq": Family(_ours("pesq:measure_wide"), _opinions(pesq="PESQ"), ("reference",), cost=0.01),
    "stoi": Family(_ours("stoi:measure"), _correlations(stoi="STOI", estoi="ESTOI"), ("reference",), cost=0.002),
    "dnsmos": Family(_ours("dnsmos:measure"), _DNSMOS, kind="network", cost=0.06),
    "nisqa": Family(_ours("nisqa:measure"), _opinions(nisqa="NISQA"), kind="network", cost=0.008),
    "snr": _ratio("snr", "SNR"),
    "pesq_nb": Family(_ours("pesq:measure_narrow"), _opinions(pesq_nb="PESQ narrow"), ("reference",), cost=0.01),
    "wer": Family(_ours("wer:measure"), _error_rates(wer="WER"), ("text",), "network", cost=0.05),
    "similarity": Family(
        _ours("speaker:measure"), _correlations(similarity="Similarity"), ("voice",), "network", cost=0.01
    ),
    "wrong_speaker": Family(
        _ours("ratios:measure_confusion"), _error_rates(wrong_speaker="Wrong speaker"), ("reference", "near")
    ),
    "suppression": Family(_ours("suppression:measure"), {"suppression": _SUPPRESSION}, ("reference", "mixture")),
}

METRICS = {name: metric for family in FAMILIES.values() for name, metric in family.metrics.items()}
"""Our metrics, in the order of their columns."""

QUICK = ("si_snri", "sdri", "snri", "stoi", "estoi")
"""Metrics that need no download, no optional package and about 15 ms an item."""
