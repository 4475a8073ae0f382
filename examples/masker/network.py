"""A small causal model: an LSTM hears a spectrogram, sees the lips, and masks the spectrogram."""

from torch import nn

from realssa.models import Extractor, ModelSettings
from realssa.models.layers import LSTM, STFT, ToAudioRate


class MaskerSettings(ModelSettings):
    """The keys of the model file's [model] table."""

    hidden: int = 64


class Masker(Extractor):
    """Every layer that looks along time is given `state`, so the model also streams."""

    Settings = MaskerSettings

    def __init__(self, settings, lip_encoder):
        super().__init__(settings, lip_encoder)
        self.stft = STFT(320)
        self.sound = nn.Linear(self.stft.bins, settings.hidden)
        self.sight = nn.Linear(lip_encoder.width, settings.hidden)
        self.hold = ToAudioRate(self.stft)
        self.lstm = LSTM(settings.hidden, settings.hidden)
        self.mask = nn.Linear(settings.hidden, self.stft.bins)

    def separate(self, mixture, lips, state=None):
        spectrum = self.stft.analyse(mixture, state)  # batch × frames × bins × (real, imaginary)
        sound = self.sound(spectrum.square().sum(-1).log1p())
        sight = self.hold(self.sight(lips), sound.shape[1], state)
        mask = self.mask(self.lstm(sound + sight, state)).sigmoid()
        return self.stft.synthesise(spectrum * mask[..., None], mixture.shape[-1], state)
