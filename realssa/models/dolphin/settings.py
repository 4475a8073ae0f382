"""The settings of Dolphin. The defaults are the released network."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from realssa.models.base import OneMicrophoneSettings

LEVELS = 4
HEADS = 8
Level = Annotated[int, Field(ge=0, lt=LEVELS)]


class DolphinSettings(OneMicrophoneSettings):
    """The sizes, and a switch for each ablation of the paper."""

    filters: int = Field(256, ge=1, le=4096)
    channels: int = Field(128, ge=64, le=1024, multiple_of=64)
    encoder_blocks: int = Field(2, ge=0, le=16)
    decoder_blocks: int = Field(3, ge=0, le=16)
    dropout: float = Field(0.05, ge=0, lt=1)

    global_attention: bool = True
    local_attention: bool = True
    local_filter: Literal["heat", "convolution"] = "heat"
    mask: bool = False
    """Decode a mask times the encoding, instead of the head's output itself."""
    fusion: Literal["input"] | Level = "input"
    """Where the lips enter: before padding, or at one level of the encoder."""
    iterations: int = Field(1, ge=1, le=64)
    auxiliary_levels: tuple[Level, ...] = (3,)
    """The decoder levels from which training makes an extra estimate. 0 is the finest."""
    window_s: float = Field(2.0, ge=0.04, le=8)
    """How far back attention looks in the causal form."""

    @model_validator(mode="before")
    @classmethod
    def _one_level_is_a_list_of_one(cls, table: dict[str, object]) -> dict[str, object]:
        levels = table.get("auxiliary_levels")
        return table | {"auxiliary_levels": (levels,)} if isinstance(levels, int) else table
