"""The record beside a result's scores: what was run, on what, and how it was measured."""

import hashlib
import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import pydantic

from realssa.benchmark.scoring import Data
from realssa.metrics import METRICS, Metric
from realssa.storage.settings import Strict, parse_overrides

FORMAT_VERSION = 2


class Run(Strict):
    """Where the estimates came from. A `reference` row (the mixture, an oracle) is shown but not ranked."""

    model: str
    kind: Literal["model", "reference", "files"] = "model"
    name: str | None = None
    """The row's name, if `--name` gave one."""
    grid: dict[str, Any] = pydantic.Field(default_factory=dict)
    """This run's values of the settings that `--grid` varied."""
    options: dict[str, Any] = pydantic.Field(default_factory=dict)
    """What was asked for beyond the model's defaults, without the seed."""
    series: str | None = None
    """Equal for runs that differ only in their seed."""
    seed: int | None = None
    lip_encoder: str | None = None
    checkpoint: str | None = None
    """Where anyone can get the weights: `released` or `hf://owner/repo/file`."""
    checkpoint_sha256: str | None = None
    budget: str | None = None
    trained_s: float | None = None
    steps: int | None = None
    still_improving: bool | None = None
    """Whether the validation loss was still falling when training ended."""
    trained_on: str | None = None
    """The training set's fingerprint."""
    trained_on_name: str | None = None
    device: str | None = None
    hardware: str | None = None
    speedups: tuple[str, ...] = ()
    code: dict[str, str] = pydantic.Field(default_factory=dict)
    """A digest of each module that shaped the estimates."""
    command: str | None = None
    """The command that makes the row again. It names sets and files, and holds no path."""
    data_commands: dict[str, str] = pydantic.Field(default_factory=dict)
    """For each generated set or training run that `command` names, the command that makes it."""
    settings: dict[str, Any] = pydantic.Field(default_factory=dict)
    profile: dict[str, Any] | None = None

    @property
    def label(self) -> str:
        """The row's name.

        >>> Run(model="falcon", grid={"depth": 3}).label
        'falcon, depth=3'
        """
        shown = {key: str(value).lower() if isinstance(value, bool) else value for key, value in self.grid.items()}
        return ", ".join([self.name or self.model, *(f"{key}={value}" for key, value in shown.items())])


class OwnMetric(Strict):
    """A user's metric: its MODULE:NAME, which reading a record never imports, and the digests of its modules."""

    reference: str
    code: dict[str, str]


class KeptExample(Strict):
    """An item kept for the report. Its signals and text are in the file that `Result.examples_path` names."""

    role: Literal["best", "median", "worst"]
    id: str
    value: float


class Record(Strict):
    """The content of `NAME.result.json`."""

    format_version: int = FORMAT_VERSION
    run: Run
    data: Data
    """The test set."""
    metrics: dict[str, str]
    """Each metric's version."""
    descriptions: dict[str, Metric]
    """How to read each metric's column without the code that computed it."""
    own_metrics: dict[str, OwnMetric] = pydantic.Field(default_factory=dict)
    asr: str | None = None
    """The speech recogniser, if it is not the default."""
    level: Literal["mixture", "model", "as given"]
    """Whether each estimate was fitted to its mixture, all by one gain, or none."""
    gain: float | None = None
    """That one gain."""
    seen_clips: float | None = None
    """The share of test items whose target clip the model was trained on. None is unknown."""
    seen_speakers: float | None = None
    own_overlap: bool = False
    """Whether the seen clips come from the overlap of the released RealSSA-Sim's own splits."""
    sweeps: dict[str, dict[str, tuple[float, ...]]] = pydantic.Field(default_factory=dict)
    """Condition → metric → the values at which it was scored."""
    libraries: dict[str, str]
    scores_sha256: str
    examples: tuple[KeptExample, ...] = ()

    @pydantic.model_validator(mode="after")
    def _describes_its_metrics(self) -> "Record":
        if missing := self.metrics.keys() - self.descriptions.keys():
            raise ValueError(f"the metric {min(missing)} has no description")
        return self


def from_format_1(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A record of format 1 as one of format 2. What it did not hold stays unknown."""
    run, data = dict(fields["run"]), dict(fields["data"])
    run["settings"] = settings = without_folders(run.get("settings", {}))
    if run.get("command"):
        words = [_word_without_folders(word) for word in shlex.split(run["command"])]
        run["command"] = shlex.join(words)
        typed = parse_overrides(word.removeprefix("--set=") for word in words if word.startswith("--set="))
        run["options"] = {key: value for key, value in typed.items() if key not in ("threads", "devices")}
    if run.get("trained_on"):
        run["trained_on_name"] = data["name"] if run["trained_on"] == data["fingerprint"] else None
        run["hardware"] = run.get("device")
        run["still_improving"] = settings["selected_step"] == run["steps"] if "selected_step" in settings else None
        if ":" not in run["model"]:  # the record does not say whether a user's code was the same
            same = [settings.get("model"), settings.get("training"), fields["libraries"]["realssa"]]
            run["series"] = digest_of(run["model"], run["budget"], run["trained_on"], *same)
    descriptions = {name: METRICS[name] for name in fields["metrics"]}
    return {**fields, "format_version": FORMAT_VERSION, "run": run, "descriptions": descriptions}


def bare_key(key: str) -> str:
    """A setting's key without the table that it may be spelled with."""
    return key.removeprefix("model.").removeprefix("training.")


def digest_of(*values: Any) -> str:
    """Sixteen characters that are equal for equal JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def public_checkpoint(checkpoint: str | None) -> str | None:
    """`checkpoint` if it means the same weights to everyone, and None for a local file."""
    typed = (checkpoint or "").strip()
    return typed if typed.lower() == "released" or typed.startswith("hf://") else None


def without_folders(value: Any) -> Any:
    """`value`, with each local path in it cut down to its last part. A record is published, and paths are private.

    >>> without_folders({"lip_weights": "/home/ann/runs/lips", "asr": "openai/whisper-small", "depth": 3})
    {'lip_weights': 'lips', 'asr': 'openai/whisper-small', 'depth': 3}
    """
    if isinstance(value, Mapping):
        return {key: without_folders(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [without_folders(each) for each in value]
    if isinstance(value, str) and "/" in value and (value.startswith(("/", "~", ".")) or Path(value).exists()):
        return Path(value).resolve().name
    return value


def _word_without_folders(word: str) -> str:
    """Format 1 wrote a setting as --set=KEY="VALUE"."""
    return re.sub(r'(?<==")[^"]+', lambda found: without_folders(found[0]), without_folders(word))
