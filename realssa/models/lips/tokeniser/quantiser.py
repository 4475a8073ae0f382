"""The vector quantiser of DP-LipCoder's semantic path: one token a frame."""

from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

CODES, CODE_WIDTH = 256, 64
_DECAY = 0.8
_TEMPERATURE = 0.1
_DEAD = 0.01  # of the mean count
_KMEANS_ROUNDS = 10


class Quantised(NamedTuple):
    features: Tensor
    tokens: Tensor
    commitment: Tensor
    """The mean squared distance from each projected frame to its code."""


def standardiser() -> nn.BatchNorm1d:
    """A batch norm without a scale or shift. Until it is trained, it is the identity in evaluation mode."""
    return nn.BatchNorm1d(CODE_WIDTH, eps=1e-8, momentum=1 - _DECAY, affine=False)


class Quantiser(nn.Module):
    """Evaluation takes the nearest code. Training draws a near one, and gradients pass straight through it.

    Codes are not trained by gradient. They start from k-means on the first batch, and then each is the moving
    average of the frames that chose it. Two additions of ours keep them in use: the projected frames are standardised,
    so that the commitment loss cannot shrink them to a point, and a code that nobody chooses moves to a recent frame.
    """

    codebook: Tensor
    counts: Tensor
    sums: Tensor
    started: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project_in = nn.Linear(width, CODE_WIDTH)
        self.standardise = standardiser()
        self.project_out = nn.Linear(CODE_WIDTH, width)
        self.register_buffer("codebook", torch.randn(CODES, CODE_WIDTH))
        self.register_buffer("counts", torch.ones(CODES))
        self.register_buffer("sums", self.codebook.clone())
        self.register_buffer("started", torch.zeros(1))

    def forward(self, x: Tensor) -> Quantised:
        z = self.project_in(x).to(self.codebook.dtype)
        z = self.standardise(z.flatten(0, -2)).view(z.shape)
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
            frames = z.flatten(0, -2)
            tokens = self._draw(frames) if self.training else self._nearest(frames)
            codes = self.codebook[tokens].view(z.shape)
            if self.training:
                self._learn(frames, tokens)
        passed = z + (codes - z).detach() if self.training else codes
        return Quantised(self.project_out(passed), tokens.view(z.shape[:-1]), functional.mse_loss(z, codes))

    def perplexity(self) -> Tensor:
        """How many codes the last few batches used, in effect: the exponential of the entropy of their counts."""
        return torch.special.entr(self.counts / self.counts.sum()).sum().exp()

    def _squared_distances(self, frames: Tensor) -> Tensor:
        return frames.square().sum(1, keepdim=True) - 2 * frames @ self.codebook.T + self.codebook.square().sum(1)

    def _nearest(self, frames: Tensor) -> Tensor:
        return self._squared_distances(frames).argmin(1)

    def _draw(self, frames: Tensor) -> Tensor:
        if not self.started:
            self._start(frames)
        distances = self._squared_distances(frames).clamp(min=0).sqrt()
        return functional.gumbel_softmax(-distances / _TEMPERATURE).argmax(1)

    def _learn(self, frames: Tensor, tokens: Tensor) -> None:
        counts, sums = _totals(frames, tokens)
        if sums.isfinite().all():  # one overflowing batch must not ruin the codebook
            self.counts.lerp_(counts, 1 - _DECAY)
            self.sums.lerp_(sums, 1 - _DECAY)
            self._revive(frames)
            self._average(self.counts, self.sums)

    def _average(self, counts: Tensor, sums: Tensor) -> None:
        self.codebook.copy_(torch.where(counts[:, None] > 0, sums / counts[:, None], self.codebook))

    def _revive(self, frames: Tensor) -> None:
        mean = self.counts.mean()
        dead = torch.nonzero(self.counts < _DEAD * mean)[: len(frames) // 4, 0]
        self.counts[dead] = mean
        self.sums[dead] = mean * frames[torch.randperm(len(frames))[: len(dead)]]

    def _start(self, frames: Tensor) -> None:
        self.codebook.copy_(frames[torch.randperm(max(CODES, len(frames)))[:CODES] % len(frames)])
        for _ in range(_KMEANS_ROUNDS):
            counts, sums = _totals(frames, self._nearest(frames))
            self._average(counts, sums)
        self.counts.copy_(counts)
        self.sums.copy_(sums)
        self.started.fill_(1)


def _totals(frames: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """How many frames chose each code, and their sum, over all devices."""
    totals = functional.one_hot(tokens, CODES).T.to(frames.dtype) @ functional.pad(frames, (1, 0), value=1.0)
    if distributed.is_available() and distributed.is_initialized():
        distributed.all_reduce(totals)
    return totals[:, 0], totals[:, 1:]
