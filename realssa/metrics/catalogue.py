"""Every metric by name, and the families that compute them. A new metric is a module and an entry in each table."""

from dataclasses import dataclass
from typing import Literal

Need = Literal["reference", "mixture", "near", "text", "voice"]
"""What a metric needs beside the estimate. `voice` is a reference or enrolment audio."""

FLOOR_DB = -50.0


@dataclass(frozen=True)
class Metric:
    """One column of scores. An item whose estimate failed counts as `worst` in every mean."""

    label: str
    family: str
    worst: float
    needs: tuple[Need, ...] = ()
    unit: Literal["dB", "%", ""] = ""  # a share is stored as a fraction, and shown in per cent
    digits: int = 2

    @property
    def sign(self) -> int:
        """+1 if higher is better, else −1."""
        return -1 if self.unit == "%" else 1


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
    "si_snr": Metric("SI-SNR", "si_snr", FLOOR_DB, _REFERENCE, "dB"),
    "si_snri": Metric("SI-SNRi", "si_snr", FLOOR_DB, _BOTH, "dB"),
    "sdr": Metric("SDR", "sdr", FLOOR_DB, _REFERENCE, "dB"),
    "sdri": Metric("SDRi", "sdr", FLOOR_DB, _BOTH, "dB"),
    "pesq": Metric("PESQ", "pesq", 1.0, _REFERENCE),
    "stoi": Metric("STOI", "stoi", 0.0, _REFERENCE, digits=3),
    "estoi": Metric("ESTOI", "stoi", 0.0, _REFERENCE, digits=3),
    "dnsmos_ovrl": Metric("DNSMOS OVRL", "dnsmos", 1.0),
    "dnsmos_sig": Metric("DNSMOS SIG", "dnsmos", 1.0),
    "dnsmos_bak": Metric("DNSMOS BAK", "dnsmos", 1.0),
    "dnsmos_p808": Metric("DNSMOS P.808", "dnsmos", 1.0),
    "nisqa": Metric("NISQA", "nisqa", 1.0),
    "snr": Metric("SNR", "snr", FLOOR_DB, _REFERENCE, "dB"),
    "snri": Metric("SNRi", "snr", FLOOR_DB, _BOTH, "dB"),
    "pesq_nb": Metric("PESQ narrow", "pesq_nb", 1.0, _REFERENCE),
    "wer": Metric("WER", "wer", 1.0, ("text",), "%", 1),
    "similarity": Metric("Similarity", "similarity", 0.0, ("voice",), digits=3),
    "wrong_speaker": Metric("Wrong speaker", "wrong_speaker", 1.0, ("reference", "near"), "%", 1),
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
