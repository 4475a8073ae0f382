"""Reconstruction losses, in dB. Signals are batch × samples; lower is better; silence gives finite gradients."""

import torch
import torch.nn.functional as F
from torch import Tensor

_EPSILON = 1e-8
_DOLPHIN_EPSILON = 1e-12
_GOOD_ENOUGH_DB = 30.0


def _centred(signal: Tensor) -> Tensor:
    return signal - signal.mean(-1, keepdim=True)


def _energy(signal: Tensor) -> Tensor:
    return signal.flatten(1).square().sum(-1)


def _projection(estimate: Tensor, target: Tensor, epsilon: float) -> Tensor:
    return ((estimate * target).sum(-1) / (_energy(target) + epsilon))[:, None]


def _error_db(estimate: Tensor, reference: Tensor, epsilon: float) -> Tensor:
    return -10 * torch.log10(_energy(reference) / (_energy(estimate - reference) + epsilon) + epsilon)


def negative_snr(estimate: Tensor, target: Tensor) -> Tensor:
    """−SNR of each item, after both signals lose their mean."""
    return _error_db(_centred(estimate), _centred(target), _EPSILON)


def negative_si_snr(estimate: Tensor, target: Tensor, epsilon: float = _EPSILON) -> Tensor:
    """−SI-SNR of each item."""
    estimate, target = _centred(estimate), _centred(target)
    return _error_db(estimate, _projection(estimate, target, epsilon) * target, epsilon)


def dolphin_time(estimate: Tensor, target: Tensor) -> Tensor:
    """Dolphin's ℓ_t: −SI-SNR, with no reward beyond 30 dB."""
    return negative_si_snr(estimate, target, _DOLPHIN_EPSILON).clamp(min=-_GOOD_ENOUGH_DB)


def dolphin_frequency(estimate: Tensor, target: Tensor) -> Tensor:
    """Dolphin's ℓ_f: −SNR between the STFT magnitudes of the estimate and of the target scaled to it."""
    estimate, target = _centred(estimate), _centred(target)
    scaled = _projection(estimate, target, _DOLPHIN_EPSILON).clamp(min=0.01) * target
    return _error_db(_magnitudes(estimate), _magnitudes(scaled), _DOLPHIN_EPSILON)


def _magnitudes(signal: Tensor) -> Tensor:
    padded = F.pad(signal, (0, -signal.shape[-1] % 128))
    window = torch.hann_window(512, device=signal.device)
    spectrum = torch.stft(padded, 512, 128, window=window, center=False, return_complex=True)
    return ((spectrum.real.square() + spectrum.imag.square()) / 768 + 1e-10).sqrt()


def frequency_weight(epoch: int) -> float:
    """Dolphin's λ, for an epoch counted from 0: 0.4 for 80 epochs, then 0.8 times as much every five."""
    return 0.4 * 0.8 ** max(0, 1 + (epoch - 80) // 5)


def reconstruction(kind: str, estimate: Tensor, target: Tensor, auxiliary: list[Tensor], epoch: int) -> Tensor:
    """The batch's loss. Items with a silent target have no SNR, and are left out.

    `snr` also leaves out items already at 30 dB, unless all are. `dolphin` puts its frequency term on the
    `auxiliary` estimates, or on the estimate itself for a model that has none.
    """
    counted = _energy(_centred(target)) > _EPSILON
    if kind == "si_snr":
        each = negative_si_snr(estimate, target)
    elif kind == "snr":
        each = negative_snr(estimate, target)
        hard = counted & (each > -_GOOD_ENOUGH_DB)
        counted = torch.where(hard.any(), hard, counted)
    else:
        spectral = torch.stack([dolphin_frequency(one, target) for one in auxiliary or [estimate]]).mean(0)
        each = torch.lerp(dolphin_time(estimate, target), spectral, frequency_weight(epoch))
    return (each * counted).sum() / counted.sum().clamp(min=1)
