"""Batches, reused lip features, wrong lips and the oracle, each against the plain way."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import torch
from hypothesis import given
from hypothesis import strategies as st

import realssa
from realssa import models
from realssa.benchmark import lips, separating
from realssa.benchmark.lip_reuse import LipFeatures
from realssa.benchmark.passes import estimate_file
from realssa.benchmark.references import ideal_ratio_mask
from realssa.benchmark.separating import ModelInput, Separator
from realssa.benchmark.sweep import Sweep
from realssa.datasets.base import TargetClip
from tests.benchmark import own_models
from tests.benchmark.benching import sets

__all__ = ["sets"]
CPU = torch.device("cpu")


@pytest.mark.parametrize("name", ["tiny", "falcon", "pooling"])
def test_batches_and_reused_features_give_what_one_clip_at_a_time_gives(sets, name):
    torch.manual_seed(0)
    model = own_models.Pooling() if name == "pooling" else models.create(name, lip_encoder="small")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.02 * torch.randn_like(parameter))
    data = realssa.load(sets / "everything")
    kinds = [lips.own, *lips.ablations(data, ["frozen", "blank", "other"]).values()]
    alike = data[data.table.samples == data.table.samples.mode()[0]][:2]
    inputs = [ModelInput(each.mixture, shown(each)) for each in alike for shown in kinds]

    separator = Separator(model, CPU)
    assert len(alike) == 2 and (separator.batch_samples == 0) == (name == "pooling")
    for given_input, estimate in zip(inputs, separator.estimates(inputs), strict=True):
        with torch.no_grad():
            plain = model(torch.tensor(given_input.mixture)[None], torch.tensor(given_input.shown.frames)[None])[0]
        assert np.abs(estimate - plain.numpy()).max() < 1e-4 * plain.abs().max()


@given(st.integers(0, 3), st.integers(1, 12), st.lists(st.integers(0, 99), min_size=1, max_size=9), st.data())
def test_spliced_features_are_those_of_the_frames_shown(reach, frames, starts, data):
    mouth = np.random.default_rng(frames).integers(256, size=(frames, 96, 96), dtype=np.uint8)
    runs = [
        (start + np.arange(data.draw(st.integers(1, 9))) * data.draw(st.integers(0, 1))) % frames for start in starts
    ]
    shown = lips.Shown(mouth, np.concatenate(runs), data.draw(st.sampled_from([None, "key"])))

    def windowed(clip):
        return torch.tensor(
            np.convolve(clip[:, 0, 0] + 1.0, 7.0 ** np.arange(2 * reach + 1))[reach:][: len(clip), None]
        )

    def recurrent(clip):
        return windowed(clip).cumsum(0)

    for encode in (windowed, recurrent):
        assert torch.equal(LipFeatures(encode, reach)(shown), encode(shown.frames))


def test_wrong_lips_cost_a_few_frames():
    encoded = []
    features = LipFeatures(lambda clip: encoded.append(len(clip)) or torch.tensor(clip[:, 0, :1] * 1.0), 2)
    example = item(100)
    features(lips.frozen(item(9)))
    encoded.clear()
    for shown in (lips.own(example), lips.own(example), lips.frozen(example), lips.blank(example)):
        features(shown)
    features(lips.Shown(example.mouth, np.arange(150) % 100, example.mouth_key))
    assert encoded[0] == 100 and sum(encoded[1:]) < 32


def test_a_long_recording_runs_in_pieces_and_a_causal_model_gives_the_same(monkeypatch, sets):
    example, separator = realssa.load(sets / "one")[0], Separator(models.create("tiny"), CPU)
    whole = separator(example)
    monkeypatch.setattr(separating, "LONGEST_MIXTURE_S", 0.4)
    monkeypatch.setattr(separator, "_pass", lambda *_: pytest.fail("the whole recording was run at once"))
    assert separator(example) == pytest.approx(whole, abs=1e-4)


def test_the_ideal_ratio_mask_matches_scipy(sets):
    example = realssa.load(sets / "one")[0]
    options = {"nperseg": 512, "noverlap": 384}
    wanted, rest = (
        scipy.signal.stft(each, **options)[2] for each in (example.target, example.mixture - example.target)
    )
    mask = np.sqrt(abs(wanted) ** 2 / (abs(wanted) ** 2 + abs(rest) ** 2 + 1e-30))
    assert ideal_ratio_mask(example) == pytest.approx(
        scipy.signal.istft(mask * (wanted + rest), **options)[1], abs=1e-5
    )


def item(frames, name="a", near=(), first=0):
    mouth = np.broadcast_to(first + np.arange(frames)[:, None, None], (frames, 96, 96)).astype(np.uint8)
    return SimpleNamespace(id=name, mouth=mouth, mouth_key=name, near_mouths=list(near), recipe=None)


def test_swapped_lips_and_bad_video_without_recipes():
    assert lips.swapped(item(4, near=[None, item(3, first=10).mouth])).frames[:, 0, 0].tolist() == [10, 11, 12, 12]
    assert lips.swapped(item(4, near=[None])) is None
    _, late = Sweep.parse("offset").at(80, [item(5)])
    assert late(item(5)).frames[:, 0, 0].tolist() == [0, 0, 0, 1, 2]


@pytest.mark.parametrize(
    ("speakers", "clips", "expected"),
    [("xxyx", "1234", [20, 20, 30, 20]), ("xxxx", "1121", [20, 20, 30, 20]), ("xxxx", "1111", None)],
)
def test_another_items_lips_are_another_speakers_or_clips_or_there_are_none(speakers, clips, expected):
    class Items(list):
        table = pd.DataFrame({"id": list("abcd")})

        def target_clips(self):
            return [TargetClip("corpus", speaker, clip) for speaker, clip in zip(speakers, clips, strict=True)]

    data = Items(item(2, name, first=10 * n) for n, name in enumerate("abcd"))
    other = lips.of_another_item(data)
    assert (other and [other(example).frames[0, 0, 0] for example in data]) == expected


@given(st.text("./\\ a-", min_size=1, max_size=8))
def test_no_id_leads_out_of_the_estimates_folder(tmp_path_factory, name):
    folder = tmp_path_factory.getbasetemp()
    assert estimate_file(folder, name).resolve().is_relative_to(folder.resolve())
