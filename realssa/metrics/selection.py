"""From the names that a user typed to metrics that are ready to run, each with its version."""

import hashlib
import inspect
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from realssa.errors import RealssaError
from realssa.metrics.catalogue import FAMILIES, IMPROVEMENTS, METRICS, Family, Metric, Need
from realssa.metrics.wer import DEFAULT_ASR
from realssa.plugins import resolve
from realssa.provenance import code_digests
from realssa.terminal import console

CONDITIONS = (
    *("scene", "target_speaker", "target_clip", "n_near", "n_events", "rt60_s", "sir_db", "overlap", "target_absent"),
    *("target_speed_m_per_s", "near_speed_m_per_s", "n_mics", "occlusion", "resolution_px", "dropped", "offset_ms"),
)
"""Columns of a table of scores that describe the item."""

_OTHER_COLUMNS = """
    id wer_errors wer_words hypothesis silent_s failure notes recording seen_clip seen_speaker
    model group rank kind data items failed causal parameters macs fingerprint split protocol checkpoint budget steps
    seeds seed device hardware speedups command options settings level resampled libraries result superseded
"""
_TAKEN = {*METRICS, *FAMILIES, *CONDITIONS, *_OTHER_COLUMNS.split(), "all"}
"""Names in a table of scores or a leaderboard. A user's metric of such a name keeps its module in its column's."""
_MISSING = {
    "reference": "clean references",
    "mixture": "the mixtures (--mixtures)",
    "near": "a data set with its near talkers (--data)",
    "text": "transcripts (--transcripts)",
    "voice": "clean references or enrolment audio",
}


@dataclass(frozen=True)
class Selection:
    """Metrics to compute, in the order of their columns. A version covers a metric's weights and code."""

    versions: Mapping[str, str]
    known: Mapping[str, Family] = field(default_factory=lambda: FAMILIES)
    asr: str = DEFAULT_ASR
    device: str = "cpu"

    def __bool__(self) -> bool:
        return bool(self.versions)

    @property
    def families(self) -> dict[str, Family]:
        """Those that have to run."""
        return {name: family for name, family in self.known.items() if family.metrics.keys() & self.versions.keys()}

    @property
    def metrics(self) -> dict[str, Metric]:
        """Each column's description."""
        described = {name: metric for family in self.known.values() for name, metric in family.metrics.items()}
        return {name: described[name] for name in self.versions}

    @property
    def references(self) -> dict[str, str]:
        """The MODULE:NAME of each column that was named so."""
        return {name: family.function for name, family in self.families.items() if family.kind == "arrays"}

    def version_of(self, family: str) -> str:
        """Of what the family computes from the signals, so without the transcripts."""
        name = next(name for name in self.known[family].metrics if name in self.versions)
        return self.versions[name].partition(", text ")[0]

    def with_texts(self, texts: Sequence[str]) -> "Selection":
        """The same, with these transcripts in WER's version."""
        if "wer" not in self.versions:
            return self
        version = f"{self.version_of('wer')}, text {_short_hash(list(texts))}"
        return replace(self, versions={**self.versions, "wer": version})

    def without(self, stored: Mapping[str, str]) -> "Selection":
        """The metrics that a result with the versions `stored` lacks, or holds in another version."""
        return replace(self, versions={name: new for name, new in self.versions.items() if stored.get(name) != new})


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
    The networks run on `device`, which may be "auto".
    """
    asked, known = _parsed(names)
    wanted = asked | set(METRICS if "all" in asked else optional)
    if asr:
        if "wer" not in wanted:
            raise RealssaError("--asr is for WER. Add wer to --metrics, or leave --asr out.")
        asked.add("wer")
    asr = str(Path(asr).absolute()) if asr and Path(asr).is_dir() else asr or DEFAULT_ASR
    versions: dict[str, str] = {}
    for name, family in known.items():
        chosen = [each for each in family.metrics if each in wanted and _allowed(each, family, have, each in asked)]
        try:
            versions |= dict.fromkeys(chosen, _version(name, family, asr)) if chosen else {}
        except RealssaError as error:
            if asked.intersection(chosen):
                raise RealssaError(f"{error} To go without {name}, give --metrics a list that lacks it.") from None
            console.print(f"Leaving out {name}. {error}")
    selection = Selection(versions, known, asr)
    if not any(family.kind == "network" for family in selection.families.values()):
        return selection
    import torch

    best = f"cuda:{torch.cuda.current_device()}" if device == "auto" and torch.cuda.is_available() else "cpu"
    return replace(selection, device=best if device == "auto" else device)


def function_of(family: Family) -> Any:
    """The family's function, imported in whichever process asks."""
    return resolve(family.function, "--metrics", family.folder)


def _parsed(names: str | Iterable[str]) -> tuple[set[str], dict[str, Family]]:
    """The columns that were asked for, and our families together with those named as MODULE:NAME."""
    asked, known = set[str](), dict(FAMILIES)
    for word in re.findall(r"[^,;\s]+", names if isinstance(names, str) else ",".join(names)):
        name = word.lower().replace("-", "_")
        if ":" in word:
            name = word if word.partition(":")[2] in _TAKEN else word.partition(":")[2]
            if known.setdefault(name, _outside_family(word, name)).function != word:
                raise RealssaError(f"--metrics: {known[name].function} and {word} have one name. Rename one of them.")
            asked.add(name)
        elif name in METRICS or name == "all":
            asked.add(name)
        elif name in FAMILIES:
            asked.update(FAMILIES[name].metrics)
        else:
            raise RealssaError(
                f"--metrics: {word} is not a metric. Choose from {', '.join(METRICS)}, dnsmos or all, "
                "or name your own as MODULE:NAME."
            )
    return asked, known


def _outside_family(reference: str, column: str) -> Family:
    function = resolve(reference, "--metrics")
    try:
        inspect.signature(function).bind("estimate", "reference", "mixture")
    except (TypeError, ValueError):
        raise RealssaError(f"--metrics: {reference} must be a function of (estimate, reference, mixture).") from None
    metric = Metric(label=column, higher_is_better=not getattr(function, "lower_is_better", False), digits=3)
    return Family(reference, {column: metric}, kind="arrays", cost=0.01, folder=Path.cwd())


def _allowed(name: str, family: Family, have: Collection[Need], asked: bool) -> bool:
    needs = (*family.needs, "mixture") if name in IMPROVEMENTS else family.needs
    lacking = [need for need in needs if need not in have]
    if lacking and asked:
        raise RealssaError(f"The metric {name} needs {_MISSING[lacking[0]]}. Give those, or change --metrics.")
    return not lacking


def _version(name: str, family: Family, asr: str) -> str:
    function = function_of(family)
    module = sys.modules[family.function.partition(":")[0]]
    if family.kind == "arrays":
        detail = family.function
    else:
        detail = module.prepare(asr) if name == "wer" else getattr(module, "prepare", str)()
    return f"{detail} code {_short_hash(code_digests(module, function))}".strip()


def _short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]
