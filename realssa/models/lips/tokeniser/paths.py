"""One encoder path of DP-LipCoder, and the decoder that mirrors it."""

from torch import Tensor, nn

from realssa.models.layers import Chain, LayerNorm, State
from realssa.models.lips.tokeniser.attention import FrameTransformer, SoftmaxAttention, TaylorAttention
from realssa.models.lips.tokeniser.convolution import Grow, ResidualUnit, Shrink, SpaceTimeConv

CHANNELS, SIDE = 32, 11
WIDTH = CHANNELS * SIDE * SIDE
REACH_FRAMES = 10


def _units(channels: int, causal: bool) -> Chain:
    return Chain(ResidualUnit(channels, causal), ResidualUnit(channels, causal))


class EncoderPath(Chain):
    """Normalised batch × frames × 88 × 88 → batch × frames × `WIDTH`."""

    def __init__(self, causal: bool, attention: bool = True) -> None:
        super().__init__(
            SpaceTimeConv(1, 4, 7, causal),
            ResidualUnit(4, causal),
            Shrink(4),
            _units(8, causal),
            Shrink(8),
            _units(16, causal),
            FrameTransformer(16, TaylorAttention(16)) if attention else nn.Identity(),
            Shrink(16),
            _units(CHANNELS, causal),
            FrameTransformer(CHANNELS, SoftmaxAttention(CHANNELS)) if attention else nn.Identity(),
            LayerNorm(CHANNELS),
        )

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return super().forward(x[..., None], state).permute(0, 1, 4, 2, 3).flatten(2)


class Decoder(Chain):
    """batch × frames × `WIDTH` → normalised batch × frames × 88 × 88. Only pre-training uses it."""

    def __init__(self) -> None:
        super().__init__(
            FrameTransformer(CHANNELS, SoftmaxAttention(CHANNELS)),
            _units(CHANNELS, causal=False),
            Grow(CHANNELS),
            FrameTransformer(16, TaylorAttention(16)),
            _units(16, causal=False),
            Grow(16),
            _units(8, causal=False),
            Grow(8),
            ResidualUnit(4, causal=False),
            SpaceTimeConv(4, 1, 3, causal=False),
        )

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return super().forward(x.unflatten(2, (CHANNELS, SIDE, SIDE)).permute(0, 1, 3, 4, 2).contiguous())[..., 0]
