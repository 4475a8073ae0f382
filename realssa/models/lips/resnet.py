"""The lip-reading ResNet-18 with a stem over five frames, which Falcon and most baselines use."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from realssa.errors import RealssaError
from realssa.models.lips.base import LipEncoder
from realssa.models.released import assign, read_released, renamed
from realssa.storage.weights import hub_file

_FRAMES_AT_ONCE = 32
_RELEASED_NAMES = [
    (r"frontend3D", "stem"),
    (r"trunk\.layer(\d)\.(\d)", lambda match: f"trunk.{2 * int(match[1]) + int(match[2]) - 2}"),
    (r"conv1", "branch.0"),
    (r"bn1", "branch.1"),
    (r"relu1", "branch.2"),
    (r"conv2", "branch.3"),
    (r"bn2", "branch.4"),
    (r"relu2", "activation"),
    (r"downsample", "shortcut"),
]


def _normed(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.branch = nn.Sequential(
            *_normed(inputs, outputs, 3, stride), nn.PReLU(outputs), *_normed(outputs, outputs, 3, 1)
        )
        self.shortcut = nn.Sequential(*(_normed(inputs, outputs, 1, stride) if stride > 1 else []))
        self.activation = nn.PReLU(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.branch(x) + self.shortcut(x))


class ResNet(LipEncoder):
    """The 3-D stem is computed as a 2-D convolution whose channels are five neighbouring frames."""

    name = "resnet"
    width = 512
    has_pretrained = True

    def __init__(self) -> None:
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        self.stem = nn.Sequential(*_normed(5, 64, 7, 2), nn.PReLU(64), nn.MaxPool2d(3, 2, 1))
        self.trunk = nn.Sequential(*map(_Block, widths, widths[1:]))

    def encode(self, x: Tensor) -> Tensor:
        frames = x.shape[1] - 4
        step = frames if self.training else _FRAMES_AT_ONCE  # batch statistics need all frames together
        return torch.cat([self._features(x[:, start : start + step + 4]) for start in range(0, frames, step)], 1)

    def _features(self, x: Tensor) -> Tensor:
        windows = torch.stack([x[:, tap : x.shape[1] - 4 + tap] for tap in range(5)], -1)
        features = self.trunk(self.stem(windows.flatten(0, 1).permute(0, 3, 1, 2))).mean((2, 3))
        return features.view(x.shape[0], -1, self.width)

    @staticmethod
    def from_released(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The encoder's part of a Falcon checkpoint, under our names."""
        return renamed(tensors, "video_model.", _RELEASED_NAMES)

    def load_pretrained(self) -> None:
        try:
            path = hub_file("JusperLee/Falcon", "falcon.pt")
        except RealssaError as error:
            raise RealssaError(f"{error} Or use --lip-encoder small, which needs no pretrained weights.") from None
        assign(self, self.from_released(read_released(path)), path)
