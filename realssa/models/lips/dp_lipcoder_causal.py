"""DP-LipCoder padded on the past side only, so that it streams. It needs its own pre-training."""

from realssa.models.lips.dp_lipcoder import DPLipCoder


class CausalDPLipCoder(DPLipCoder):
    name = "dp-lipcoder-causal"
    lookahead = 0
    streams = True
    has_pretrained = False


ENCODER = CausalDPLipCoder
