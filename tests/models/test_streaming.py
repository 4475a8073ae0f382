import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from realssa import Stream, models
from realssa.errors import RealssaError
from realssa.models.layers import STFT, with_past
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


def clip(samples, frames, seed=0, microphones=1):
    rng, shape = np.random.default_rng(seed), (microphones, samples) if microphones > 1 else samples
    return rng.normal(0, 0.1, shape).astype(np.float32), rng.integers(256, size=(frames, 96, 96), dtype=np.uint8)


def streamed(stream, audio, mouth, seed=0):
    """Sound and video are cut at unrelated random places."""
    rng = np.random.default_rng(seed)
    cuts = rng.integers(12)
    pieces = [
        np.split(x, np.sort(rng.integers(x.shape[axis] + 1, size=cuts)), axis) for x, axis in ((audio, -1), (mouth, 0))
    ]
    return np.concatenate([*map(stream.push, *pieces), stream.flush()])


def assert_is_offline(found, model, audio, mouth, rounding=1e-4):
    expected = model(torch.from_numpy(audio)[None], torch.from_numpy(mouth)[None])[0].numpy()
    np.testing.assert_allclose(found, expected, rtol=0, atol=rounding * abs(expected).max())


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
    model = models.create(name, **changes)
    with pytest.raises(RealssaError, match=f"{name} cannot stream.*{reason}") as refusal:
        Stream(model)
    assert models.why_not_streaming(model) == str(refusal.value)


class Masker(models.Extractor):
    """A user's model that passes the state to its filterbank, and not to `inner`."""

    def __init__(self, inner):
        super().__init__(models.ModelSettings(), models.lip_encoder("small"))
        self.stft, self.inner = STFT(32), inner

    def separate(self, mixture, lips, state=None):
        spectrum = self.stft.analyse(mixture, state)
        mask = self.inner(spectrum.square().sum(-1))
        mask = mask[0] if isinstance(mask, tuple) else mask
        return self.stft.synthesise(spectrum * mask.sigmoid()[..., None], mixture.shape[-1], state)


@pytest.mark.parametrize(
    "inner",
    [
        lambda: nn.GRU(17, 17, batch_first=True),
        lambda: nn.TransformerEncoderLayer(17, 1, 8, batch_first=True),
        lambda: lambda x: x / x.mean(),
        lambda: lambda x: x.cumsum(1) / 100,
    ],
)
def test_a_model_that_forgets_between_chunks_is_refused(inner, tmp_path):
    torch.manual_seed(0)
    model = Masker(inner())
    for use in (Stream, lambda model: export_onnx(model, tmp_path / "step.onnx")):
        with pytest.raises(models.CannotStream, match="Masker cannot stream: its output in chunks differs"):
            use(model)


class Echo(models.Extractor):
    """No filterbank: it keeps its own past."""

    def separate(self, mixture, lips, state=None):
        delayed = with_past(mixture, 100, state.recall(self) if state else {})[:, :-100]
        return mixture + delayed * lips[..., 0].repeat_interleave(640, 1)[:, : mixture.shape[1]]


@pytest.mark.parametrize(
    "make", [lambda: Masker(nn.Linear(17, 17)), lambda: Echo(models.ModelSettings(), models.lip_encoder("small"))]
)
def test_a_users_extractor_streams(make):
    model, (audio, mouth), seed = make().requires_grad_(False), clip(5000, 8), torch.get_rng_state()
    assert_is_offline(streamed(Stream(model), audio, mouth), model, audio, mouth)
    assert torch.equal(seed, torch.get_rng_state())


@pytest.mark.parametrize("name", ["tiny", "falcon"])
def test_several_microphones_stream(name):
    model, (audio, mouth) = build(name, microphones=3), clip(5000, 8, microphones=3)
    stream = Stream(model)
    for wrong in (audio[0], audio[:2], audio.T):
        with pytest.raises(RealssaError, match="3 microphones × samples"):
            stream.push(wrong)
    assert len(stream.push()) == 0
    assert_is_offline(streamed(stream, audio, mouth), model, audio, mouth, 1e-3)  # the phases of weak bins round badly
    assert_is_offline(streamed(Stream(model.double()), audio, mouth), model, audio, mouth, 1e-6)


@pytest.mark.parametrize(
    ("name", "changes"), [("tiny", {"microphones": 2}), pytest.param("falcon", {"depth": 2}, marks=pytest.mark.slow)]
)
def test_the_onnx_step_gives_the_same_samples(name, changes, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    model = build(name, **changes)
    audio, mouth = clip(6400, 9, microphones=model.microphones)
    export_onnx(model, tmp_path / "step.onnx")
    assert b"realssa/models" not in (tmp_path / "step.onnx").read_bytes()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(tmp_path / "step.onnx", options)
    types = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}
    state = {each.name: np.zeros(each.shape, types[each.type]) for each in session.get_inputs()[3:]}
    lag, pieces = int(session.get_modelmeta().custom_metadata_map["lag_frames"]), []
    for frame, sound in enumerate(nn.functional.pad(torch.from_numpy(audio)[None], (0, 640 * lag)).split(640, -1)):
        step = {"audio": sound.numpy(), "mouth": mouth[None, [min(frame, 8)]], "present": np.float32([frame < 9])}
        voice, *following = session.run(None, step | state)
        state = dict(zip(state, following, strict=True))
        pieces.append(voice[0])
    assert lag == 2
    assert_is_offline(np.concatenate(pieces[lag:]), model, audio, mouth, 1e-3 if model.microphones > 1 else 1e-4)
