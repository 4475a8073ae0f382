import copy
import os
import time
import warnings

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from realssa import models
from realssa.benchmark.profiler import Profile, profile
from realssa.benchmark.profiler.costs import count_macs, peak_bytes
from realssa.benchmark.profiler.survey import ProfileRequest, survey
from realssa.errors import RealssaError
from realssa.models.layers import Depthwise

size = st.integers(1, 9)


class Users(nn.Module):
    """A user's model made of one function of the mixture and one of each frame's brightness."""

    def __init__(self, sound=lambda x: x, sight=lambda v: v):
        super().__init__()
        self.sound, self.sight = sound, sight

    def forward(self, mixture, mouth):
        brightness = self.sight(mouth.float().mean((2, 3)) / 255)
        return self.sound(mixture) * brightness.repeat_interleave(640, 1)


def ahead(steps):
    return lambda x: x + functional.pad(x, (0, steps))[:, steps:]


@given(size, size, size, size, st.sampled_from([(nn.LSTM, 4), (nn.GRU, 3)]), st.booleans())
def test_recurrent_macs_equal_a_count_by_hand(batch, steps, width, hidden, kind, both_ways):
    layer, gates = kind[0](width, hidden, batch_first=True, bidirectional=both_ways), kind[1]
    by_hand = batch * steps * (1 + both_ways) * gates * hidden * (width + hidden)
    assert count_macs(lambda: layer(torch.ones(batch, steps, width))) == by_hand


@given(size, size)
def test_transformer_macs_equal_a_count_by_hand(batch, steps):
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval()
    by_hand = batch * steps * (4 * 16 * 16 + 2 * steps * 16 + 2 * 16 * 24)
    assert count_macs(lambda: layer(torch.ones(batch, steps, 16))) == by_hand


def test_transforms_and_our_layers_are_counted():
    window = torch.hann_window(256)
    spectrum = torch.stft(torch.ones(2560), 256, 128, window=window, return_complex=True)
    assert count_macs(lambda: torch.stft(torch.ones(2560), 256, 128, window=window, return_complex=True)) == 21 * 2048
    assert count_macs(lambda: torch.istft(spectrum, 256, 128, window=window)) == 21 * 2048
    large = torch.ones(1, 64, 64, 32)
    assert count_macs(lambda: nn.Linear(32, 48)(large)) == 64 * 64 * 32 * 48
    assert count_macs(lambda: Depthwise(32, (5, 5))(large)) == 64 * 64 * 32 * 25


def test_peak_memory_is_the_most_held_at_once():
    def run():
        for _ in range(5):
            torch.ones(1000, 1000).neg()

    assert peak_bytes(run, torch.device("cpu")) == pytest.approx(8e6, rel=1e-3)


@pytest.mark.parametrize(("samples", "frames"), [(0, 0), (1, 1), (1920, 3), (1921, 0), (0, 4), (9000, 20)])
def test_a_known_lookahead_is_measured_to_the_sample(samples, frames):
    found = profile(Users(ahead(samples), ahead(frames)), quick=True)
    assert (found.audio_lookahead_ms, found.video_lookahead_ms) == (samples / 16, frames * 40)
    assert found.causal == (samples <= 1920 and frames <= 3)
    assert found.real_time_factor is None


class HiddenGlobalNorm(nn.Module):
    """At its initial values, the layer norm cancels the global norm before it."""

    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(16, 32), nn.Linear(32, 16)
        self.clip_norm, self.local_norm = nn.GroupNorm(1, 32), nn.LayerNorm(32, eps=1e-12)

    def forward(self, x):
        frames = self.encode(x.unflatten(1, (-1, 16)))
        return self.decode(self.local_norm(self.clip_norm(frames.mT).mT)).flatten(1)


class BehindAClosedGate(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return x + self.gain * x.mean()


@pytest.mark.parametrize("sound", [HiddenGlobalNorm, BehindAClosedGate, lambda: lambda x: x / x.abs().max()])
def test_a_global_statistic_of_the_sound_is_caught(sound):
    found = profile(Users(sound()), quick=True)
    assert (found.causal, found.audio_lookahead_ms, found.video_lookahead_ms) == (False, None, 0)


def test_a_leak_around_one_of_our_models_is_caught():
    tiny = models.create("tiny")

    class Levelled(type(tiny)):
        def forward(self, mixture, mouth):
            return super().forward(mixture / mixture.std(), mouth)

    assert not profile(Levelled(tiny.settings, tiny.lip_encoder), quick=True).causal


def test_a_global_statistic_of_the_video_is_caught():
    found = profile(Users(sight=lambda v: v.softmax(1)), quick=True)
    assert (found.causal, found.audio_lookahead_ms, found.video_lookahead_ms) == (False, 0, None)


def test_blocks_are_probed_where_they_look_furthest_ahead():
    def by_block(x):
        return functional.layer_norm(x.unflatten(1, (-1, 3200)), [3200]).flatten(1)

    assert profile(Users(by_block), quick=True).audio_lookahead_ms == 3199 / 16


def test_rounding_noise_and_random_draws_are_not_lookahead():
    taps = torch.fft.rfft(0.9 ** torch.arange(50), 65536)

    def by_fft(x):
        return torch.fft.irfft(torch.fft.rfft(x, 65536) * taps)[:, : x.shape[1]] + 0.01 * torch.randn_like(x)

    assert profile(Users(by_fft), quick=True).audio_lookahead_ms == 0


def test_a_full_profile_agrees_with_counts_by_hand_and_leaves_the_model_alone():
    model = models.create("tiny").train()
    before, seed = copy.deepcopy(model.state_dict()), torch.get_rng_state()

    found = profile(model, seconds=1)

    everything, lips = (sum(p.numel() for p in part.parameters()) for part in (model, model.lip_encoder))
    assert (found.parameters, found.parameters_with_lips) == (everything - lips, everything)
    matrices = sum(p.numel() for name, p in model.named_parameters() if p.dim() == 2 and "lip_encoder" not in name)
    assert 25 * matrices < found.macs < found.macs_with_lips
    assert found.memory_with_lips_mb > found.memory_mb > 4 * found.parameters / 1e6
    assert found.causal
    assert found.video_lookahead_ms <= found.stream_delay_ms <= 120
    assert None not in (found.training_step_ms, found.real_time_factor, found.chunk_p99_ms)
    assert Profile.model_validate_json(found.model_dump_json()) == found
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())
    assert all(part.training for part in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())
    assert torch.equal(seed, torch.get_rng_state())


