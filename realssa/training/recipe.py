"""How a model is trained: the `[training]` table of its file in `baselines/`."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from realssa.storage.settings import Strict
from realssa.units import FRAME_RATE

Count = Annotated[int, Field(ge=1)]


class TrainingRecipe(Strict):
    """The defaults are the protocol of the Falcon paper. An epoch is `epoch_crops` crops over all devices."""

    optimizer: Literal["adamw", "adam"] = "adamw"
    learning_rate: float = Field(1e-3, gt=0, le=1)
    weight_decay: float = Field(0.01, ge=0, le=1)
    warmup_steps: int = Field(0, ge=0)
    clip_norm: float = Field(5.0, gt=0)
    batch_size: int = Field(4, ge=1, le=4096)
    crop_s: float = Field(2.0, ge=0.2, le=30)

    loss: Literal["si_snr", "snr", "dolphin"] = "si_snr"
    contrastive: float = Field(0.0, ge=0)
    temperature_epochs: int = Field(1000, ge=0)

    epoch_crops: int = Field(10_000, ge=1, le=10_000_000)
    max_epochs: Count = 1000
    halve_patience: Count = 15
    stop_patience: Count = 30

    mixing: Literal["stored", "fresh"] = "stored"
    augment: bool = True
    gain_db: float = Field(0.0, ge=0, le=40)
    lip_weights: str | None = None
    cache_lips: bool = True

    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    speedup: Literal["none", "graphs", "compiled"] = "none"
    devices: Count | None = None
    threads: int | None = Field(None, ge=1, le=1024)
    loaders: int | None = Field(None, ge=0, le=256)

    @field_validator("optimizer", "loss", "mixing", "precision", "speedup", mode="before")
    @classmethod
    def _any_case(cls, choice: Any) -> Any:
        return choice.lower().replace("-", "_") if isinstance(choice, str) else choice

    @model_validator(mode="before")
    @classmethod
    def _adam_has_no_decay_unless_asked(cls, table: Any) -> Any:
        return {"weight_decay": 0.0} | table if str(table.get("optimizer")).lower() == "adam" else table

    @property
    def crop_frames(self) -> int:
        return round(self.crop_s * FRAME_RATE)
