"""Models as a user would write them, with nothing from realssa."""

import torch
from torch import nn


class Gain(nn.Module):
    """A short filter, and a gain for each frame from the brightness of the lips."""

    def __init__(self, taps=9):
        super().__init__()
        self.filter = nn.Conv1d(1, 1, taps, padding="same")
        self.gain = nn.Sequential(nn.Dropout(0.1), nn.Linear(96, 1), nn.Sigmoid())

    def forward(self, mixture, mouth):
        assert mouth.dtype == torch.uint8 and mouth.shape[2:] == (96, 96)
        gain = self.gain(mouth.float().mean(2) / 255).squeeze(-1).repeat_interleave(640, 1)
        return self.filter(mixture[:, None])[:, 0] * gain[:, : mixture.shape[1]]


class Unchanged(nn.Module):
    def forward(self, mixture, mouth):
        return mixture


class FailsOnOddLengths(nn.Module):
    def forward(self, mixture, mouth):
        if mouth.shape[1] % 2:
            raise IndexError("odd")
        return mixture


class Diverging(Gain):
    def forward(self, mixture, mouth):
        return super().forward(mixture, mouth) * torch.nan


class Misshapen(Gain):
    def forward(self, mixture, mouth):
        return super().forward(mixture, mouth)[:, None]
