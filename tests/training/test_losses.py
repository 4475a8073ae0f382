import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from realssa.models import Outputs
from realssa.training import losses
from realssa.training.contrastive import contrastive_loss, temperature


def noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def loss_of(kind, estimate, target, auxiliary=None, mixture=None):
    batch = {"target": target, "mixture": mixture, "epoch": torch.tensor(0.0)}
    return getattr(losses, kind)(Outputs(estimate, auxiliary=auxiliary), batch)


def with_error(target, snr_db, seed=1):
    """The target plus an orthogonal error, so that SNR and SI-SNR are both exactly `snr_db`."""
    error = noise(seed, *target.shape)
    error -= error.mean(-1, keepdim=True)
    error -= (error * target).sum(-1, keepdim=True) / target.square().sum(-1, keepdim=True) * target
    gain = target.norm(dim=-1) / error.norm(dim=-1) * 10 ** (-torch.tensor(snr_db) / 20)
    return target + gain[:, None] * error


@pytest.fixture(scope="module")
def target():
    signal = noise(0, 3, 4000)
    return signal - signal.mean(-1, keepdim=True)


@given(snr_db=st.floats(-20, 25), gain=st.floats(0.01, 100), offset=st.floats(-0.5, 0.5))
def test_si_snr_ignores_gain_and_offset_and_snr_does_not(target, snr_db, gain, offset):
    estimate = with_error(target, [snr_db] * 3)
    assert losses.negative_si_snr(gain * estimate + offset, target).numpy() == pytest.approx(-snr_db, abs=0.01)
    assert losses.negative_snr(estimate + offset, target).numpy() == pytest.approx(-snr_db, abs=0.01)
    assert losses.negative_snr(target / 2, target).numpy() == pytest.approx(-6.0206, abs=1e-3)


def test_snr_skips_items_above_30_db_unless_all_are(target):
    assert loss_of("snr", with_error(target, [10, 40, 20]), target) == pytest.approx(-15, abs=0.01)
    assert loss_of("snr", with_error(target, [35, 40, 45]), target) == pytest.approx(-40, abs=0.01)


@pytest.mark.parametrize("kind", ["si_snr", "snr", "dolphin"])
def test_silence_is_left_out_and_gives_finite_gradients(kind, target):
    silenced = target * torch.tensor([[1.0], [0], [1]])
    estimate = (with_error(target, [5, 5, 5]) * torch.tensor([[1.0], [1], [0]])).requires_grad_()
    loss = loss_of(kind, estimate, silenced)
    loss.backward()
    assert estimate.grad.isfinite().all() and not estimate.grad[1].any()
    assert loss.item() == pytest.approx(loss_of(kind, estimate[::2], silenced[::2]).item())
    assert loss_of(kind, estimate, 0 * target) == 0


def test_the_loss_for_silence_is_snr_for_a_voice_and_the_leak_for_none(target):
    silenced, mixture = target * torch.tensor([[1.0], [0], [0]]), 2 * target
    estimate = torch.stack([with_error(target, [12] * 3)[0], mixture[1] * 0.9**0.5, 0 * mixture[2]]).requires_grad_()
    loss = loss_of("snr_with_silence", estimate, silenced, mixture=torch.stack([mixture, -9 * mixture], 1))
    assert loss.item() == pytest.approx((-12 + 10 + 0) / 3, abs=0.01)
    assert torch.autograd.grad(loss, estimate)[0].isfinite().all()


@given(snr_db=st.floats(0, 25), silent=st.integers(1, 8), leak_db=st.floats(-60, -15))
def test_with_silent_targets_the_best_level_is_the_targets_and_muting_loses(target, snr_db, silent, leak_db):
    others = noise(2, 3 + silent, 4000)
    targets = torch.cat([target, 0 * others[3:]])
    estimates = torch.cat([with_error(target, [snr_db] * 3), others[3:] * 10 ** (leak_db / 20)])
    gains = [0, 0.01, 0.1, 0.4, 0.6, 0.8, 1, 2, 10]
    by_gain = {gain: loss_of("snr_with_silence", gain * estimates, targets, mixture=targets + others) for gain in gains}
    assert 0.4 <= min(by_gain, key=by_gain.get) <= 1


def test_dolphin_losses_match_the_authors(shared):
    golden = np.load(shared / "golden/dolphin/activations.npz")
    estimate, target = (torch.tensor(golden[f"a_{name}"]).reshape(1, -1) for name in ("mixture", "target"))
    time, frequency = golden["a_loss_time"].item(), golden["a_loss_freq"].item()
    assert losses.dolphin_time(estimate, target).item() == pytest.approx(time, abs=1e-3)
    assert losses.dolphin_frequency(estimate, target).item() == pytest.approx(frequency, abs=1e-3)
    both = loss_of("dolphin", 3 * target, target, estimate[None])
    assert both.item() == pytest.approx(0.6 * -30 + 0.4 * frequency, abs=1e-3)


def test_schedules_follow_the_papers():
    by_epoch_from_one = {1: 0.4, 80: 0.4, 81: 0.32, 85: 0.32, 86: 0.256}
    assert {
        epoch: losses.frequency_weight(torch.tensor(epoch - 1.0)).item() for epoch in by_epoch_from_one
    } == pytest.approx(by_epoch_from_one)
    assert temperature(torch.tensor([0, 100, 200, 900]), 200).tolist() == [0, 0.5, 1, 1]
    assert temperature(torch.tensor(0.0), 0) == 1


@pytest.mark.parametrize(("case", "owners"), [("a", [0, 0, 0]), ("c", [1, 2, 2, 2])])
def test_contrastive_loss_matches_the_authors(shared, case, owners):
    golden = np.load(shared / "golden/falcon/activations.npz")
    q, p, e = (torch.atleast_2d(torch.tensor(golden[f"{case}_{name}"])) for name in "qpe")
    present = torch.arange(len(q))[:, None] == torch.tensor(owners)
    ours = [contrastive_loss(q, p, e.expand(len(q), -1, -1), present, tau).mean().item() for tau in (0, 0.5, 1)]
    assert ours == pytest.approx(golden[f"{case}_loss"], abs=1e-6)
