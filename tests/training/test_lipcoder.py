import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import realssa
from realssa.errors import RealssaError
from realssa.models import lip_encoder
from realssa.models.lips.tokeniser.attention import TaylorAttention
from realssa.models.lips.tokeniser.quantiser import CODES, Quantiser
from realssa.training import TrainingRequest, plan_training, train
from realssa.training.lipcoder import RECIPE, LipPretraining, PretrainingSettings
from realssa.training.recipe import TrainingRecipe
from realssa.training.teacher import SoundTeacher, StoredTeacher
from tests.models.golden import error

BRIEF = {"batch_size": 1, "crop_s": 0.2, "learning_rate": 3e-3}


@given(st.integers(1, 12), st.integers(1, 30), st.integers(0, 99))
@torch.no_grad()
def test_taylor_attention_equals_its_quadratic_form(images, pixels, seed):
    torch.manual_seed(seed)
    layer, x = TaylorAttention(5, heads=3, width=2), torch.randn(images, pixels, 5)
    query = layer.query(x).unflatten(2, (3, 2))
    key, value = layer.key_value(x).unflatten(2, (2, 3, 2)).unbind(2)
    s = torch.einsum("bihd,bjhd->bhij", query, key) / 2**0.5
    weights = 1 + s + s * s / 2
    attended = torch.einsum("bhij,bjhd->bihd", weights / weights.sum(-1, keepdim=True), value)
    assert error(layer(x), layer.output(attended.flatten(2))) < 1e-4


def test_the_codebook_follows_drifting_frames_and_stays_in_use():
    torch.manual_seed(0)
    quantiser, mixing = Quantiser(8), torch.randn(3, 8)
    with torch.no_grad():
        for step in range(200):
            mixing = torch.randn(3, 8) if step == 60 else mixing
            quantiser(torch.randn(4, 50, 3) @ mixing)
        codebook = quantiser.codebook.clone()
        result = quantiser.eval()(torch.randn(1, 4000, 3) @ mixing)
    assert len(result.tokens.unique()) > 0.9 * CODES
    assert result.commitment < 0.1
    assert torch.equal(codebook, quantiser.codebook)


class EverySecondRow(nn.Module):
    """As wide as a path of the encoder, and free."""

    def forward(self, frames, state=None):
        return frames[:, :, ::2].flatten(2)


class EachRowTwice(nn.Module):
    def forward(self, features):
        return features.unflatten(2, (44, 88)).repeat_interleave(2, 2)


def opening_mouths(clips, frames):
    """New faces with a dark gap, and a teacher whose every band follows the gap's height."""
    height = torch.rand(clips, frames, 1)
    faces = nn.functional.interpolate(torch.randint(100, 160, (clips, 1, 12, 12), dtype=torch.uint8), 96)
    is_gap = (torch.arange(96) - 48).abs() < 16 * height
    teacher = (height - 0.5) * 12**0.5 * torch.linspace(-1.7, 1.7, SoundTeacher.width)
    return {"mouth": torch.where(is_gap[..., None], 30, faces), "teacher": teacher}


def test_distillation_soon_beats_a_constant_on_new_faces():
    """The gradient passes the real student and quantiser, at the default weights and rate."""
    torch.manual_seed(0)
    recipe = TrainingRecipe(**RECIPE)
    objective = LipPretraining(PretrainingSettings(), recipe).train()
    objective.lip_encoder.semantic = objective.lip_encoder.reconstruction = EverySecondRow()
    objective.decoder = EachRowTwice()
    optimizer = torch.optim.Adam(objective.parameters(), recipe.learning_rate)
    for _ in range(16):
        optimizer.zero_grad()
        objective.losses(opening_mouths(8, 12))["loss"].backward()
        optimizer.step()

    unseen = opening_mouths(8, 50)
    validated, teacher = objective.eval().validate(unseen), unseen["teacher"].numpy()
    constant = np.square(teacher - teacher.mean(1, keepdims=True)).mean((1, 2))
    assert validated["constant"].numpy() == pytest.approx(constant, rel=1e-4)
    assert validated["distillation"] < 0.5 * constant.mean()


