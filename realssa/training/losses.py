"""Reconstruction losses, in dB. Signals are batch × samples; lower is better; silence gives finite gradients.

`si_snr`, `snr`, `dolphin` and `snr_with_silence` are called as a user's loss is: `loss(outputs, batch)` → a scalar.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from realssa.models import Outputs
from realssa.training.objective import Batch

_EPSILON = 1e-8
_DOLPHIN_EPSILON = 1e-12
_GOOD_ENOUGH_DB = 30.0
_USUAL_ERROR = 0.1
"""The power of a fair estimate's error, as a share of the mixture's."""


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


def frequency_weight(epoch: Tensor) -> Tensor:
    """Dolphin's λ, for an epoch counted from 0: 0.4 for 80 epochs, then 0.8 times as much every five."""
    return 0.4 * 0.8 ** (1 + (epoch - 80) // 5).clamp(min=0)


def speaks(target: Tensor) -> Tensor:
    """For each item, whether its target makes any sound."""
    return _energy(_centred(target)) > _EPSILON


def mean_where(values: Tensor, counted: Tensor) -> Tensor:
    """The mean of the `counted` values, or 0 if there are none, without a shape that depends on them."""
    return (values * counted).sum() / counted.sum().clamp(min=1)


def reference_mixture(batch: Batch) -> Tensor:
    """The mixture at the first microphone, where the target is taken."""
    return batch["mixture"] if batch["mixture"].dim() == 2 else batch["mixture"][:, 0]


def power_ratio(estimate: Tensor, mixture: Tensor) -> Tensor:
    """The power of each estimate, as a share of its mixture's."""
    return _energy(estimate) / (_energy(mixture) + _EPSILON)


def si_snr(outputs: Outputs, batch: Batch) -> Tensor:
    """−SI-SNR. Items with a silent target have none, and are left out."""
    return mean_where(negative_si_snr(outputs.estimate, batch["target"]), speaks(batch["target"]))


def snr(outputs: Outputs, batch: Batch) -> Tensor:
    """−SNR. Silent targets are left out, and so are items already at 30 dB, unless all are."""
    each, counted = negative_snr(outputs.estimate, batch["target"]), speaks(batch["target"])
    hard = counted & (each > -_GOOD_ENOUGH_DB)
    return mean_where(each, torch.where(hard.any(), hard, counted))


def dolphin(outputs: Outputs, batch: Batch) -> Tensor:
    """Dolphin's (1 − λ) ℓ_t + λ ℓ_f, with ℓ_f on the auxiliary estimates if the model has any."""
    estimate, target = outputs.estimate, batch["target"]
    estimates = [estimate] if outputs.auxiliary is None else outputs.auxiliary.unbind()
    spectral = torch.stack([dolphin_frequency(each, target) for each in estimates]).mean(0)
    each = torch.lerp(dolphin_time(estimate, target), spectral, frequency_weight(batch["epoch"]))
    return mean_where(each, speaks(target))


def snr_with_silence(outputs: Outputs, batch: Batch) -> Tensor:
    """−SNR where the target speaks, and 10 log₁₀(1 + 10 ‖estimate‖² / ‖mixture‖²) where it is silent.

    SNR ties the output to the target's level, so turning everything down gains nothing. The second term is 0 for
    silence. The 1 in it keeps a silent item from outweighing the others as it gets quieter, which would teach muting.
    """
    estimate, target = outputs.estimate, batch["target"]
    leak = 10 * torch.log10(1 + power_ratio(estimate, reference_mixture(batch)) / _USUAL_ERROR)
    return torch.where(speaks(target), negative_snr(estimate, target), leak).mean()
