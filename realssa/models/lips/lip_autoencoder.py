"""The encoder of a plain convolutional autoencoder: LipCoder without attention. An ablation of the Dolphin paper."""

from realssa.models.lips.lipcoder import LipCoder


class LipAutoencoder(LipCoder):
    name = "lip-autoencoder"
    attention = False


ENCODER = LipAutoencoder
