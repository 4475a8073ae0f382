"""Models, losses and transforms as a user would write them, with nothing from realssa."""

import random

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


class Normed(Gain):
    """With batch statistics, and no dropout."""

    def __init__(self):
        super().__init__()
        self.gain[0] = nn.Identity()
        self.norm = nn.BatchNorm1d(1)

    def forward(self, mixture, mouth):
        return self.norm(super().forward(mixture, mouth)[:, None])[:, 0]


class Steady(Gain):
    """Each crop's output depends on that crop alone."""

    def __init__(self):
        super().__init__()
        self.gain[0] = nn.Identity()


class LayerDrop(Steady):
    def forward(self, mixture, mouth):
        return super().forward(mixture, mouth) * (1.0 if random.random() < 2 else 0.0)


class Brittle(Steady):
    """It takes a difference of large numbers, which bf16 cannot hold."""

    def forward(self, mixture, mouth):
        return super().forward(mixture + 50, mouth) - super().forward(0 * mixture + 50, mouth)


def l1(outputs, batch):
    return (outputs.estimate - batch["target"]).abs().mean()


def per_item(outputs, batch):
    return (outputs.estimate - batch["target"]).abs().mean(-1)


def inverted(item, rng):
    return item | {"mixture": -item["mixture"] * rng.uniform(1, 2)}


def shortened(item, rng):
    return item | {"target": item["target"][:100]}


def failing(item, rng):
    raise KeyError("lost")
