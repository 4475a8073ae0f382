"""Fusion by concatenation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers.filterbanks import Filterbank
from realssa.models.layers.resampling import ToAudioRate
from realssa.models.layers.state import State, Stateful


class Concatenation(Stateful):
    """One linear map of [audio; video], with the video at the audio's rate and equal in all bins.

    The video's share is worked out at the video's own rate, which gives the same result for less.
    Causal: a video frame is held. Otherwise it is interpolated linearly, or with `smooth=False` by nearest neighbour.
    """

    def __init__(
        self,
        audio: int,
        video: int,
        outputs: int,
        filterbank: Filterbank,
        *,
        causal: bool,
        bias: bool = True,
        smooth: bool = True,
    ) -> None:
        super().__init__()
        self.widths, self.smooth = [audio, video], smooth and not causal
        self.linear = nn.Linear(audio + video, outputs, bias=bias)
        self.hold = ToAudioRate(filterbank, causal=causal)

    @torch.no_grad()
    def start_as_pass_through(self) -> None:
        """The audio goes through unchanged, with a little of the video."""
        for_audio, for_video = self.linear.weight.split(self.widths, 1)
        nn.init.eye_(for_audio)
        for_video.mul_(0.1)

    def forward(self, audio: Tensor, video: Tensor, state: State | None = None) -> Tensor:
        for_audio, for_video = self.linear.weight.split(self.widths, 1)
        video = functional.linear(video, for_video, self.linear.bias)
        if self.smooth:
            video = functional.interpolate(video.mT, audio.shape[1], mode="linear").mT
        else:
            video = self.hold(video, audio.shape[1], state)
        return functional.linear(audio, for_audio) + (video if audio.dim() == 3 else video[:, :, None])