@pytest.fixture(scope="module")
def example(demo_set):
    return realssa.load(demo_set, "train")[0]


def test_a_clips_features_are_cut_where_the_example_starts(example, tmp_path):
    target = example.recipe.target
    path = tmp_path / f"{target.clip.key}.npy"
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.arange(target.clip.samples // 640, dtype=np.float16)[:, None])
    features = StoredTeacher.open(tmp_path).features(example)
    assert features[:, 0].tolist() == [target.start // 640 + frame for frame in range(len(example.mouth))]


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("other", lambda frames: np.ones((frames, 4)), "no features for"),
        (None, lambda frames: np.ones((2 * frames, 4)), "25 frames a second"),
        (None, lambda frames: np.full((frames, 4), np.nan), "NaN"),
        (None, lambda frames: np.ones(frames), "frames × width"),
        (None, lambda frames: np.array([{}]), "not an array of numbers"),
    ],
)
def test_bad_teacher_files_are_named(example, tmp_path, name, make, message):
    np.save(tmp_path / f"{name or example.id}.npy", make(len(example.mouth)))
    with pytest.raises(RealssaError, match=message):
        StoredTeacher.open(tmp_path).features(example)


def test_a_missing_teacher_file_is_refused_before_training(demo_set, tmp_path):
    np.save(tmp_path / "other.npy", np.ones((5, 4)))
    with pytest.raises(RealssaError, match="no features for"):
        plan_training(TrainingRequest("dp-lipcoder", demo_set, "1steps", overrides={"model.teacher": str(tmp_path)}))


def test_the_sound_teacher_follows_the_voice(example):
    loudness = np.log(np.square(example.target).reshape(-1, 640).mean(1) + 1e-7)
    assert np.corrcoef(SoundTeacher().features(example).mean(1), loudness)[0, 1] > 0.7


def test_pretraining_learns_and_its_checkpoint_serves_another_model(demo_set, tmp_path):
    for each in (*realssa.load(demo_set, "train"), *realssa.load(demo_set, "val")):
        np.save(tmp_path / f"{each.id}.npy", np.ones((len(each.mouth), 6), np.float32))
    planned = plan_training(
        TrainingRequest("dp-lipcoder", demo_set, "12steps", overrides=BRIEF | {"model.teacher": str(tmp_path)})
    )
    item = planned.objective.cut(planned.val[0], 5, None)
    batch = {key: torch.tensor(value)[None] for key, value in item.items()}
    before = planned.objective.eval().validate(batch)

    run = train(planned, tmp_path / "run")

    assert planned.objective.eval().validate(batch)["reconstruction"] < 0.7 * before["reconstruction"]
    logged = pd.read_csv(run.folder / "log.csv").iloc[-1]
    assert logged["val_distillation"] > logged["val_constant"] == 0  # this teacher never changes
    overrides = {"lip_weights": str(run.checkpoint)}
    encoder = plan_training(
        TrainingRequest("tiny", demo_set, "1steps", "dp-lipcoder", overrides)
    ).objective.model.lip_encoder
    assert error(encoder(batch["mouth"]), planned.objective.lip_encoder(batch["mouth"])) < 1e-5
    assert not any(parameter.requires_grad for parameter in encoder.parameters())
    with pytest.raises(RealssaError, match="padded_on_the_past_side"):
        plan_training(TrainingRequest("tiny", demo_set, "1steps", "dp-lipcoder-causal", overrides))


@pytest.mark.parametrize("name", ["dp-lipcoder", "dp-lipcoder-causal", "lipcoder", "lip-autoencoder"])
@torch.no_grad()
def test_each_encoder_looks_exactly_as_far_ahead_as_it_says(name):
    torch.manual_seed(0)
    encoder = lip_encoder(name).eval()
    for key, value in encoder.named_parameters():
        if key.endswith("excite.bias"):
            value.zero_()
    mouth = torch.randint(256, (1, encoder.lookahead + 2, 96, 96), dtype=torch.uint8)
    changed = torch.cat([mouth[:, :-1], 255 - mouth[:, -1:]], 1)
    assert (encoder(mouth) != encoder(changed)).any(2)[0, :2].tolist() == [False, True]
