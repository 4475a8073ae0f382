"""What every lip encoder has in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from realssa.errors import RealssaError
from realssa.models.layers import State, Stateful, with_past
from realssa.models.released import assign, checkpoint_file, is_released, read_released, renamed, unwrapped
from realssa.units import MOUTH_PX

CROP_PX = 88


def normalised(mouth: Tensor) -> Tensor:
    """uint8 frames, whole or already cropped → their central `CROP_PX` pixels, at the scale of lip-reading models."""
    size = tuple(map(int, mouth.shape[2:]))
    if mouth.dtype != torch.uint8 or size not in ((MOUTH_PX, MOUTH_PX), (CROP_PX, CROP_PX)) or mouth.shape[1] == 0:
        raise RealssaError(
            f"mouth must be uint8, batch × frames × {MOUTH_PX} × {MOUTH_PX}, with at least one frame; "
            f"it is {mouth.dtype}, {tuple(mouth.shape)}."
        )
    centre = slice((size[0] - CROP_PX) // 2, (size[0] + CROP_PX) // 2)
    return mouth[:, :, centre, centre].float().div_(255).sub_(0.421).div_(0.165)


class LipEncoder(Stateful):
    """uint8 batch × frames × 96 × 96 (or 88 × 88) → batch × frames × `width`.

    An encoder that streams fills in `prepare` and `encode`; any other overrides `forward` and clears `streams`.
    """

    name: str
    width: int
    lookahead = 2
    """Frames on each side of the one described. In a stream, the features come this many frames late."""
    has_pretrained = False
    frozen = False

    def forward(self, mouth: Tensor, state: State | None = None, present: Tensor | None = None) -> Tensor:
        """`present` is 0 for the frames that only push the last features out of a stream."""
        x = self.prepare(normalised(mouth).to(next(self.parameters()).dtype), state)
        if state is None:
            return self.encode(functional.pad(x, (0, 0) * (x.dim() - 2) + (self.lookahead, self.lookahead)))
        return self.encode(with_past(x if present is None else x * present, 2 * self.lookahead, self.recall(state)))

    def prepare(self, frames: Tensor, state: State | None) -> Tensor:
        """The part that never looks ahead."""
        return frames

    def encode(self, x: Tensor) -> Tensor:
        """Features of all but the first and last `lookahead` frames."""
        raise NotImplementedError

    def load_pretrained(self) -> None:
        """Take the weights from the authors' checkpoint, which is downloaded if need be."""
        raise RealssaError(f"The lip encoder {self.name} has no pretrained weights; it is trained with the separator.")

    def load_weights(self, weights: Path | str) -> None:
        """Take "released" weights, or those in a checkpoint of a model or of this encoder alone, and freeze them."""
        if is_released(weights):
            self.load_pretrained()
        else:
            path = checkpoint_file(weights, "The lip encoder's weights:")
            tensors = unwrapped(read_released(path))
            theirs = self.from_released(tensors) if any(key.startswith("video_") for key in tensors) else None
            way_out = f"Give weights of the lip encoder {self.name}, or choose theirs with --lip-encoder."
            assign(self, renamed(tensors, "lip_encoder.", []) or theirs or tensors, path, way_out)
        self.freeze()

    def from_released(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """This encoder's part of its authors' checkpoint, under our names."""
        return {}

    def freeze(self) -> None:
        """Keep the weights and the batch statistics as they are, also while the model around it trains."""
        self.frozen = True
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        """A frozen encoder stays in evaluation mode."""
        return super().train(mode and not self.frozen)
