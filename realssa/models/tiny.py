"""A small causal model of our own that learns in minutes on a CPU: an LSTM that masks a spectrogram."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from realssa.models.base import Extractor, ModelSettings, Outputs
from realssa.models.layers import LSTM, STFT, State, ToAudioRate
from realssa.models.lips import LipEncoder
from realssa.units import SAMPLES_PER_FRAME


class TinySettings(ModelSettings):
    hidden: PositiveInt = 128
    layers: PositiveInt = 2


class Tiny(Extractor):
    """Frames are 40 ms long and 20 ms apart. The LSTM reads sound, lips and their product, which shows synchrony."""

    Settings = TinySettings

    def __init__(self, settings: TinySettings, lip_encoder: LipEncoder) -> None:
        super().__init__(settings, lip_encoder)
        hidden = settings.hidden
        self.stft = STFT(SAMPLES_PER_FRAME)
        self.encoding_width = self.stft.bins
        self.sound = nn.Sequential(nn.Linear(self.stft.bins, hidden), nn.LayerNorm(hidden))
        self.lips = nn.Sequential(nn.Linear(lip_encoder.width, hidden), nn.LayerNorm(hidden))
        self.hold = ToAudioRate(self.stft)
        self.mix = nn.Sequential(nn.Linear(3 * hidden, hidden), nn.ReLU())
        self.lstm = LSTM(hidden, hidden, layers=settings.layers, bidirectional=not settings.causal)
        self.mask = nn.Linear(hidden + self.lstm.outputs, self.stft.bins)

    def encode(self, audio: Tensor) -> Tensor:
        return _compressed(self.stft.analyse(audio))

    def outputs(self, mixture: Tensor, lips: Tensor, state: State | None = None) -> Outputs:
        spectrum = self.stft.analyse(mixture, state)
        encoding = _compressed(spectrum)
        sound = self.sound(encoding)
        lips = self.hold(self.lips(lips), sound.shape[1], state)
        both = self.mix(torch.cat([sound, lips, sound * lips], -1))
        mask = self.mask(torch.cat([both, self.lstm(both, state)], -1)).sigmoid()
        masked = spectrum * mask[..., None]
        return Outputs(self.stft.synthesise(masked, mixture.shape[1], state), _compressed(masked))


def _compressed(spectrum: Tensor) -> Tensor:
    """Log power, centred and scaled for speech at about −23 LUFS."""
    return (spectrum.square().sum(-1) + 1e-4).log() / 4 + 1


MODEL = Tiny
