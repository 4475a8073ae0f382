"""Falcon: the paper's causal network, and with other settings the authors' release."""

from realssa.models.falcon.network import Falcon

MODEL = Falcon
