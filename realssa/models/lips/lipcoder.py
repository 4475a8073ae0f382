"""DP-LipCoder, the lip encoder of Dolphin, with the ablations of its paper and a causal form."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from realssa.errors import RealssaError
from realssa.models.layers import State
from realssa.models.lips.base import LipEncoder, normalised
from realssa.models.lips.tokeniser.paths import REACH_FRAMES, WIDTH, EncoderPath
from realssa.models.lips.tokeniser.quantiser import Quantised, Quantiser, standardiser
from realssa.models.released import assign, read_released, renamed
from realssa.storage.weights import hub_file

_RELEASED_NAMES = [
    (r"semantic_model\.quantizer", "quantiser"),
    (r"layers\.0\._codebook\.", ""),
    (r"embed_avg", "sums"),
    (r"embed$", "codebook"),
    (r"cluster_size", "counts"),
    (r"initted", "started"),
    (r"semantic_model", "semantic"),
    (r"recon_model", "reconstruction"),
    (r"([58])\.0\.fn\.norm", r"\1.attention_norm"),
    (r"([58])\.1\.fn\.norm", r"\1.mlp_norm"),
    (r"([58])\.1\.fn\.net\.0", r"\1.expand"),
    (r"([58])\.1\.fn\.net\.2", r"\1.contract"),
    (r"([58])\.0\.fn(\.attn)?", r"\1.attention"),
    (r"to_q\.0", "query"),
    (r"to_kv\.0", "key_value"),
    (r"to_qkv\.0", "project"),
    (r"to_out\.\d", "output"),
    (r"mem_kv", "learned"),
    (r"fn\.0", "conv.conv"),
    (r"fn\.2", "mix"),
    (r"fn\.4\.to_k", "salience"),
    (r"fn\.4\.net\.0", "squeeze"),
    (r"fn\.4\.net\.2", "excite"),
    (r"9\.1", "9"),
    (r"encoder_layers\.(\d)", lambda match: str(int(match[1]) + 1)),
    (r"conv_in", "0.conv"),
]
_TRAINING_STATE = ("quantiser.counts", "quantiser.sums", "quantiser.started")


class LipCoder(LipEncoder):
    """The reconstruction path alone."""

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


class LipAutoencoder(LipCoder):
    """The encoder of a plain convolutional autoencoder: that path without attention."""

    name = "lip-autoencoder"
    attention = False


class DPLipCoder(LipCoder):
    """The sum of that path and a quantised semantic one. A feature depends on 10 frames before and 10 after it."""

    name = "dp-lipcoder"
    has_pretrained = True

    def __init__(self) -> None:
        super().__init__()
        self.semantic = EncoderPath(causal=self.streams)
        self.quantiser = Quantiser(WIDTH)

    def prepare(self, frames: Tensor, state: State | None) -> Tensor:
        return self.reconstruction(frames, state) + self.quantise(frames, state).features

    def quantise(self, frames: Tensor, state: State | None = None) -> Quantised:
        """The semantic path alone, for normalised frames."""
        return self.quantiser(self.semantic(frames, state))

    def from_released(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The encoder's part of the Dolphin checkpoint under our names. The file may lack the training state."""
        own = self.state_dict()
        identity = standardiser().state_dict(prefix="quantiser.standardise.")
        return (
            identity | {key: own[key] for key in _TRAINING_STATE} | renamed(tensors, "video_encoder.", _RELEASED_NAMES)
        )

    def load_pretrained(self) -> None:
        if not self.has_pretrained:
            return super().load_pretrained()
        path = _released_file()
        own, found = self.state_dict(), self.from_released(read_released(path))
        return assign(self, {key: value for key, value in found.items() if key in own}, path)


class CausalDPLipCoder(DPLipCoder):
    """Padded on the past side only, so that it streams. It needs its own pre-training."""

    name = "dp-lipcoder-causal"
    lookahead = 0
    streams = True
    has_pretrained = False

    def __init__(self) -> None:
        super().__init__()
        # The shapes equal the centred encoder's. This keeps either from loading the other's weights.
        self.register_buffer("padded_on_the_past_side", torch.ones(1))


def _released_file() -> Path:
    try:
        return hub_file("JusperLee/Dolphin", "model.safetensors")
    except RealssaError as error:
        raise RealssaError(
            f"{error} Or use --lip-encoder small, or pre-train with realssa train --model dp-lipcoder."
        ) from None
