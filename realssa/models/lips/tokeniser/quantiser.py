"""The vector quantiser of DP-LipCoder's semantic path: one token a frame."""

from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from realssa.models.layers import full_precision

CODES, CODE_WIDTH = 256, 64
_DECAY = 0.8
_TEMPERATURE = 0.1
_DEAD = 0.01  # of the mean count
_KMEANS_ROUNDS = 10


class Quantised(NamedTuple):
    """The features, batch × frames × width, of the codes that the frames chose, and those codes' numbers."""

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
        with torch.no_grad(), full_precision(x):
            frames = z.flatten(0, -2)
            tokens = self._draw(frames) if self.training else _nearest(frames, self.codebook)
            codes = self.codebook[tokens].view(z.shape)
            if self.training:
                self._learn(frames, tokens)
        passed = z + (codes - z).detach() if self.training else codes
        return Quantised(self.project_out(passed), tokens.view(z.shape[:-1]), functional.mse_loss(z, codes))

    def perplexity(self) -> Tensor:
        """How many codes the last few batches used, in effect: the exponential of the entropy of their counts."""
        return torch.special.entr(self.counts / self.counts.sum()).sum().exp()

    def _draw(self, frames: Tensor) -> Tensor:
        self._start(frames)
        distances = _squared_distances(frames, self.codebook).clamp(min=0).sqrt()
        return functional.gumbel_softmax(-distances / _TEMPERATURE).argmax(1)

    def _learn(self, frames: Tensor, tokens: Tensor) -> None:
        counts, sums = _totals(frames, tokens)
        is_finite = sums.isfinite().all()  # one overflowing batch must not ruin the codebook
        counts, sums = _revived(self.counts.lerp(counts, 1 - _DECAY), self.sums.lerp(sums, 1 - _DECAY), frames)
        self._take(counts, sums, _averaged(counts, sums, self.codebook), is_finite)

    def _start(self, frames: Tensor) -> None:
        """k-means, which counts only on the first batch. It costs little, and asking would wait for the device."""
        codebook = _some(frames)
        for _ in range(_KMEANS_ROUNDS):
            counts, sums = _totals(frames, _nearest(frames, codebook))
            codebook = _averaged(counts, sums, codebook)
        self._take(counts, sums, codebook, self.started == 0)
        self.started.fill_(1)

    def _take(self, counts: Tensor, sums: Tensor, codebook: Tensor, condition: Tensor) -> None:
        for own, new in ((self.counts, counts), (self.sums, sums), (self.codebook, codebook)):
            own.copy_(torch.where(condition, new, own))


def _squared_distances(frames: Tensor, codebook: Tensor) -> Tensor:
    return frames.square().sum(1, keepdim=True) - 2 * frames @ codebook.T + codebook.square().sum(1)


def _nearest(frames: Tensor, codebook: Tensor) -> Tensor:
    return _squared_distances(frames, codebook).argmin(1)


def _some(frames: Tensor) -> Tensor:
    """A frame for each code, in random order. None repeats before all have been taken."""
    order = torch.rand(len(frames), device=frames.device).argsort()
    return frames[order[torch.arange(CODES, device=frames.device) % len(frames)]]


def _averaged(counts: Tensor, sums: Tensor, codebook: Tensor) -> Tensor:
    return torch.where(counts[:, None] > 0, sums / counts[:, None], codebook)


def _revived(counts: Tensor, sums: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
    """Dead codes move to random frames, at most one for every four frames."""
    mean = counts.mean()
    is_dead = counts < _DEAD * mean
    rank = is_dead.cumsum(0) - 1
    moves = is_dead & (rank < len(frames) // 4)
    return torch.where(moves, mean, counts), torch.where(moves[:, None], mean * _some(frames)[rank], sums)


def _totals(frames: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """How many frames chose each code, and their sum, over all devices."""
    chosen = torch.arange(CODES, device=tokens.device)[:, None] == tokens
    totals = chosen.to(frames.dtype) @ functional.pad(frames, (1, 0), value=1.0)
    if distributed.is_available() and distributed.is_initialized():
        distributed.all_reduce(totals)
    return totals[:, 0], totals[:, 1:]
