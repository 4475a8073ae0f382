"""The layers of the baselines against their equations, written out one position at a time."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from realssa.models.acceleration import with_kernels
from realssa.models.layers import (
    LSTM,
    SRU,
    AlongBins,
    AlongTime,
    Chain,
    Concatenation,
    Depthwise,
    DualPath,
    Filterbank,
    GlobalNorm,
    GroupAttention,
    SequenceAttention,
    State,
    WindowedRecurrence,
    position_code,
    rotated,
    sines_and_cosines,
)

chunkings = st.lists(st.integers(1, 9), min_size=1, max_size=6)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def in_chunks(layer, sizes, *inputs):
    state, pieces = State(), zip(*(x.split(sizes, 1) for x in inputs), strict=True)
    return torch.cat([layer(*piece, state.next_chunk()) for piece in pieces], 1)


def sru_by_equations(sru, x):
    results = []
    for group, y in enumerate(x.chunk(sru.groups, 2)):
        for layer in sru.layers:
            skip = y if layer.highway is None else y @ layer.highway[group].T
            halves = []
            for direction, part in enumerate(torch.arange(skip.shape[2]).chunk(layer.directions)):
                (w, w_f, w_r), (v_f, v_r, b_f, b_r) = layer.weight[group][:, part], layer.gates[group][:, part]
                c, h = 0, {}
                for t in sorted(range(y.shape[1]), reverse=direction == 1):
                    f = torch.sigmoid(y[:, t] @ w_f.T + v_f * c + b_f)
                    r = torch.sigmoid(y[:, t] @ w_r.T + v_r * c + b_r)
                    c = f * c + (1 - f) * (y[:, t] @ w.T)
                    h[t] = r * c + (1 - r) * skip[:, t, part]
                halves.append(torch.stack([h[t] for t in sorted(h)], 1))
            y = torch.cat(halves, 2)
        results.append(y)
    return torch.cat(results, 2)


@pytest.mark.parametrize("form", [with_kernels, lambda sru: sru], ids=["kernel", "plain"])
@given(
    batch=st.sampled_from([1, 3, 37]),
    steps=st.integers(1, 6),
    inputs=st.sampled_from([8, 12]),
    groups=st.sampled_from([1, 2]),
    bidirectional=st.booleans(),
)
def test_sru_and_its_gradients(form, batch, steps, inputs, groups, bidirectional):
    sru = SRU(inputs, 8, layers=2, groups=groups, bidirectional=bidirectional)
    for layer in sru.layers:
        nn.init.normal_(layer.gates)
    x, direction = torch.randn(batch, steps, inputs, requires_grad=True), torch.randn(batch, steps, 8)
    ours, theirs = (
        (y, *torch.autograd.grad((y * direction).sum(), [x, *sru.parameters()]))
        for y in (form(sru)(x), sru_by_equations(sru, x))
    )
    torch.testing.assert_close(ours, theirs, atol=3e-5, rtol=1e-4)


def test_sru_with_saturated_gates():
    sru, x = SRU(4, 4, layers=1), 1e4 * torch.randn(20, 5, 4)
    torch.testing.assert_close(with_kernels(sru)(x), sru_by_equations(sru, x), atol=1e-2, rtol=1e-4)


def test_sru_passes_a_nan_on():
    x = torch.randn(20, 5, 4)
    x[3, 2, 1] = torch.nan
    spoilt = with_kernels(SRU(4, 4, layers=1))(x).isnan().any(2)
    assert spoilt.nonzero().tolist() == [[3, 2], [3, 3], [3, 4]]


@given(sizes=chunkings)
def test_sru_carries_its_state(sizes):
    sru, x = SRU(6, 4, groups=2), torch.randn(2, sum(sizes), 6)
    for form in (sru, with_kernels(sru)):
        torch.testing.assert_close(in_chunks(form, sizes, x), sru(x))


@given(steps=st.integers(1, 9), causal=st.booleans(), padding=st.sampled_from([0, 2]))
def test_windowed_recurrence(steps, causal, padding):
    layer = WindowedRecurrence(4, 3, LSTM(12, 5, bidirectional=not causal), causal=causal, padding=padding)
    nn.init.normal_(layer.norm.bias)
    x = torch.randn(2, steps, 4)
    if causal:
        padding, y = 0, functional.pad(layer.norm(x), (0, 0, 2, 0))
    else:
        y = layer.norm(functional.pad(x, (0, 0, padding, max(padding, 3 - padding - steps))))
    windows = torch.stack([y[:, t : t + 3].flatten(1) for t in range(y.shape[1] - 2)], 1)
    spread = functional.conv_transpose1d(layer.rnn(windows).mT, layer.spread.weight, layer.spread.bias).mT
    torch.testing.assert_close(layer(x), x + spread[:, padding : padding + steps])


@given(sizes=chunkings, hop=st.integers(1, 5))
def test_dual_path_whole_and_in_chunks(sizes, hop):
    blocks = Chain(AlongBins(LSTM(3, 3)), AlongTime(LSTM(3, 3)), AlongBins(LSTM(3, 3)))
    layer, frames = DualPath(hop, blocks), sum(sizes)
    x = torch.randn(2, frames, 3)
    padded, starts = functional.pad(x, (0, 0, hop, 2 * hop)), range(0, frames + hop, hop)
    chunks = blocks(torch.stack([padded[:, start : start + 2 * hop] for start in starts], 1))
    expected = torch.zeros_like(padded)
    for index, start in enumerate(starts):
        expected[:, start : start + 2 * hop] += chunks[:, index]
    torch.testing.assert_close(layer(x), expected[:, hop : hop + frames])
    torch.testing.assert_close(in_chunks(layer, sizes, x), expected[:, hop : hop + frames])


@given(sizes=chunkings, group=st.integers(1, 7), causal=st.booleans())
def test_group_attention(sizes, group, causal):
    layer, frames = GroupAttention(group, causal=causal).eval(), sum(sizes)
    queries, keys, values = torch.randn(3, 2, frames, 6, dtype=torch.float64)
    t, j = torch.arange(frames)[:, None], torch.arange(frames)
    local = (queries[..., :3] @ keys[..., :3].mT / group).relu() ** 2 * (t // group == j // group)
    linear = queries[..., 3:] @ keys[..., 3:].mT
    weights = local * (j <= t) + linear * (j // group < t // group) / group if causal else local + linear / frames
    torch.testing.assert_close(layer(queries, keys, values), weights @ values)
    if causal:
        torch.testing.assert_close(in_chunks(layer, sizes, queries, keys, values), weights @ values)


@given(sizes=chunkings, window=st.none() | st.integers(1, 12))
def test_sequence_attention_is_pytorchs(sizes, window):
    layer, theirs = SequenceAttention(16, window), nn.MultiheadAttention(16, 8, batch_first=True)
    theirs.in_proj_weight.data = torch.cat([layer.query.weight, layer.key.weight, layer.value.weight])
    theirs.in_proj_bias.data = torch.cat([layer.query.bias, layer.key.bias, layer.value.bias])
    theirs.out_proj.load_state_dict(layer.output.state_dict())
    (x, asking), age = torch.randn(2, 2, sum(sizes), 16), torch.arange(sum(sizes))[:, None] - torch.arange(sum(sizes))
    hidden = None if window is None else (age < 0) | (age >= window)
    torch.testing.assert_close(layer(x, None, asking), theirs(asking, x, x, attn_mask=hidden)[0])
    if window:
        with torch.no_grad():
            torch.testing.assert_close(in_chunks(layer, sizes, x), theirs(x, x, x, attn_mask=hidden)[0])
        layer.dropout = 1e-12
        torch.testing.assert_close(layer.train()(x), theirs(x, x, x, attn_mask=hidden)[0])


@pytest.mark.parametrize("causal", [True, False])
def test_concatenation_is_one_linear_map(causal):
    layer = Concatenation(3, 5, 4, Filterbank(320, 160, 0), causal=causal)
    audio, video = torch.randn(2, 12, 3), torch.randn(2, 3, 5)
    fast = video.repeat_interleave(4, 1) if causal else functional.interpolate(video.mT, 12, mode="linear").mT
    torch.testing.assert_close(layer(audio, video), layer.linear(torch.cat([audio, fast], 2)))


@given(frames=st.integers(128, 140), dilation=st.sampled_from([2, 3, 128]), causal=st.booleans())
def test_large_dilated_filters_and_their_gradients(frames, dilation, causal):
    layer = with_kernels(Depthwise(512, 3, dilation=dilation, causal=causal))
    x = torch.randn(1, frames, 512, requires_grad=True)
    padded = functional.pad(x.mT, (2 * dilation, 0) if causal else (dilation, dilation))
    expected = functional.conv1d(padded, layer.weight, layer.bias, dilation=dilation, groups=512).mT
    ours, theirs = ((y, *torch.autograd.grad(y, [x, *layer.parameters()], x)) for y in (layer(x), expected))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(2, 60_000, 16), (2, 100, 65, 16)])
def test_large_global_norm_keeps_its_precision(shape):
    x = torch.randn(shape) + 3
    expected = functional.layer_norm(x.double(), shape[1:], eps=1e-8)
    torch.testing.assert_close(GlobalNorm(16)(x).double(), expected, atol=1e-3, rtol=0)


def test_position_code_values():
    angles = torch.tensor([3.0, 0.03])
    expected = torch.tensor([angles[0].sin(), angles[0].cos(), angles[1].sin(), angles[1].cos()])
    torch.testing.assert_close(position_code(torch.tensor([3]), 4, angles)[0], expected)


@given(start=st.integers(0, 10**8))
def test_rotary_scores_depend_on_distance_alone(start):
    pair = torch.randn(2, 12)
    first, later = (rotated(pair, sines_and_cosines(torch.tensor([at, at + 5]), 8)) for at in (0, start))
    torch.testing.assert_close(later[0] @ later[1], first[0] @ first[1])
    assert not torch.allclose(first[1, :8], pair[1, :8])
    assert torch.equal(later[:, 8:], pair[:, 8:])
