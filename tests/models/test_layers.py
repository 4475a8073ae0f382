"""The shared layers against PyTorch's own operations, and in chunks against whole clips."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from realssa.errors import RealssaError
from realssa.models import layers
from realssa.models.acceleration import with_kernels
from realssa.models.layers import State

CHUNKS = st.lists(st.integers(0, 11), min_size=1, max_size=8).filter(any)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def disturbed(layer):
    for parameter in layer.requires_grad_(False).parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    return layer.eval()


def top_down():
    core = layers.Residual(layers.LSTM(8, 8))
    return layers.TopDown(8, (5, 5), 3, layers.CumulativeNorm, core, skips=True)


ON_MAPS = {
    "dilated": lambda: layers.Conv(8, 3, (3, 3), dilation=2),
    "strided": lambda: layers.Conv(8, 4, (4, 3), stride=3, groups=2),
    "depthwise": lambda: layers.Depthwise(8, (5, 5), stride=2),
    "transposed": lambda: layers.ConvTranspose(8, 2, (3, 3)),
    "cumulative": lambda: layers.CumulativeNorm(8, per_bin=False),
    "time": lambda: layers.LSTM(8, 11),
    "deep": lambda: layers.LSTM(8, 5, layers=2),
    "frequency": lambda: layers.Chain(layers.FrequencyLSTM(8, 9)),
    "attention": lambda: layers.FrameAttention(8, 7, window=6),
    "top-down": top_down,
}


@pytest.mark.parametrize("name", ON_MAPS)
@given(sizes=CHUNKS, kernels=st.booleans())
def test_chunks_equal_the_whole(name, sizes, kernels):
    layer, x, state = disturbed(ON_MAPS[name]()), torch.randn(2, sum(sizes), 7, 8), State()
    streamed = with_kernels(layer, streaming=True) if kernels else layer
    pieces = [streamed(chunk, state.next_chunk()) for chunk in x.split(sizes, 1)]
    assert_close(torch.cat(pieces, 1), layer(x), atol=1e-4, rtol=1e-4)


@given(st.integers(1, 12), st.integers(1, 5), st.integers(1, 3), st.integers(1, 2))
def test_causal_convolution_ends_at_its_own_frame(frames, kernel, stride, dilation):
    layer, x = layers.Conv(2, 3, kernel, stride=stride, dilation=dilation), torch.randn(1, frames, 2)
    expected = [
        layer.bias + sum(layer.weight[..., -1 - k] @ x[0, t - k * dilation] for k in range(kernel) if t >= k * dilation)
        for t in range(0, frames, stride)
    ]
    assert_close(layer(x)[0], torch.stack(expected))


@pytest.mark.parametrize(("causal", "kept"), [(True, slice(0, -2)), (False, slice(1, -1))])
def test_transposed_convolution_is_pytorchs_cropped(causal, kept):
    layer, x = layers.ConvTranspose(3, 2, (3, 3), causal=causal), torch.randn(2, 6, 5, 3)
    full = functional.conv_transpose2d(x.permute(0, 3, 1, 2), layer.weight, layer.bias)
    assert_close(layer(x), full[:, :, kept, 1:-1].permute(0, 2, 3, 1))


@pytest.mark.parametrize("frames", [5, 150])
def test_cumulative_norm_uses_the_frames_so_far(frames):
    layer, x = disturbed(layers.CumulativeNorm(32)), 3 + torch.randn(2, frames, 9, 32)
    moments = [torch.std_mean(x[:, : t + 1], (1, 3), correction=0, keepdim=True) for t in range(frames)]
    deviation, mean = (torch.cat(each, 1) for each in zip(*moments, strict=True))
    assert_close(layer(x), (x - mean) / deviation * layer.weight + layer.bias)


@given(st.integers(129, 900), st.booleans())
def test_stft_is_pytorchs_and_inverts(samples, causal):
    stft, audio = layers.STFT(256, causal=causal), torch.randn(2, samples)
    padding = "constant" if causal else "reflect"
    expected = torch.stft(audio, 256, 128, window=torch.hann_window(256), pad_mode=padding, return_complex=True)
    spectrum = stft.analyse(audio)
    assert_close(spectrum[:, : expected.shape[2]], torch.view_as_real(expected.mT), atol=1e-4, rtol=0)
    covered = samples if causal else samples // 128 * 128
    assert_close(stft.synthesise(spectrum, samples)[:, :covered], audio[:, :covered])


@given(st.integers(1, 300), st.sampled_from([(16, 8, 0), (21, 10, 10)]))
def test_learned_filterbank_is_a_strided_convolution(samples, geometry):
    length, hop, padding = geometry
    bank, audio = layers.LearnedFilterbank(4, *geometry), torch.randn(1, samples)
    frames = bank.analyse(audio)
    expected = functional.conv1d(functional.pad(audio, (padding, length - 1)), bank.encoder.weight[:, None], None, hop)
    assert_close(frames[0], expected.T)
    back = functional.conv_transpose1d(expected, bank.decoder.weight.T[:, None], stride=hop)
    assert_close(bank.synthesise(frames, samples), back[:, padding : padding + samples])


@given(st.integers(1, 50), st.integers(1, 400))
def test_proportional_resampling_is_pytorchs(old, new):
    x = torch.randn(1, old, 2)
    assert_close(layers.stretch(x, new), functional.interpolate(x.mT, new).mT)
    pooled = layers.Downsample(2, causal=False)(x, torch.empty(1, new, 2))
    assert_close(pooled, functional.adaptive_avg_pool1d(x.mT, new).mT)


def test_fixed_ratios():
    ramp, stft = torch.arange(1.0, 13)[None, :, None], layers.STFT(256)
    assert layers.Downsample(4)(ramp, ramp[:, :3]).flatten().tolist() == [0.25, 3.5, 7.5]
    assert layers.Upsample(4)(ramp, ramp[:, :6]).flatten().tolist() == [1, 1, 1, 1, 2, 2]
    assert layers.ToAudioRate(stft)(ramp[:, :2], 12).flatten().tolist() == [1] * 6 + [2] * 6
    assert layers.ToVideoRate(stft)(ramp, 3).flatten().tolist() == [2, 7, 12]


@pytest.mark.parametrize(("causal", "window"), [(False, None), (True, None), (True, 40)])
def test_attention_over_several_blocks_is_pytorchs(causal, window):
    query, key, value = torch.randn(3, 1, 2, 300, 256).requires_grad_()
    age = torch.arange(300)[:, None] - torch.arange(300)
    mask = (age >= 0) & (age < (window or 300)) if causal else None
    expected = functional.scaled_dot_product_attention(query, key, value, mask)
    assert_close(layers.Attend(causal=causal, window=window)(query, key, value), expected)


def test_a_layer_that_reads_the_future_refuses_a_state():
    with pytest.raises(RealssaError, match="GlobalNorm reads future"):
        layers.GlobalNorm(2)(torch.ones(1, 3, 2), State())
