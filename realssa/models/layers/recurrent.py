"""LSTMs along time and along frequency."""

from torch import Tensor, nn

from realssa.models.layers.chunk_kernels import run_lstm
from realssa.models.layers.state import State, Stateful


class LSTM(Stateful):
    """An LSTM along time. In a map, each bin is a sequence of its own."""

    def __init__(self, inputs: int, hidden: int, *, layers: int = 1, bidirectional: bool = False) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, hidden, layers, bidirectional=bidirectional)
        self.outputs = hidden * (1 + bidirectional)
        self.streams = not bidirectional

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        memory = self.recall(state)
        if x.shape[1] == 0:
            return x.new_zeros(*x.shape[:-1], self.outputs)
        x = x.transpose(0, 1)
        carried = (memory["hidden"], memory["cell"]) if memory else None
        y, (memory["hidden"], memory["cell"]) = run_lstm(self.lstm, x.flatten(1, -2), carried)
        return y.reshape(*x.shape[:-1], self.outputs).transpose(0, 1)


class FrequencyLSTM(nn.Module):
    """A bidirectional LSTM along the bins of each frame of a map. The forward half comes first."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, hidden, bidirectional=True)
        self.outputs = 2 * hidden

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] == 0:
            return x.new_zeros(*x.shape[:-1], self.outputs)
        return (
            run_lstm(self.lstm, x.flatten(0, 1).transpose(0, 1), None)[0]
            .transpose(0, 1)
            .reshape(*x.shape[:-1], self.outputs)
        )
