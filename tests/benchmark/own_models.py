"""Models and metrics as a user would write them."""

import torch
from torch import nn

SEEN = []
"""The shape of each mixture that `Watched` was given."""
TROUBLE = {}
"""What `Watched` raises, by the number of the call."""


class Lips(nn.Module):
    """Has no weights. Its output depends on the lips' movement, and on their brightness."""

    def forward(self, mixture, mouth):
        gain = (mouth.float().mean((2, 3)) / 64).square() + torch.linspace(0, 1, mouth.shape[1])
        return mixture * gain.repeat_interleave(640, 1)[:, : mixture.shape[-1]]


class Unchanged(nn.Module):
    def forward(self, mixture, mouth):
        return mixture


class Watched(Lips):
    def forward(self, mixture, mouth):
        if mouth.shape[1] in range(15, 30):  # a test item, and no probe
            SEEN.append(tuple(mixture.shape))
            if len(SEEN) in TROUBLE:
                raise TROUBLE[len(SEEN)]
        return super().forward(mixture, mouth)


class FailsOnOddLengths(nn.Module):
    def forward(self, mixture, mouth):
        if mouth.shape[1] % 2:
            raise IndexError("odd")
        return mixture


class Pooling(nn.Module):
    """Takes a statistic over its whole batch."""

    def forward(self, mixture, mouth):
        return torch.tanh(mixture / mixture.std())


class Filter(nn.Module):
    def __init__(self, taps=3):
        super().__init__()
        self.filter = nn.Conv1d(1, 1, taps, padding="same")

    def forward(self, mixture, mouth):
        return self.filter(mixture[:, None])[:, 0]


class Misshapen(Filter):
    def forward(self, mixture, mouth):
        return super().forward(mixture, mouth)[:, None]


class LastMicrophone(nn.Module):
    def __init__(self, microphones=3):
        super().__init__()
        self.microphones = microphones

    def forward(self, mixture, mouth):
        return mixture[:, -1]


class Levelled(nn.Module):
    """A thousandth of the level while the mouth moves, and a tenth of that again for a face at rest."""

    def forward(self, mixture, mouth):
        moves = mouth.float().std(1).mean((1, 2))[:, None]
        return 1e-3 * mixture * moves.clamp(0.1, 100)


class Mute(nn.Module):
    def forward(self, mixture, mouth):
        return 0 * mixture
