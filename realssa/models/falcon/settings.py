"""Falcon's settings. The defaults are the paper's causal network."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from realssa.models.base import ModelSettings


class FalconSettings(ModelSettings):
    """`causal` sets the padding in time, the decoder's taps and the ends of the STFT."""

    channels: PositiveInt = Field(112, multiple_of=4)
    hidden: PositiveInt = Field(64, multiple_of=4)
    depth: PositiveInt = Field(4, le=6)
    """Levels of the U-shaped block."""
    passes: PositiveInt = Field(2, ge=2)
    """Runs of that block, with shared weights. Video enters after the first."""
    frequency_hidden: PositiveInt = 24
    time_hidden: PositiveInt = 72
    video_hidden: PositiveInt = 32
    speaker_embedding: PositiveInt = 64
    fusion_groups: PositiveInt = 16
    norm: Literal["point", "global", "cumulative"] = "point"
    """Over the channels of one time-frequency point; or that kind of norm followed by cLN, as released."""
    upsampling: Literal["fixed", "proportional"] = "fixed"
    video_recurrent: bool = True
    """False starts the video LSTM afresh at every frame, as released."""
    attention_s: float = Field(2.0, ge=0, le=60)
    """How far back attention reaches; 0 is the whole past."""

    @model_validator(mode="after")
    def _causal_reads_no_future(self) -> Self:
        if self.causal and (self.norm == "global" or self.upsampling == "proportional"):
            raise ValueError("the global norm and proportional upsampling read the whole clip; set causal=false too")
        return self
