"""Layers made for sequences, run along one axis of a batch × frames × bins × channels map. They keep its shape."""

from torch import Tensor, nn

from realssa.models.layers.state import Chain, State, Stateful


def bins_as_items(x: Tensor) -> Tensor:
    """A map → (batch · bins) × frames × channels."""
    return x.transpose(1, 2).flatten(0, 1)


def items_as_bins(x: Tensor, like: Tensor) -> Tensor:
    """The inverse of `bins_as_items`."""
    return x.unflatten(0, (like.shape[0], like.shape[2])).transpose(1, 2)


class AlongTime(Chain):
    """Each bin is a sequence of its own."""

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return items_as_bins(super().forward(bins_as_items(x), state), x) if x.shape[1] else x


class AlongBins(Chain):
    """Each frame is a sequence of its own. Nothing passes between frames, so these layers always stream."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(*layers)
        for layer in self.modules():
            if isinstance(layer, Stateful):
                layer.streams = True

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        return super().forward(x.flatten(0, 1)).unflatten(0, x.shape[:2]) if x.shape[1] else x
