"""Falcon's audio path: encode the spectrogram, run the block before and after fusion, mask, decode."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.base import Extractor, Outputs
from realssa.models.falcon.block import UBlock, VideoBlock, audio_norm
from realssa.models.falcon.release import from_release
from realssa.models.falcon.settings import FalconSettings
from realssa.models.layers import (
    STFT,
    ArrayCues,
    Chain,
    Conv,
    ConvTranspose,
    GroupedLinear,
    SpeakerHead,
    State,
    ToAudioRate,
    analyse_array,
    complex_product,
    with_magnitude,
)
from realssa.models.lips import LipEncoder


class Falcon(Extractor):
    """Without `causal`, the decoder makes frame t from frames t−3 … t−1, as in the release.

    With several microphones, the cues of the array join the input of the block, and the mask is on the first.
    """

    Settings = FalconSettings

    def __init__(self, settings: FalconSettings, lip_encoder: LipEncoder) -> None:
        super().__init__(settings, lip_encoder)
        channels = self.encoding_width = settings.channels
        groups = math.gcd(settings.fusion_groups, lip_encoder.width, channels)
        self.stft = STFT(256, causal=settings.causal)
        self.encoder = Conv(3, channels, (3, 3), bias=False)
        # A norm of one point would hide how loud that point is. An offset before it keeps the level visible.
        self.offset = nn.Parameter(0.05 * torch.randn(channels)) if settings.norm == "point" else None
        self.bottleneck = Chain(audio_norm(settings)(channels), nn.ReLU(), nn.Linear(channels, channels))
        self.block = UBlock(settings, self.stft)
        self.video = Chain(VideoBlock(settings, lip_encoder.width), GroupedLinear(lip_encoder.width, channels, groups))
        self.hold = ToAudioRate(self.stft, causal=settings.upsampling == "fixed")
        self.mask = Chain(nn.PReLU(), nn.Linear(channels, channels), nn.ReLU())
        self.decoder = ConvTranspose(channels, 2, (3, 3), bias=False)
        self.speaker_head = SpeakerHead(channels, settings.speaker_embedding)
        nn.init.xavier_uniform_(self.encoder.weight)
        nn.init.xavier_uniform_(self.decoder.weight)
        if settings.causal:
            self._start_as_pass_through()
        self.array = None
        if settings.microphones > 1:
            cues = ArrayCues(self.stft, settings.microphones)
            self.array = Chain(cues, nn.Linear(cues.width, channels))

    @torch.no_grad()
    def _start_as_pass_through(self) -> None:
        """Some complex channels carry the spectrum to the decoder under a flat mask; the rest describe magnitudes."""
        half = self.settings.channels // 2
        carriers = torch.arange(math.ceil(half / 4))
        encoder, decoder = self.encoder.weight, self.decoder.weight
        encoder[:, :2] *= 0.1
        encoder[:, 2] *= 2
        decoder.mul_(0.02)
        for part, channels in enumerate((carriers, carriers + half)):
            encoder[channels] = 0
            encoder[channels, part, -1, 1] = 0.2
            decoder[channels, part, 0, 1] = 10 / len(carriers)
        self.mask.get_parameter("1.weight").mul_(0.1)
        self.mask.get_parameter("1.bias").copy_(torch.tensor([0.5, 0.0]).repeat_interleave(half))

    def encode(self, audio: Tensor) -> Tensor:
        return self.encoder(with_magnitude(self.stft.analyse(audio)))

    def outputs(self, mixture: Tensor, lips: Tensor, state: State | None = None) -> Outputs:
        spectra = analyse_array(self.stft, mixture[:, None] if self.array is None else mixture, state)
        encoding = self.encoder(with_magnitude(spectra[:, 0]), state)
        audio = self.bottleneck(encoding if self.offset is None else encoding + self.offset, state)
        if self.array is not None:
            audio = audio + self.array(spectra, state)
        video = self.hold(self.video(lips, state), audio.shape[1], state)
        x = self.block(audio, state) + video[:, :, None]
        for _ in range(self.settings.passes - 1):
            x = self.block(x + audio, state)
        masked = complex_product(encoding, self.mask(x))
        spectrum = self.decoder(masked, state)
        if not self.causal:
            spectrum = functional.pad(spectrum, (0, 0, 0, 0, 1, 0))
        return Outputs(self.stft.synthesise(spectrum, mixture.shape[-1], state), masked)

    def from_released(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return from_release(tensors)
