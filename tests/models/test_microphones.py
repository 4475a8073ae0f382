"""Falcon and tiny with a microphone array."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from realssa import models
from realssa.errors import RealssaError
from realssa.models.acceleration import with_kernels
from realssa.models.layers import STFT, ArrayCues, State, analyse_array
from tests.models.capture import SMALL, small
from tests.models.golden import error

STFT_640 = STFT(640)


def delayed(sound, samples):
    """At two microphones, of which the second hears `samples` later."""
    return torch.stack([sound, sound.roll(samples, -1)], 1)


@given(seed=st.integers(0, 99), microphones=st.integers(2, 5), level=st.sampled_from([1.0, 30.0]))
def test_cues_equal_their_formula_at_any_level(seed, microphones, level):
    torch.manual_seed(seed)
    spectra = torch.randn(1, microphones, 60, 3, 2, dtype=torch.float64)
    window = torch.view_as_complex(spectra)[0, :, -50:]
    first, others = window[0], window[1:]
    h = (others * first.conj()).sum(1) / first.abs().square().sum(0)
    spread = (others - h[:, None] * first).abs().square().sum(1) / first.abs().square().sum(0)
    z = (others[:, -1] / first[-1] - h) / spread.sqrt()
    bounded, loudness = 2 * z / (1 + z.abs().square()).sqrt(), first[-1].abs() ** 2 / first.abs().square().mean(0)
    phase = (others[:, -1] / first[-1]).angle()
    expected = [loudness[None].log() / 4, bounded.real, bounded.imag, z.abs().log(), spread.log() / 4 + 1, phase.sin()]
    found = ArrayCues(STFT_640, microphones)(level * spectra)[0, -1]
    assert_close(found, torch.cat(expected).T, atol=0.02, rtol=0)


@pytest.mark.parametrize(("usual", "other"), [(0, 2), (1, -1), (-2, 1)])
def test_a_source_from_another_direction_stands_out_wherever_the_usual_one_is(usual, other):
    torch.manual_seed(0)
    sound = torch.randn(1, 24_000)
    mixture = torch.cat([delayed(sound, usual)[..., :-1600], 0.3 * delayed(sound, other)[..., -1600:]], 2)
    mixture += 0.01 * torch.randn_like(mixture)
    log_deviation = ArrayCues(STFT_640, 2)(analyse_array(STFT_640, mixture, None))[0, :, 40:100, 3].mean(1)
    assert log_deviation[50:68].max() < 0.5
    assert log_deviation[72:74].min() > 1.5


@pytest.mark.parametrize("name", ["falcon", "tiny"])
@torch.no_grad()
def test_chunks_equal_the_whole_past_the_memory_of_the_cues(name):
    model, mixture, lips = small(name, microphones=3), 0.1 * torch.randn(1, 3, 30 * 640), torch.randn(1, 30, 512)
    streamed, state, lookahead = with_kernels(model, streaming=True), State(), model.stft.lookahead
    padded = torch.nn.functional.pad(mixture, (0, lookahead))
    chunks = zip(padded.split([640 + lookahead, 640, 28 * 640], 2), lips.split([1, 1, 28], 1), strict=True)
    pieces = [streamed.separate(sound, seen, state.next_chunk()) for sound, seen in chunks]
    whole = model.separate(mixture, lips)
    assert whole.shape == (1, 30 * 640)
    assert error(torch.cat(pieces, 1), whole) < 1e-4


@pytest.mark.parametrize("name", ["falcon", "falcon-release", "tiny"])
@pytest.mark.parametrize("sound", ["silence", "equal", "one dead"])
def test_degenerate_arrays_give_finite_gradients(name, sound):
    model, mixture = small(name, microphones=2).train(), torch.randn(2, 1, 1280).repeat(1, 2, 1)
    mixture *= {"silence": 0, "equal": 1, "one dead": torch.tensor([[[0], [1]], [[1], [0]]])}[sound]
    estimate = model.separate(mixture, torch.randn(2, 2, 512))
    estimate.square().sum().backward()
    assert estimate.isfinite().all()
    assert all(weight.grad.isfinite().all() for weight in model.array.parameters())


@pytest.mark.parametrize("name", ["falcon", "tiny"])
def test_two_noises_are_told_apart_by_their_direction_alone(name):
    """They take turns, and only the phase at the second microphone says whose turn it is."""
    model = with_kernels(small(name, microphones=2, **{"depth": 1} if name == "falcon" else {})).train()
    optimizer, lips = torch.optim.Adam(model.parameters(), 1e-2), torch.zeros(4, 4, 512)
    for _ in range(40):
        noise, turns = 0.1 * torch.randn(4, 2560), (torch.rand(4, 2) < 0.5).repeat_interleave(1280, 1)
        target, other = noise * turns, noise * ~turns
        loss = (model.separate(delayed(target, 1) + delayed(other, -1), lips) - target).square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.25 * noise.square().sum() / 4  # a quarter of the best that one microphone can do


@pytest.mark.parametrize("name", [name for name in SMALL if not name.startswith(("falcon", "tiny"))])
def test_other_architectures_refuse_an_array(name):
    with pytest.raises(RealssaError, match="one microphone"):
        models.create(name, microphones=2)
