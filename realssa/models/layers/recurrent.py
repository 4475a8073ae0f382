"""LSTMs along time and along frequency, and a recurrence over windows of neighbours."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers.convolution import ConvTranspose
from realssa.models.layers.norms import LayerNorm
from realssa.models.layers.precision import full_precision
from realssa.models.layers.sru import SRU
from realssa.models.layers.state import State, Stateful, with_past


class FullPrecisionLSTM(nn.LSTM):
    """`nn.LSTM` outside autocast, which would keep the cells, and cuDNN's unscaled gradients, in 16 bits."""

    def forward(self, x: Tensor, start: tuple[Tensor, Tensor] | None = None) -> Any:  # type: ignore[override]
        with full_precision(x):
            y, last = super().forward(x.to(self.all_weights[0][0].dtype), start)
        return y.to(x.dtype), last


class LSTM(Stateful):
    """An LSTM along time. In a map, each bin is a sequence of its own."""

    def __init__(self, inputs: int, hidden: int, *, layers: int = 1, bidirectional: bool = False) -> None:
        super().__init__()
        self.lstm = FullPrecisionLSTM(inputs, hidden, layers, bidirectional=bidirectional)
        self.outputs = hidden * (1 + bidirectional)
        self.streams = not bidirectional

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        memory = self.recall(state)
        if x.shape[1] == 0:
            return x.new_zeros(*x.shape[:-1], self.outputs)
        x = x.transpose(0, 1)
        carried = (memory["hidden"], memory["cell"]) if memory else None
        y, (memory["hidden"], memory["cell"]) = self.lstm(x.flatten(1, -2), carried)
        return y.reshape(*x.shape[:-1], self.outputs).transpose(0, 1)


class FrequencyLSTM(nn.Module):
    """A bidirectional LSTM along the bins of each frame of a map. The forward half comes first."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.lstm = FullPrecisionLSTM(inputs, hidden, bidirectional=True)
        self.outputs = 2 * hidden

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] == 0:
            return x.new_zeros(*x.shape[:-1], self.outputs)
        y, _ = self.lstm(x.flatten(0, 1).transpose(0, 1))
        return y.transpose(0, 1).reshape(*x.shape[:-1], self.outputs)


class WindowedRecurrence(Stateful):
    """The recurrent step of TF-GridNet and RTFS-Net, on batch × steps × channels.

    LN → `window` neighbours stacked → `rnn` → a transposed convolution, added to the input.
    Causal: window t holds steps t − window + 1 … t. Otherwise the windows lie inside the sequence, after it has been
    given `padding` zeros at each end, and more behind if it is shorter than one window.
    """

    def __init__(self, channels: int, window: int, rnn: LSTM | SRU, *, causal: bool, padding: int = 0) -> None:
        super().__init__()
        self.window, self.causal, self.padding, self.streams = window, causal, padding, causal
        self.groups = rnn.groups if isinstance(rnn, SRU) else 1
        self.norm, self.rnn = LayerNorm(channels), rnn
        self.spread = ConvTranspose(rnn.outputs, channels, window)

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        memory, steps, surplus = self.recall(state), x.shape[1], self.window - 1
        if self.causal:
            return x + self.spread(self.rnn(self._windows(with_past(self.norm(x), surplus, memory)), state), state)
        behind = max(self.padding, self.window - self.padding - steps)
        y = self.rnn(self._windows(self.norm(functional.pad(x, (0, 0, self.padding, behind)) if behind else x)))
        return x + self.spread(functional.pad(y, (0, 0, 0, surplus)))[:, self.padding : self.padding + steps]

    def _windows(self, x: Tensor) -> Tensor:
        """Each group's channels stay together, and memory is ordered by step, as the recurrent layers want it."""
        windows = x.transpose(0, 1).unflatten(2, (self.groups, -1)).unfold(0, self.window, 1)
        return windows.transpose(3, 4).flatten(2).transpose(0, 1)
