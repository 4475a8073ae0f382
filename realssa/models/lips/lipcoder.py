"""LipCoder: one path of DP-LipCoder without the quantiser. It is an ablation of the Dolphin paper."""

from torch import Tensor

from realssa.models.layers import State
from realssa.models.lips.base import LipEncoder, normalised
from realssa.models.lips.tokeniser.paths import REACH_FRAMES, WIDTH, EncoderPath


class LipCoder(LipEncoder):
    name = "lipcoder"
    width = WIDTH
    lookahead = REACH_FRAMES
    streams = False
    attention = True

    def __init__(self) -> None:
        super().__init__()
        self.reconstruction = EncoderPath(causal=self.streams, attention=self.attention)

    def forward(self, mouth: Tensor, state: State | None = None, present: Tensor | None = None) -> Tensor:
        self.recall(state)
        return self.prepare(normalised(mouth).to(next(self.parameters()).dtype), state)

    def prepare(self, frames: Tensor, state: State | None) -> Tensor:
        return self.reconstruction(frames, state)


ENCODER = LipCoder
