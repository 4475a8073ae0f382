"""Dolphin (Li, Gao and Hu, ICLR 2026), as released, with its ablations and a causal form of our own."""

from realssa.models.dolphin.network import Dolphin

MODEL = Dolphin
