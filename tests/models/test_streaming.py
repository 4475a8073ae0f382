import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from realssa import Stream, models
from realssa.errors import RealssaError
from realssa.models.onnx_export import export_onnx
from tests.models.baseline_cases import CAUSAL, REDUCED

NARROW = {"channels": 16, "hidden": 8, "frequency_hidden": 4, "time_hidden": 8, "attention_s": 0.1}
SETTINGS = REDUCED | {"tiny": {}, "falcon": NARROW}


def build(name, **changes):
    """With every parameter moved off its initial value, where norms and gates can hide a fault."""
    torch.manual_seed(0)
    model = models.create(name, **{"lip_encoder": "small"} | SETTINGS[name] | changes).requires_grad_(False)
    for key, parameter in model.named_parameters():
        parameter += (0.002 if key.startswith("lip_encoder") else 0.1) * torch.randn_like(parameter)
    return model


def clip(samples, frames, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(0, 0.1, samples).astype(np.float32), rng.integers(256, size=(frames, 96, 96), dtype=np.uint8)


def streamed(stream, audio, mouth, seed=0):
    """Sound and video are cut at unrelated random places."""
    rng = np.random.default_rng(seed)
    cuts = rng.integers(12)
    pieces = [np.split(x, np.sort(rng.integers(len(x) + 1, size=cuts))) for x in (audio, mouth)]
    return np.concatenate([*map(stream.push, *pieces), stream.flush()])


def assert_is_offline(found, model, audio, mouth):
    expected = model(torch.from_numpy(audio)[None], torch.from_numpy(mouth)[None])[0].numpy()
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * abs(expected).max())


@pytest.fixture(scope="module", params=["tiny", "falcon"])
def pair(request):
    model = build(request.param)
    return model, Stream(model)


@settings(max_examples=12)
@given(samples=st.integers(1, 20_000), spare_frames=st.integers(-4, 3), seed=st.integers(0, 1000))
def test_any_chunking_gives_the_offline_output(pair, samples, spare_frames, seed):
    model, stream = pair
    audio, mouth = clip(samples, max(samples // 640 + spare_frames, 1), seed)
    assert_is_offline(streamed(stream, audio, mouth, seed), model, audio, mouth)


def test_full_size_falcon_with_the_resnet():
    model = models.create("falcon").requires_grad_(False)
    for tensor in model.state_dict().values():
        tensor += 0.05 * torch.rand_like(tensor) if tensor.is_floating_point() and tensor.dim() < 4 else 0
    audio, mouth = clip(6400, 10)
    stream = Stream(model)
    pieces = [*map(stream.push, audio.reshape(10, 640), mouth[:, None]), stream.flush()]
    assert_is_offline(np.concatenate(pieces), model, audio, mouth)


@pytest.mark.parametrize("name", CAUSAL)
def test_causal_baselines_stream(name):
    model, (audio, mouth) = build(name), clip(7000, 11)
    stream = Stream(model)
    assert stream.delay_samples == 1920
    assert_is_offline(streamed(stream, audio, mouth), model, audio, mouth)


def test_no_sample_is_held_for_more_than_120_ms(pair):
    stream, (audio, mouth) = Stream(pair[0]), clip(6400, 10)
    returned, held = 0, []
    for end in range(1, len(audio) + 1):
        returned += len(stream.push(audio[end - 1 : end], mouth[(end - 1) // 640 : end // 640]))
        held.append(end - returned)
    assert max(held) + 1 == stream.delay_samples == 0.120 * 16_000


def test_streams_share_nothing(pair):
    model, clips = pair[0], [clip(5120, 8, seed) for seed in (1, 2)]
    streams, results = [Stream(model.train()), Stream(model)], [[], []]
    for frame in range(8):
        for stream, (audio, mouth), result in zip(streams, clips, results, strict=True):
            result.append(stream.push(audio[640 * frame : 640 * frame + 640], mouth[frame : frame + 1]))
    assert model.training
    for stream, both, result in zip(streams, clips, results, strict=True):
        assert_is_offline(np.concatenate([*result, stream.flush()]), model.eval(), *both)


def test_what_a_stream_holds_does_not_grow(pair):
    stream, sizes = Stream(pair[0]), []
    for _ in range(12):
        stream.push(*clip(5120, 8))
        memories = [vars(stream), *stream._state.memories.values(), *stream._lip_state.memories.values()]
        sizes.append(
            sum(x.untyped_storage().nbytes() for each in memories for x in each.values() if torch.is_tensor(x))
        )
    assert len(set(sizes[2:])) == 1


def test_bad_input_is_refused_and_loses_nothing():
    model, (audio, mouth) = build("tiny"), clip(3200, 5)
    stream = Stream(model)
    start = stream.push(audio[:1000])
    for bad in (
        {"audio": np.zeros((2, 640))},
        {"audio": np.zeros(640, np.int16)},
        {"audio": [np.nan]},
        {"audio": [1e300]},
        {"audio": audio, "mouth": mouth[0]},
        {"mouth": mouth / 255},
    ):
        with pytest.raises(RealssaError, match=list(bad)[-1]):
            stream.push(**bad)
    with pytest.raises(RealssaError, match="no mouth frame"):
        stream.flush()
    assert_is_offline(np.concatenate([start, streamed(stream, audio[1000:], mouth)]), model, audio, mouth)
    assert len(stream.flush()) == 0


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("falcon-release", {}, "whole clip"),
        ("falcon", {"attention_s": 0}, "fixed size"),
        ("torch.nn:Identity", {}, "state"),
    ],
)
def test_models_that_cannot_stream_are_refused_by_name(name, changes, reason):
    model = models.create(name, lip_encoder="small", **changes)
    with pytest.raises(RealssaError, match=f"{name} cannot stream.*{reason}") as refusal:
        Stream(model)
    assert models.why_not_streaming(model) == str(refusal.value)


@pytest.mark.parametrize(
    ("name", "changes"),
    [("tiny", {"lip_encoder": "resnet"}), ("falcon", {}), ("av-dprnn", {"blocks": 1, "chunk_hop": 64})],
)
def test_the_onnx_step_gives_the_same_samples(name, changes, tmp_path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    model, (audio, mouth) = build(name, **changes), clip(6400, 9)
    export_onnx(model, tmp_path / "step.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(tmp_path / "step.onnx", options)
    types = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}
    state = {each.name: np.zeros(each.shape, types[each.type]) for each in session.get_inputs()[3:]}
    lag, pieces = int(session.get_modelmeta().custom_metadata_map["lag_frames"]), []
    for frame, sound in enumerate(np.pad(audio, (0, 640 * lag)).reshape(-1, 1, 640)):
        step = {"audio": sound, "mouth": mouth[None, [min(frame, 8)]], "present": np.float32([frame < 9])}
        voice, *following = session.run(None, step | state)
        state = dict(zip(state, following, strict=True))
        pieces.append(voice[0])
    assert lag == 2
    assert_is_offline(np.concatenate(pieces[lag:]), model, audio, mouth)
