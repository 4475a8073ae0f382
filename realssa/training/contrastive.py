"""Falcon's speaker contrastive loss, in the encoder space of any backbone."""

from typing import Any

import torch
from torch import Tensor, nn

from realssa.models import Outputs
from realssa.models.layers import STFT, SpeakerHead

_MARGIN = 0.5


def temperature(epoch: int, epochs: int) -> float:
    """τ rises linearly from 0 to 1 over `epochs`. With 0 epochs it is always 1."""
    return min(epoch / epochs, 1.0) if epochs else 1.0


def contrastive_loss(query: Tensor, positive: Tensor, negatives: Tensor, owners: Tensor, tau: float) -> Tensor:
    """The batch mean of 1 − q·p + Σ softmax(τ s) · max(0, s − 0.5), where s = q·e over the item's own negatives.

    All are unit vectors in rows. Row k of `negatives` belongs to item `owners[k]`; an item may have none.
    """
    similarity = (query[owners] * negatives).sum(-1)
    weight = (tau * similarity).exp()
    total = weight.new_zeros(len(query)).index_add(0, owners, weight)
    push = (weight / total[owners] * (similarity - _MARGIN).relu()).sum()
    return 1 - (query * positive).sum(-1).mean() + push / len(query)


class WaveformEncoder(nn.Module):
    """An encoder for backbones that expose none. It reads a waveform's log spectrum, whatever its level."""

    width = 128

    def __init__(self) -> None:
        super().__init__()
        self.stft = STFT(512)
        self.project = nn.Sequential(nn.Linear(self.stft.bins, self.width), nn.ReLU())

    def forward(self, audio: Tensor) -> Tensor:
        power = self.stft.analyse(audio).square().sum(-1)
        return self.project((power / (power.mean((1, 2), keepdim=True) + 1e-8) + 1e-3).log() / 4 + 1)


class SpeakerContrast(nn.Module):
    """Pulls the masked encoding towards the target's, and away from each near talker's.

    It holds only what the backbone lacks; those parts are trained with it and are no part of its checkpoint.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        width = getattr(model, "encoding_width", None)
        self.encoder = None if width else WaveformEncoder()
        self.head = None if width and hasattr(model, "speaker_head") else SpeakerHead(width or WaveformEncoder.width)

    def forward(self, model: Any, outputs: Outputs, target: Tensor, near: Tensor, owners: Tensor, tau: float) -> Tensor:
        head = self.head or model.speaker_head
        query = head(self.encoder(outputs.estimate) if self.encoder else outputs.encoding).float()
        with torch.no_grad():
            others = head((self.encoder or model.encode)(torch.cat([target, near]))).float()
        return contrastive_loss(query, others[: len(target)], others[len(target) :], owners, tau)
