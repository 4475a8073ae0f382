"""The mask head of SepFormer and MossFormer."""

from torch import Tensor, nn

from realssa.models.layers.cpu import Linear


class GatedHead(nn.Module):
    """ReLU(W(tanh(Ax + a) ⊙ σ(Bx + b))), with three square matrices."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.value, self.gate = Linear(width, width), Linear(width, width)
        self.output = Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.value(x).tanh() * self.gate(x).sigmoid()).relu()
