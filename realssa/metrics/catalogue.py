"""Every metric by name, and the families that compute them. A new metric is a module and an entry in each table."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from realssa.storage.settings import Strict

Need = Literal["reference", "mixture", "near", "text", "voice"]
"""What a metric needs beside the estimate. `voice` is a reference or enrolment audio."""

FLOOR_DB = -50.0


class Metric(Strict):
    """One column of scores. An item whose estimate failed counts as `worst` in every mean."""

    label: str
    higher_is_better: bool
    worst: float | None = None
    unit: Literal["dB", "%", ""] = ""  # a share is stored as a fraction, and shown in per cent
    digits: int = 2
    family: str = Field("", exclude=True)
    needs: tuple[Need, ...] = Field((), exclude=True)

    @property
    def sign(self) -> int:
        """+1 if higher is better, else −1."""
        return 1 if self.higher_is_better else -1


def _metric(
    label: str, family: str, worst: float, needs: tuple[Need, ...] = (), unit: Any = "", digits: int = 2
) -> Metric:
    higher = family not in ("wer", "wrong_speaker")
    return Metric(
        label=label, higher_is_better=higher, worst=worst, unit=unit, digits=digits, family=family, needs=needs
    )


@dataclass(frozen=True)
class Family:
    """Metrics that one call computes: `realssa.metrics.<module>.<function>(trial, *arguments)`.

    Raise `revision` whenever a change could move a score: saved scores are then redone, and old rows ranked apart.
    A module's `prepare()`, if it has one, fetches what it needs and names that for the version.
    """

    module: str
    function: str = "measure"
    arguments: tuple[str, ...] = ()
    revision: int = 1
    cheap: bool = False  # quicker to compute than to save, or to send to a worker


_REFERENCE: tuple[Need, ...] = ("reference",)
_BOTH: tuple[Need, ...] = ("reference", "mixture")

METRICS = {
    "si_snr": _metric("SI-SNR", "si_snr", FLOOR_DB, _REFERENCE, "dB"),
    "si_snri": _metric("SI-SNRi", "si_snr", FLOOR_DB, _BOTH, "dB"),
    "sdr": _metric("SDR", "sdr", FLOOR_DB, _REFERENCE, "dB"),
    "sdri": _metric("SDRi", "sdr", FLOOR_DB, _BOTH, "dB"),
    "pesq": _metric("PESQ", "pesq", 1.0, _REFERENCE),
    "stoi": _metric("STOI", "stoi", 0.0, _REFERENCE, digits=3),
    "estoi": _metric("ESTOI", "stoi", 0.0, _REFERENCE, digits=3),
    "dnsmos_ovrl": _metric("DNSMOS OVRL", "dnsmos", 1.0),
    "dnsmos_sig": _metric("DNSMOS SIG", "dnsmos", 1.0),
    "dnsmos_bak": _metric("DNSMOS BAK", "dnsmos", 1.0),
    "dnsmos_p808": _metric("DNSMOS P.808", "dnsmos", 1.0),
    "nisqa": _metric("NISQA", "nisqa", 1.0),
    "snr": _metric("SNR", "snr", FLOOR_DB, _REFERENCE, "dB"),
    "snri": _metric("SNRi", "snr", FLOOR_DB, _BOTH, "dB"),
    "pesq_nb": _metric("PESQ narrow", "pesq_nb", 1.0, _REFERENCE),
    "wer": _metric("WER", "wer", 1.0, ("text",), "%", 1),
    "similarity": _metric("Similarity", "similarity", 0.0, ("voice",), digits=3),
    "wrong_speaker": _metric("Wrong speaker", "wrong_speaker", 1.0, ("reference", "near"), "%", 1),
}

FAMILIES = {
    "si_snr": Family("ratios", arguments=("si_snr",), cheap=True),
    "snr": Family("ratios", arguments=("snr",), cheap=True),
    "sdr": Family("ratios", arguments=("sdr",), cheap=True),
    "wrong_speaker": Family("ratios", "measure_confusion", cheap=True),
    "stoi": Family("stoi", cheap=True),
    "pesq": Family("pesq", arguments=("pesq",)),
    "pesq_nb": Family("pesq", arguments=("pesq_nb",)),
    "dnsmos": Family("dnsmos"),
    "nisqa": Family("nisqa"),
    "wer": Family("wer"),
    "similarity": Family("speaker"),
}

QUICK = ("si_snri", "sdri", "snri", "stoi", "estoi")
"""Metrics that need no download, no optional package and about 15 ms an item."""
