"""A small causal model of our own that learns in minutes on a CPU: an LSTM that masks a spectrogram."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from realssa.models.base import Extractor, ModelSettings, Outputs
from realssa.models.layers import LSTM, STFT, ArrayCues, State, Stateful, ToAudioRate, analyse_array, complex_product
from realssa.models.lips import LipEncoder
from realssa.units import SAMPLES_PER_FRAME

_POINT_WIDTH = 16
_GAIN_SCALE, _LOGIT_SCALE = 0.3, 4.0  # the array starts by barely turning the phase, and soon moves the mask


class TinySettings(ModelSettings):
    """The width and the depth of the LSTM."""

    hidden: PositiveInt = 128
    layers: PositiveInt = 2


class _Array(Stateful):
    """What further microphones add. One small network serves all bins, so that it learns from few steps."""

    def __init__(self, stft: STFT, settings: TinySettings) -> None:
        super().__init__()
        self.cues = ArrayCues(stft, settings.microphones)
        self.describe = nn.Linear(self.cues.width, _POINT_WIDTH)
        self.bin_codes = nn.Parameter(torch.zeros(stft.bins, _POINT_WIDTH))
        self.judge = nn.Linear(_POINT_WIDTH, 4, bias=False)
        self.summarise = nn.Linear(stft.bins, settings.hidden)

    def forward(self, spectra: Tensor, state: State | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The first microphone's spectrum times a complex gain near 1, a vector a frame, and a logit a point."""
        points = (self.describe(self.cues(spectra, state)) + self.bin_codes).relu()
        summary, logit, real, imaginary = self.judge(points).to(spectra.dtype).unbind(-1)
        gain = torch.stack([1 + _GAIN_SCALE * real, _GAIN_SCALE * imaginary], -1)
        return complex_product(spectra[:, 0], gain), self.summarise(summary), _LOGIT_SCALE * logit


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
        self.array = _Array(self.stft, settings) if settings.microphones > 1 else None

    def encode(self, audio: Tensor) -> Tensor:
        return _compressed(self.stft.analyse(audio))

    def outputs(self, mixture: Tensor, lips: Tensor, state: State | None = None) -> Outputs:
        if self.array is None:
            spectrum, for_lstm, for_mask = self.stft.analyse(mixture, state), 0, 0
        else:
            spectrum, for_lstm, for_mask = self.array(analyse_array(self.stft, mixture, state), state)
        sound = self.sound(_compressed(spectrum)) + for_lstm
        lips = self.hold(self.lips(lips), sound.shape[1], state)
        both = self.mix(torch.cat([sound, lips, sound * lips], -1))
        logits = self.mask(torch.cat([both, self.lstm(both, state)], -1)) + for_mask
        masked = spectrum * logits.sigmoid()[..., None]
        return Outputs(self.stft.synthesise(masked, mixture.shape[-1], state), _compressed(masked))


def _compressed(spectrum: Tensor) -> Tensor:
    """Log power, centred and scaled for speech at about −23 LUFS."""
    return (spectrum[..., 0].square() + spectrum[..., 1].square() + 1e-4).log() / 4 + 1


MODEL = Tiny
