"""The recurrent step of TF-GridNet and RTFS-Net, which reads several neighbouring positions at a time."""

from torch import Tensor
from torch.nn import functional

from realssa.models.layers.convolution import ConvTranspose
from realssa.models.layers.norms import LayerNorm
from realssa.models.layers.recurrent import LSTM
from realssa.models.layers.sru import SRU
from realssa.models.layers.state import State, Stateful, with_past


class WindowedRecurrence(Stateful):
    """LN → `window` neighbours stacked → `rnn` → a transposed convolution, added to the batch × steps × channels input.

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
