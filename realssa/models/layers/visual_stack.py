"""What the baselines do to lip features before they meet the audio."""

from torch import nn

from realssa.models.layers.convolution import depthwise
from realssa.models.layers.cpu import Linear, PReLU
from realssa.models.layers.norms import BatchNorm
from realssa.models.layers.state import Chain, Residual


def adapter(inputs: int, outputs: int) -> nn.Module:
    """A linear map for a lip encoder of another width than the model's own, and otherwise nothing."""
    return nn.Identity() if inputs == outputs else Linear(inputs, outputs)


def visual_stack(inputs: int, width: int, *, causal: bool) -> Chain:
    """Five residual units of separable convolutions over three frames."""
    units = (
        Residual(
            nn.ReLU(),
            BatchNorm(width),
            depthwise(width, 3, bias=False, causal=causal),
            PReLU(),
            BatchNorm(width),
            Linear(width, width, bias=False),
        )
        for _ in range(5)
    )
    return Chain(adapter(inputs, width), *units)
