"""The mask head of SepFormer and MossFormer."""

from torch import Tensor, nn


class GatedHead(nn.Module):
    """ReLU(W(tanh(Ax + a) ⊙ σ(Bx + b))), with three square matrices."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.value, self.gate = nn.Linear(width, width), nn.Linear(width, width)
        self.output = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.value(x).tanh() * self.gate(x).sigmoid()).relu()
