import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import realssa
from realssa import RealssaError, models
from realssa.datasets import Example
from realssa.training.crops import ExampleStream, augment
from realssa.training.lip_features import LipCache
from realssa.training.recipe import TrainingRecipe
from realssa.training.separation import SeparationCut


def numbered(frames, mics=(), near=2):
    """Every sample and pixel holds the number of its frame, from 1. Other microphones hear a constant."""
    count = np.arange(1, frames + 1)
    sound = np.full((*mics, frames * 640), -1, np.float32)
    sound[(0,) * len(mics)] = np.repeat(count, 640)
    example = Example()
    example.target, example.mixture, example.near = sound, 3 * sound, np.repeat(2 * sound[None], near, axis=0)
    example.mouth = np.broadcast_to(count[:, None, None], (frames, 96, 96)).astype(np.uint8)
    return example


@given(
    frames=st.integers(1, 120),
    length=st.integers(5, 60),
    seed=st.integers(0, 99),
    mics=st.sampled_from([((), 1), ((4,), 1), ((4,), 4)]),
    near=st.integers(0, 3),
)
def test_lips_and_every_stem_stay_in_step_and_in_shape(frames, length, seed, mics, near):
    recorded, heard = mics
    cut = SeparationCut(TrainingRecipe(), heard, most_near=3)
    item = cut(numbered(frames, recorded, near), length, np.random.default_rng(seed))
    sound, there = item["target"].reshape(length, 640), min(frames, length)
    assert (sound[:there] == item["mouth"][:there, 0, :1]).all() and not sound[there:].any()
    assert item["mixture"].shape == (*recorded * (heard > 1), length * 640) and item["mixture"].dtype == np.float32
    assert (np.atleast_2d(item["mixture"])[0] == 3 * item["target"]).all()
    assert (item["near"][:near] == 2 * item["target"]).all() and not item["near"][near:].any()
    assert item["mouth"].shape == (length, 96, 96) and len(item["near"]) == 3


def test_crops_avoid_pauses():
    example = numbered(100)
    example.target = example.target * (np.arange(64_000) >= 51_200)
    cut = SeparationCut(TrainingRecipe())
    assert all(cut(example, 10, np.random.default_rng(seed))["target"].any() for seed in range(50))


def test_augmentation_shifts_and_mirrors_whole_clips():
    frames = np.broadcast_to(np.arange(96, dtype=np.uint8), (3, 96, 96))
    views = [augment(frames, np.random.default_rng(seed)) for seed in range(200)]
    assert all((view == view[0]).all() for view in views)
    assert {int(view[0, 4, 4]) for view in views} == {*range(9), *range(87, 96)}


def test_bad_video_spoils_the_lips_of_training_crops_alone():
    cut, rng = SeparationCut(TrainingRecipe(video={"offset_ms": 80})), np.random.default_rng(0)
    for item, late_by in [(cut(numbered(50), 10, rng), 2), (cut(numbered(50), 10, None), 0)]:
        assert (item["target"][::640] - item["mouth"][:, 0, 0])[2:].tolist() == [late_by] * 8


@pytest.mark.parametrize("fresh", [False, True])
def test_an_example_depends_on_seed_and_index_alone_and_comes_from_the_train_split(demo_set, fresh):
    data = realssa.load(demo_set, "train")

    def entries(seed, indices):
        stream = ExampleStream(data, seed, fresh)
        return [(example.recipe, rng.random()) for example, rng in map(stream.__getitem__, indices)]

    indices = [*range(len(data)), 700]
    items = entries(1, indices)
    assert items == entries(1, indices[::-1])[::-1] and items[0] != entries(2, [0])[0]
    tested = realssa.load(demo_set, "test").table.target_speaker
    assert {recipe.target.speaker for recipe, _ in items}.isdisjoint(tested)
    stored = sum(recipe.id == each.id and recipe == each.recipe for recipe, _ in items[:-1] for each in data)
    assert stored == (0 if fresh else len(data))


@pytest.mark.parametrize("fresh", [False, True])
def test_crops_work_in_a_plain_loader_with_lasting_workers(demo_set, fresh):
    crops = realssa.Crops(demo_set, seconds=0.4, fresh=fresh, seed=3)
    loader, passes = DataLoader(crops, 2, sampler=[5, 0, 9, 2], num_workers=2, persistent_workers=True), []
    for epoch in (0, 1):
        crops.set_epoch(epoch)
        passes.append(list(loader)[1])
        assert all(torch.equal(passes[-1][name][0], crops[9][name]) for name in ("mixture", "target", "mouth"))
    assert passes[0]["mouth"].shape == (2, 10, 96, 96) and not torch.equal(passes[0]["target"], passes[1]["target"])
    with pytest.raises(IndexError):
        crops[len(crops)]


def test_crops_are_windows_of_the_train_split_each_item_once(demo_set):
    whole, crops = realssa.load(demo_set), realssa.Crops(realssa.load(demo_set), seconds=0.4)
    places = {
        example.mixture[at : at + 640].tobytes(): (example, at)
        for example in whole
        for at in range(0, len(example.mixture), 640)
    }
    found = [(crop, *places[crop["mixture"][:640].numpy().tobytes()]) for crop in crops]
    assert sorted(example.id for _, example, _ in found) == sorted(whole.table.id[whole.table.split == "train"])
    for crop, example, at in found:
        assert np.array_equal(crop["target"], example.target[at : at + 6400])
        assert np.array_equal(crop["mouth"], example.mouth[at // 640 :][:10])
    with pytest.raises(RealssaError, match="seconds"):
        realssa.Crops(demo_set, seconds=0)


def test_cached_features_are_the_encoders_and_damaged_ones_are_never_believed(demo_set):
    data, encoder = realssa.load(demo_set, "train"), models.lip_encoder("small")
    cache, expected = LipCache(encoder), encoder(torch.tensor(data[0].mouth)[None])[0, 3:13]

    def features(example=data[0], mirrored=False):
        found = cache.look_up(example, 3, 10, mirrored)
        lips = torch.from_numpy(found["lips"])[None]
        cache.fill(lips, [found["miss"]], encoder)
        return lips[0], found["miss"]

    (cold, miss), (warm, hit) = features(), features()
    assert torch.equal(cold, warm) and torch.allclose(cold.float(), expected, atol=2e-3) and hit is None
    assert LipCache(models.lip_encoder("small")).look_up(data[0], 3, 10, False)["miss"]
    good, other = miss.path.read_bytes(), features(mirrored=True)[1].path.read_bytes()
    for damaged in (bytes(len(good)), good[:500], b"", good[:4000] + bytes(100) + good[4100:], other):
        miss.path.write_bytes(damaged)
        assert torch.equal(features()[0], cold) and miss.path.read_bytes() == good