@pytest.mark.parametrize(
    ("sound", "message"), [(lambda x: x * torch.nan, "not finite"), (lambda x: x[None], "must return a tensor")]
)
def test_a_broken_model_gets_a_clear_error(sound, message):
    with pytest.raises(RealssaError, match=message):
        profile(Users(sound), quick=True)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (ProfileRequest(["tiny", "falcn"]), "no model 'falcn'"),
        (ProfileRequest(["tiny"], seconds=3600), "0.2 to 60"),
        (ProfileRequest(["tiny"], seconds=float("nan")), "0.2 to 60"),
        (ProfileRequest(["tiny"], device="tpu"), "--device"),
        (ProfileRequest(["tiny"], checkpoint="released", lip_encoder="small"), "checkpoint fixes"),
    ],
)
def test_bad_requests_are_refused_before_any_work(request_, message, tmp_path):
    with pytest.raises(RealssaError, match=message):
        survey(request_, tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())


def test_preparing_is_never_in_the_latency(monkeypatch):
    class SlowToPrepare:
        """Like a GPU's fast path: unless it is warmed up, it compiles at its first calls."""

        def __init__(self, module, **_):
            self.module, self.waits = module, 5

        @property
        def separate(self):
            return SlowToPrepare(lambda *inputs: models.run(self.module, *inputs).estimate)

        def warm_up(self, *inputs):
            self.waits = 0
            return ("graph",)

        def __call__(self, *inputs):
            time.sleep(0.5 * (self.waits > 0))
            self.waits -= 1
            return self.module(*inputs)

    monkeypatch.setattr("realssa.benchmark.profiler.measure.accelerate", SlowToPrepare)
    found = profile(models.create("tiny", hidden=8), seconds=0.2, quick=True)
    assert found.latency_ms < found.latency_with_lips_ms < 250
    assert found.speedups == "graph"


def test_the_look_ahead_of_any_microphone_counts():
    model = Users(lambda x: x[:, 0] + ahead(320)(x[:, 2]))
    model.microphones = 3
    assert profile(model, quick=True).audio_lookahead_ms == 20


def test_a_survey_of_a_checkpoint_changes_nothing_in_the_process(tmp_path, monkeypatch):
    monkeypatch.delenv("KINETO_LOG_LEVEL", raising=False)
    models.save(models.create("tiny", hidden=8, microphones=2), tmp_path / "model.safetensors")
    before, seed = (dict(os.environ), list(warnings.filters)), torch.get_rng_state()

    profiles, failures = survey(ProfileRequest([], 0.2, "cpu", str(tmp_path)))

    assert (list(profiles), failures) == ([("tiny", "cpu")], [])
    assert profiles["tiny", "cpu"].stream_delay_ms == 120
    assert (dict(os.environ), warnings.filters) == before
    assert torch.equal(seed, torch.get_rng_state())


def test_out_replaces_only_a_table_of_profiles(tmp_path):
    request, out = ProfileRequest([f"{__name__}:Users"], quick=True), tmp_path / "out.csv"
    for _ in range(2):
        survey(request, out)
    assert len(pd.read_csv(out)) == 1
    out.write_text("model,score\nmine,3\n")
    with pytest.raises(RealssaError, match="would be lost"):
        survey(request, out)
    assert out.read_text() == "model,score\nmine,3\n"


def test_the_command_keeps_good_rows_when_one_model_fails(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, mixture, mouth):\n"
        "        return mixture / mixture.std()\n"
        "def broken():\n"
        "    return 1 / 0\n"
    )
    said = cli(
        "profile", "--model", "mine:Net", "mine:broken", "--quick", "--out", "cost.csv", cwd=tmp_path, fails=True
    )

    assert all(words in said for words in ("whole clip", "One clip of 2 s", "cpu", "mine.py:6"))
    table = pd.read_csv(tmp_path / "cost.csv")
    assert table[["model", "causal", "seconds"]].values.tolist() == [["mine:Net", False, 2.0]]


def test_models_lists_every_name(capsys):
    from realssa.cli.models import models as command

    command()
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.strip()]
    assert set(models.names()) <= set(listed)
