"""The feed-forward branch of TDANet, and the stochastic depth that goes with it."""

from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers.convolution import depthwise
from realssa.models.layers.cpu import Linear
from realssa.models.layers.norms import Norm
from realssa.models.layers.state import Chain

DROPOUT = 0.1


class DropItems(nn.Dropout):
    """Stochastic depth: in training, zeroes whole items of a batch and scales the others up."""

    def forward(self, x: Tensor) -> Tensor:
        return x * functional.dropout(x.new_ones(len(x), *[1] * (x.dim() - 1)), self.p) if self.training else x


class ConvFFN(Chain):
    """Linear → norm → depthwise convolution → ReLU → linear → norm, with no residual."""

    def __init__(
        self, width: int, hidden: int, kernel: int, norm: Norm, *, causal: bool, dropout: type[nn.Dropout] = nn.Dropout
    ) -> None:
        super().__init__(
            Linear(width, hidden, bias=False),
            norm(hidden),
            depthwise(hidden, kernel, causal=causal),
            nn.ReLU(),
            dropout(DROPOUT),
            Linear(hidden, width, bias=False),
            norm(width),
            dropout(DROPOUT),
        )
