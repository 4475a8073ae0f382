"""The whole of Dolphin: filterbank, fusion, separator and heads."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.errors import RealssaError
from realssa.models.base import Extractor, Outputs
from realssa.models.baseline import quieten
from realssa.models.dolphin.blocks import HOP
from realssa.models.dolphin.heat import clip_norm
from realssa.models.dolphin.release import translated
from realssa.models.dolphin.separator import DolphinSeparator
from realssa.models.dolphin.settings import LEVELS, DolphinSettings
from realssa.models.dolphin.visual import Fusion, VisualAdapter
from realssa.models.layers import Chain, LearnedFilterbank, State
from realssa.models.lips import LipEncoder
from realssa.units import SAMPLE_RATE

FILTER_LENGTH = 16
LONGEST_S = 180
"""The longest clip for the non-causal form, whose attention takes time quadratic in the length."""


def _head(settings: DolphinSettings) -> nn.Module:
    filters = settings.filters
    return nn.Sequential(nn.Linear(settings.channels, 2 * filters), nn.GLU(), nn.Linear(filters, filters))


class AuxiliaryHead(nn.Module):
    """Masks the encoding from a coarse level of the decoder, and makes frames of samples of it."""

    training_only = True

    def __init__(self, settings: DolphinSettings, level: int) -> None:
        super().__init__()
        self.level = level
        self.head = _head(settings)
        self.decoder = nn.Linear(settings.filters, FILTER_LENGTH, bias=False)

    def forward(self, levels: list[Tensor], encoding: Tensor) -> Tensor:
        mask = self.head(levels[self.level]).relu()
        return self.decoder(mask.repeat_interleave(2**self.level, 1)[:, : encoding.shape[1]] * encoding)


class Dolphin(Extractor):
    """The output's level and sign do not follow the input's, because the loss fixes neither.

    In training mode, `Outputs.auxiliary` is levels × batch × samples.
    """

    Settings = DolphinSettings

    def __init__(self, settings: DolphinSettings, lip_encoder: LipEncoder) -> None:
        super().__init__(settings, lip_encoder)
        filters, channels, causal = settings.filters, settings.channels, settings.causal
        self.filterbank = LearnedFilterbank(filters, FILTER_LENGTH, HOP)
        self.project = Chain(clip_norm(causal)(filters), nn.Linear(filters, channels, bias=False))
        self.adapter = VisualAdapter(lip_encoder.width, causal=causal)
        self.fusion = Fusion(channels, HOP if settings.fusion == "input" else HOP * 2**settings.fusion, causal=causal)
        self.separator = DolphinSeparator(settings)
        self.head = _head(settings)
        self.auxiliary = nn.ModuleList(AuxiliaryHead(settings, level) for level in settings.auxiliary_levels)
        if settings.mask:
            quieten(self.filterbank.decoder)

    def outputs(self, mixture: Tensor, lips: Tensor, state: State | None = None) -> Outputs:
        samples = mixture.shape[1]
        if not self.causal and samples > LONGEST_S * SAMPLE_RATE:
            raise RealssaError(
                f"Dolphin takes clips of up to {LONGEST_S} s; this one has {samples / SAMPLE_RATE:.1f} s. "
                "Use realssa extract, which works in windows, or dolphin-causal."
            )
        encoding = functional.gelu(self.filterbank.analyse(mixture, state))
        if not self.causal:  # as released, only whole frames are read
            encoding = encoding[:, : max((samples - FILTER_LENGTH) // HOP, 0) + 1]
        levels = self._levels(self.project(encoding, state), self.adapter(lips, state), state)
        decoded = self.head(levels[0][:, : encoding.shape[1]])
        decoded = decoded.relu() * encoding if self.settings.mask else decoded
        estimate = self.filterbank.synthesise(decoded, samples, state)
        if state is not None:
            return Outputs(estimate)
        if not (self.training and self.auxiliary):
            return Outputs(_filled(estimate, samples))
        extras = torch.stack([self.filterbank.join(head(levels, encoding), samples, None) for head in self.auxiliary])
        return Outputs(_filled(estimate, samples), auxiliary=_filled(extras, samples))

    def _levels(self, x: Tensor, video: Tensor, state: State | None) -> list[Tensor]:
        def enter(place: int | str, x: Tensor) -> Tensor:
            return self.fusion(x, video, state) if place == self.settings.fusion else x

        x = enter("input", x)
        if not self.causal:
            x = functional.pad(x, (0, 0, 0, -x.shape[1] % 2**LEVELS))
        levels = self.separator(x, enter, state)
        for _ in range(self.settings.iterations - 1):
            levels = self.separator(x + levels[0], enter, state)
        return levels

    def from_released(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return translated(tensors, self)


def _filled(audio: Tensor, samples: int) -> Tensor:
    return functional.pad(audio, (0, samples - audio.shape[-1]))
