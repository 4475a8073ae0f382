from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import realssa
from realssa import models
from realssa.training.crops import Crops, augment
from realssa.training.lip_features import LipCache
from realssa.training.recipe import TrainingRecipe
from realssa.training.separation import Separation, SeparationCut, collate


def numbered(frames, mics=(), near=2):
    """Every sample and pixel holds the number of its frame, from 1. Other microphones hear a constant."""
    count = np.arange(1, frames + 1)
    sound = np.full((*mics, frames * 640), -1, np.float32)
    sound[(0,) * len(mics)] = np.repeat(count, 640)
    mouth = np.broadcast_to(count[:, None, None], (frames, 96, 96)).astype(np.uint8)
    talkers = np.repeat(2 * sound[None], near, axis=0)
    return SimpleNamespace(target=sound, mixture=3 * sound, near=talkers, mouth=mouth, mouth_key=f"clip {frames}")


@given(frames=st.integers(1, 120), length=st.integers(5, 60), seed=st.integers(0, 99), mics=st.sampled_from([(), (4,)]))
def test_lips_and_every_stem_stay_in_step(frames, length, seed, mics):
    cut = SeparationCut(TrainingRecipe(crop_s=length / 25, contrastive=1))
    item = cut(numbered(frames, mics), np.random.default_rng(seed))
    heard, there = item["target"].reshape(length, 640), min(frames, length)
    assert (heard[:there] == item["mouth"][:there, 0, :1]).all() and not heard[there:].any()
    assert (item["mixture"] == 3 * item["target"]).all() and (item["near"] == 2 * item["target"]).all()
    assert item["mouth"].shape == (length, 88, 88) and item["mixture"].dtype == np.float32


def test_crops_avoid_pauses():
    example = numbered(100)
    example.target = example.target * (np.arange(64_000) >= 51_200)
    cut = SeparationCut(TrainingRecipe(crop_s=0.4))
    assert all(cut(example, np.random.default_rng(seed))["target"].any() for seed in range(50))


def test_augmentation_shifts_and_mirrors_whole_clips():
    frames = np.broadcast_to(np.arange(96, dtype=np.uint8), (3, 96, 96))
    views = [augment(frames, np.random.default_rng(seed)) for seed in range(200)]
    assert all((view == view[0]).all() for view in views)
    assert {int(view[0, 0, 0]) for view in views} == {*range(9), *range(87, 96)}


def test_each_negative_belongs_to_its_own_item():
    cut = SeparationCut(TrainingRecipe(contrastive=1))
    batch = collate([cut(numbered(50, near=near), np.random.default_rng(0)) for near in (2, 0, 1)])
    assert batch["owners"].tolist() == [0, 0, 2] and batch["near"].shape == (3, 32_000)


@pytest.mark.parametrize("fresh", [False, True])
def test_a_crop_depends_on_seed_and_index_alone_and_comes_from_the_train_split(demo_set, fresh):
    data = realssa.load(demo_set, "train")

    def stream(seed):
        return Crops(data, lambda example, rng: (example.recipe, rng.random()), seed, fresh)

    indices, first, second = [*range(len(data)), 700], stream(1), stream(1)
    items = [first[index] for index in indices]
    assert items == [second[index] for index in reversed(indices)][::-1] and items[0] != stream(2)[0]
    assert {recipe.target.speaker for recipe, _ in items}.isdisjoint(
        realssa.load(demo_set, "test").table.target_speaker
    )
    stored = sum(recipe.id == each.id and recipe == each.recipe for recipe, _ in items[:-1] for each in data)
    assert stored == (0 if fresh else len(data))


def test_cached_features_are_the_encoders_and_follow_its_weights(demo_set):
    example, model = realssa.load(demo_set, "train")[0], models.create("tiny")
    cut = Separation(model, TrainingRecipe(), frozen_lips=True).cut
    expected = model.lip_encoder(torch.tensor(example.mouth)[None])[:, 3:13]
    found = []
    for cached in (False, True):
        lips = cut.cache.look_up(example, 3, 10, mirrored=False)
        assert (lips.features is not None) == cached
        found.append(LipCache.complete([lips], model.lip_encoder, torch.device("cpu")))
    assert torch.equal(*found) and torch.allclose(found[0], expected, atol=2e-3)
    assert cut.cache.look_up(example, 3, 10, mirrored=True).features is None
    assert LipCache(models.create("tiny").lip_encoder).look_up(example, 3, 10, False).features is None
    lips.path.write_bytes(lips.path.read_bytes()[:500])
    assert cut.cache.look_up(example, 3, 10, mirrored=False).features is None
