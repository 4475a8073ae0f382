"""DP-LipCoder padded on the past side only, so that it streams. It needs its own pre-training."""

import torch

from realssa.models.lips.dp_lipcoder import DPLipCoder


class CausalDPLipCoder(DPLipCoder):
    name = "dp-lipcoder-causal"
    lookahead = 0
    streams = True
    has_pretrained = False

    def __init__(self) -> None:
        super().__init__()
        # The shapes equal the centred encoder's. This keeps either from loading the other's weights.
        self.register_buffer("padded_on_the_past_side", torch.ones(1))


ENCODER = CausalDPLipCoder
