"""Swift-Net (Sang et al., 2025): RTFS-Net with grouped SRUs, a recurrent video block and an affine fusion."""

import torch
from torch import Tensor, nn

from realssa.models.layers import SRU, STFT, LayerNorm, Residual, Scale, State, Stateful, ToAudioRate, with_magnitude
from realssa.models.rtfsnet import RTFSNet

_GROUPS = 2


class _Modulation(Stateful):
    """γ ⊙ x + β, where γ and β are the two halves of the video's channels, each channel scaled and shifted."""

    def __init__(self, width: int, stft: STFT, causal: bool) -> None:
        super().__init__()
        self.scale, self.hold = Scale(2 * width), ToAudioRate(stft, causal=causal)

    def forward(self, x: Tensor, video: Tensor, state: State | None = None) -> Tensor:
        gain, shift = self.hold(self.scale(video), x.shape[1], state)[:, :, None].chunk(2, 3)
        return torch.addcmul(shift, gain, x)


class SwiftNet(RTFSNet):
    """The offline form is ours: its SRUs give half their channels to each direction, so the size is the same."""

    spectrum_channels = 3

    def kernel(self) -> int:
        return 5

    def frequency_step(self) -> nn.Module:
        return self.windowed_sru(causal=False, groups=_GROUPS)

    def time_step(self) -> nn.Module:
        return Residual(LayerNorm(self.settings.hidden), self._along_time(_GROUPS))

    def video_middle(self) -> nn.Module:
        return self._along_time(1)

    def _along_time(self, groups: int) -> SRU:
        hidden = self.settings.hidden
        return SRU(hidden, hidden, layers=self.settings.layers, groups=groups, bidirectional=not self.causal)

    def fusion(self) -> nn.Module:
        return _Modulation(self.settings.width, self.stft, self.causal)

    def encode(self, audio: Tensor, state: State | None = None) -> Tensor:
        return self.encoder(with_magnitude(self.stft.analyse(audio, state)), state)


MODEL = SwiftNet
