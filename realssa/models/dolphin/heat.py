"""Heat diffusion along time, the filter built on it, and top-down attention built on that."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers import (
    Chain,
    Conv,
    CumulativeNorm,
    Depthwise,
    GlobalNorm,
    Injection,
    LayerNorm,
    Norm,
    State,
    Stateful,
)

WIDE_KERNEL = 65
_CAUSAL_TAPS = 16


def clip_norm(causal: bool, eps: float = 1e-8) -> Norm:
    """gLN, or its cumulative form."""
    return lambda channels: (CumulativeNorm if causal else GlobalNorm)(channels, eps)


class Diffusion(Stateful):
    """DCT⁻¹[exp(−k (πp/n)²) · DCT(x)ₚ] along time, with a learned k for each channel.

    The DCT is one real FFT of length n (Makhoul, 1980): with the even steps first and the odd ones after them in
    reverse, bin p turned by a quarter step holds coefficient p in its real part and n − p in its imaginary part.
    """

    streams = False

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        self.recall(state)
        steps, k = x.shape[1], self.weight[:, None]
        times = torch.arange(steps, device=x.device)
        order = torch.cat([times[::2], times[1::2].flip(0)])
        angles = torch.arange(steps // 2 + 1, dtype=k.dtype, device=x.device) * (math.pi / steps)
        turn = torch.polar(torch.ones_like(angles), -angles / 2)
        decay = (-k[..., None] * torch.stack([angles, math.pi - angles], -1).square()).exp()
        spectrum = torch.fft.rfft(x.to(k.dtype).index_select(1, order).transpose(1, 2)) * turn
        spectrum = torch.view_as_complex(torch.view_as_real(spectrum) * decay) * turn.conj()
        return torch.fft.irfft(spectrum, steps).transpose(1, 2).index_select(1, order.argsort())


class CausalDiffusion(Conv):
    """The past half of the heat kernel: taps ∝ exp(−m²/4k) at the lags m = 0 … 15, which sum to 1."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, _CAUSAL_TAPS, groups=channels, bias=False)
        self.weight = nn.Parameter(torch.ones(channels))

    def filters(self) -> Tensor:
        lags = torch.arange(_CAUSAL_TAPS - 1, -1, -1, dtype=self.weight.dtype, device=self.weight.device)
        exponents = -lags.square() / (4 * self.weight.clamp(min=1e-3)[:, None, None])
        return exponents.masked_fill(exponents < -30, -torch.inf).softmax(-1)  # subnormal taps slow a CPU down


class HeatFilter(Stateful):
    """Half of the channels, each filtered twice, are diffused; the other half, each filtered twice, gate them."""

    def __init__(self, channels: int, causal: bool, kind: Literal["heat", "convolution"] = "heat") -> None:
        super().__init__()
        self.entry = Depthwise(channels, 3, causal=causal)
        self.twice = Depthwise(2 * channels, 3, causal=causal)
        diffusion = CausalDiffusion if causal else Diffusion
        self.spread = diffusion(channels) if kind == "heat" else Depthwise(channels, WIDE_KERNEL, causal=causal)
        self.norm = LayerNorm(channels)
        self.exit = Depthwise(channels, 3, causal=causal)

    def forward(self, x: Tensor, state: State | None = None) -> Tensor:
        x = self.entry(x, state)
        heat, gate = self.twice(torch.stack([x, x], -1).flatten(2), state).chunk(2, -1)
        return self.exit(self.norm(self.spread(heat, state)) * functional.silu(gate), state)


class TopDownAttention(Injection):
    """A gated injection whose three branches are heat filters."""

    def __init__(self, channels: int, norm: Norm, factor: int, causal: bool) -> None:
        super().__init__(channels, 1, norm, factor, causal=causal)
        self.local, self.gate, self.shift = (Chain(HeatFilter(channels, causal), norm(channels)) for _ in range(3))
