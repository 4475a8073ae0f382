"""How a model is trained: the `[training]` table of its model file, and the code that the table names."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from realssa.errors import RealssaError
from realssa.plugins import resolve, users_code
from realssa.simulation.scene import VideoSettings
from realssa.storage.settings import Strict
from realssa.units import FRAME_RATE

Count = Annotated[int, Field(ge=1)]
BatchSize = Annotated[int, Field(ge=1, le=4096)]

CIRCUMSTANCES = ("trial_batch_size", "crops_per_pass", "devices", "threads", "loaders", "loggers", "changed_code")
"""Settings that may change when a run resumes."""

_OUR_HOOKS = {
    "loss": ("realssa.training.losses", ("si_snr", "snr", "dolphin", "snr_with_silence")),
    "optimizer": ("realssa.training.optimising", ("adamw", "adam")),
    "scheduler": ("realssa.training.optimising", ("halve_on_plateau",)),
    "transform": ("", ()),
}
_USUAL_WEIGHT_DECAY = {"adamw": 0.01, "adam": 0.0}


class TrainingRecipe(Strict):
    """The defaults are the protocol of the Falcon paper. Batches and epochs count crops over all devices."""

    optimizer: str = "adamw"
    optimizer_args: dict[str, Any] = Field(default_factory=dict)
    learning_rate: float = Field(1e-3, gt=0, le=1)
    weight_decay: float | None = Field(None, ge=0, le=1)
    clip_norm: float = Field(5.0, gt=0)
    batch_size: BatchSize = 32
    trial_batch_size: BatchSize = 4
    """The batch of a timed run on a CPU, which the full batch would leave a handful of steps."""
    crop_s: float = Field(2.0, ge=0.2, le=30)

    loss: str = "si_snr"
    contrastive: float = Field(0.0, ge=0)
    temperature_epochs: int = Field(1000, ge=0)

    scheduler: str = "halve_on_plateau"
    scheduler_args: dict[str, Any] = Field(default_factory=dict)
    scheduler_interval: Literal["step", "epoch"] = "step"
    warmup_steps: int = Field(0, ge=0)
    epoch_crops: int = Field(10_000, ge=1, le=10_000_000)
    max_epochs: Count = 1000
    halve_patience: Count = 15
    stop_patience: Count = 30
    val_clips: Count | None = None

    mixing: Literal["stored", "fresh"] = "stored"
    augment: bool = True
    vary_speakers: bool | None = None
    """Left open, it follows `augment`, unless the lip encoder is frozen."""
    gain_db: float = Field(0.0, ge=0, le=40)
    video: VideoSettings | None = None
    transform: str | None = None
    lip_weights: str | None = None
    cache_lips: bool = True

    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    speedup: Literal["auto", "none", "graphs", "compiled"] = "auto"
    crops_per_pass: Count | None = None
    devices: Count | None = None
    threads: int | None = Field(None, ge=1, le=1024)
    loaders: int | None = Field(None, ge=0, le=256)
    loggers: tuple[Literal["csv", "tensorboard", "wandb"], ...] = ("csv", "tensorboard")
    changed_code: Literal["restart", "continue"] = "restart"

    @field_validator("mixing", "precision", "speedup", "scheduler_interval", "changed_code", mode="before")
    @classmethod
    def _any_case(cls, choice: Any) -> Any:
        return choice.strip().lower() if isinstance(choice, str) else choice

    @field_validator("loggers", mode="before")
    @classmethod
    def _list_or_commas(cls, loggers: Any) -> Any:
        names = loggers.split(",") if isinstance(loggers, str) else loggers
        if not isinstance(names, list | tuple):
            return names
        return sorted({str(name).strip().lower() for name in names} - {"", "none"})

    @field_validator(*_OUR_HOOKS)
    @classmethod
    def _ours_or_a_reference(cls, name: str | None, field: Any) -> str | None:
        if name is None or ":" in name:
            return name and name.strip()
        ours, name = _OUR_HOOKS[field.field_name][1], name.strip().lower().replace("-", "_")
        if name not in ours:
            raise ValueError(f"choose from {', '.join([*ours, 'MODULE:NAME'])}")
        return name

    @model_validator(mode="before")
    @classmethod
    def _usual_weight_decay(cls, table: Any) -> Any:
        return {"weight_decay": _USUAL_WEIGHT_DECAY.get(str(table.get("optimizer", "adamw")).strip().lower())} | table

    @property
    def crop_frames(self) -> int:
        """The length of a crop in video frames."""
        return round(self.crop_s * FRAME_RATE)

    @property
    def shaping(self) -> dict[str, Any]:
        """The settings that tell one run from another. Lip weights are known by their content, and not by a path."""
        return self.model_dump(mode="json", exclude={"lip_weights", *CIRCUMSTANCES})

    def hooks(self, beside: Path | None = None) -> dict[str, "Hook"]:
        """The loss, optimizer, scheduler and any transform. Their modules may lie in the folder `beside`."""
        names = {key: name for key in _OUR_HOOKS if (name := getattr(self, key))}
        return {
            key: Hook(key, name if ":" in name else f"{_OUR_HOOKS[key][0]}:{name}", beside)
            for key, name in names.items()
        }


class Hook:
    """The function that the setting `key` names. What it raises becomes a message that gives the file and line."""

    def __init__(self, key: str, reference: str, beside: Path | None) -> None:
        self.key, self.reference, self.beside = key, reference, beside
        self.function = resolve(reference, key, beside)
        self.title = f"The {key} {reference}"
        if not callable(self.function):
            raise RealssaError(f"{self.title} cannot be called. Name a function.")

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        with users_code(self.title):
            return self.function(*arguments, **named)

    def __reduce__(self) -> Any:
        """Another process imports the function itself, as its module may not be on the path."""
        return Hook, (self.key, self.reference, self.beside)

    def spelled(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """`arguments` under the function's own names: settings come in lower case, and torch has `T_max`."""
        with users_code(self.title):
            names = {name.lower(): name for name in inspect.signature(self.function).parameters}
        return {names.get(key, key): value for key, value in arguments.items()}
