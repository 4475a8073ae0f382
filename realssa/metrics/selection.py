"""From the names that a user typed to metrics that are ready to run, each with its version."""

import importlib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from realssa.errors import RealssaError
from realssa.metrics.catalogue import FAMILIES, METRICS, Need
from realssa.metrics.trial import Trial
from realssa.metrics.wer import DEFAULT_ASR
from realssa.terminal import console

_MISSING = {
    "reference": "clean references",
    "mixture": "the mixtures (--mixtures)",
    "near": "a data set with its near talkers (--data)",
    "text": "transcripts (--transcripts)",
    "voice": "clean references or enrolment audio",
}


@dataclass(frozen=True)
class Selection:
    """Metrics to compute, by name and in the catalogue's order, with the version of each."""

    versions: Mapping[str, str]
    asr: str = DEFAULT_ASR
    device: str = "cpu"

    @property
    def families(self) -> dict[str, str]:
        """The version of each family that has to run."""
        return {METRICS[name].family: version for name, version in self.versions.items()}

    def measure(self, family: str, trial: Trial) -> dict[str, Any]:
        arguments = (self.asr, self.device) if family == "wer" else FAMILIES[family].arguments
        return getattr(_module(family), FAMILIES[family].function)(trial, *arguments)


def choose_metrics(
    names: str | Iterable[str] = (),
    optional: Iterable[str] = (),
    have: Collection[Need] = get_args(Need),
    asr: str | None = None,
    device: str = "cpu",
) -> Selection:
    """Check the metrics against what the data `have`, and fetch their weights.

    One of `names` that cannot be computed is an error. An `optional` one is left out: silently if the data do not
    allow it, with a message if its package or weights cannot be had. "all" makes every metric optional.
    """
    asked = _parsed(names)
    wanted = asked | set(METRICS if "all" in asked else optional)
    asr = str(Path(asr).absolute()) if asr and Path(asr).is_dir() else asr or DEFAULT_ASR
    versions, prepared = {}, dict[str, str | None]()
    for name, metric in METRICS.items():
        lacking = [need for need in metric.needs if need not in have]
        if lacking and name in asked:
            raise RealssaError(f"The metric {name} needs {_MISSING[lacking[0]]}. Give those, or change --metrics.")
        if lacking or name not in wanted:
            continue
        if metric.family not in prepared or (name in asked and not prepared[metric.family]):
            try:
                prepared[metric.family] = _version(metric.family, asr)
            except RealssaError as error:
                if name in asked:
                    raise RealssaError(f"{error} To go without {name}, give --metrics a list that lacks it.") from None
                prepared[metric.family] = None
                console.print(f"Leaving out {name}. {error}")
        if version := prepared[metric.family]:
            versions[name] = version
    return Selection(versions, asr, device)


def _parsed(names: str | Iterable[str]) -> set[str]:
    typed = names if isinstance(names, str) else ",".join(names)
    parsed = set()
    for word in re.findall(r"[^,;\s]+", typed):
        name = word.lower().replace("-", "_")
        matches = [each for each, metric in METRICS.items() if name == (each if name in METRICS else metric.family)]
        if not matches and name != "all":
            raise RealssaError(f"--metrics: {word} is not a metric. Choose from {', '.join(METRICS)}, dnsmos or all.")
        parsed.update(matches or [name])
    return parsed


def _version(family: str, asr: str) -> str:
    prepare: Any = getattr(_module(family), "prepare", lambda: "")
    detail = prepare(asr) if family == "wer" else prepare()
    return f"{FAMILIES[family].revision} {detail}".strip()


def _module(family: str) -> Any:
    return importlib.import_module(f"realssa.metrics.{FAMILIES[family].module}")
