"""Falcon's speaker contrastive loss, in the encoder space of any backbone."""

from typing import Any

import torch
from torch import Tensor, nn

from realssa.models import Outputs
from realssa.models.layers import STFT, SpeakerHead
from realssa.training.losses import mean_where, speaks

_MARGIN = 0.5


def temperature(epoch: Tensor, epochs: int) -> Tensor:
    """τ rises linearly from 0 to 1 over `epochs`. With 0 epochs it is always 1."""
    return (epoch / epochs).clamp(max=1) if epochs else torch.ones_like(epoch)


def contrastive_loss(query: Tensor, positive: Tensor, negatives: Tensor, present: Tensor, tau: Tensor) -> Tensor:
    """For each item, 1 − q·p + Σ softmax(τ s) · max(0, s − 0.5), where s = q·e over the item's own negatives.

    All are unit vectors. `negatives` is batch × talkers × width, of which only those marked `present` count.
    """
    similarity = (query[:, None] * negatives).sum(-1)
    weight = (tau * similarity).exp() * present
    push = (weight * (similarity - _MARGIN).relu()).sum(-1) / weight.sum(-1).clamp(min=1e-6)
    return 1 - (query * positive).sum(-1) + push


class WaveformEncoder(nn.Module):
    """An encoder for backbones that expose none. It reads a waveform's log spectrum, whatever its level."""

    width = 128

    def __init__(self) -> None:
        super().__init__()
        self.stft = STFT(512)
        self.project = nn.Sequential(nn.Linear(self.stft.bins, self.width), nn.ReLU())

    def forward(self, audio: Tensor) -> Tensor:
        """batch × samples → batch × frames × `width`."""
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

    def forward(self, model: Any, outputs: Outputs, target: Tensor, near: Tensor, tau: Tensor) -> Tensor:
        """The mean over the items whose target speaks. `near` is batch × talkers × samples, padded with silence."""
        head = self.head or model.speaker_head
        query = head(self.encoder(outputs.estimate) if self.encoder else outputs.encoding).float()
        with torch.no_grad():
            voices = torch.cat([target[:, None], near], 1)
            others = head((self.encoder or model.encode)(voices.flatten(0, 1))).float().unflatten(0, voices.shape[:2])
        each = contrastive_loss(query, others[:, 0], others[:, 1:], (near != 0).any(-1), tau)
        return mean_where(each, speaks(target))
