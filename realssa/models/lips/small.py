"""A small lip encoder that is trained with the separator. It sees motion, not appearance."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers import State, with_past
from realssa.models.lips.base import LipEncoder

_MEAN_FRAMES = 25
_DEVIATION_GAIN, _DIFFERENCE_GAIN = 5.0, 10.0  # bring both inputs of a talking mouth to about unit size


class Small(LipEncoder):
    """Two convolutions on 22 × 22 frames less their mean over the last second, and on their differences.

    One convolution over five frames follows. The output is as wide as the ResNet's, so models keep their shapes.
    """

    name = "small"
    width = 512

    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(2, 16, 5, 2, 2),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, 2, 1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 6 * 6, 64),
        )
        self.motion = nn.Conv1d(64, 64, 2 * self.lookahead + 1)
        self.output = nn.Sequential(nn.LayerNorm(64), nn.ReLU(), nn.Linear(64, self.width))
        for layer in (self.image[0], self.image[2]):
            nn.init.kaiming_normal_(layer.get_parameter("weight"), nonlinearity="relu")

    def prepare(self, frames: Tensor, state: State | None) -> Tensor:
        memory = self.recall(state)
        x = functional.avg_pool2d(frames, 4)
        history = with_past(x, _MEAN_FRAMES - 1, memory)
        seen = with_past(torch.ones_like(x[:, :, :1, :1]), _MEAN_FRAMES - 1, memory, "seen")
        mean = history.unfold(1, _MEAN_FRAMES, 1).sum(-1) / seen.unfold(1, _MEAN_FRAMES, 1).sum(-1)
        before = slice(_MEAN_FRAMES - 2, -1)
        difference = (x - history[:, before]) * seen[:, before]
        images = torch.stack([(x - mean) * _DEVIATION_GAIN, difference * _DIFFERENCE_GAIN], 2)
        return self.image(images.flatten(0, 1)).view(x.shape[0], x.shape[1], -1)

    def encode(self, x: Tensor) -> Tensor:
        return self.output(self.motion(x.transpose(1, 2)).transpose(1, 2))
