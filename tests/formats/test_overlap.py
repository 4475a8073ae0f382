"""Parts of a data set, and which of its targets another set has too."""

import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import realssa
from realssa import RealssaError
from realssa.corpora import Clip, open_corpus
from realssa.datasets.base import TargetClip
from realssa.datasets.overlap import Digests, seen_items, trained_on
from tests.formats import builders as b
from tests.formats.test_commands import run


@pytest.fixture(scope="module")
def sim(tmp_path_factory):
    b.sim(root := tmp_path_factory.mktemp("sim"))
    return root


@pytest.fixture(scope="module")
def data(demo_set):
    return realssa.load(demo_set, "train")


def ids(dataset):
    return [example.id for example in dataset]


@given(st.data())
def test_ids_numbers_and_masks_choose_the_same_items(data, draws):
    rows = sorted(draws.draw(st.sets(st.integers(0, len(data) - 1), max_size=5)))
    wanted = [data[row].id for row in rows]
    mask = data.table.id.isin(wanted)
    shuffled = data.table.sort_values("samples").id.isin(wanted)
    parts = [data[key] for key in (rows, np.array(rows, int), wanted, data.table.id[mask], mask, list(mask), shuffled)]
    assert all(ids(part) == list(part.table.id) == wanted for part in parts)
    assert len({part.fingerprint for part in parts} - {data.fingerprint}) == 1


def test_a_part_is_a_data_set(data):
    part = pickle.loads(pickle.dumps(data[[5, -1, 2]]))
    assert ids(part[[2, 0]]) == [data[2].id, data[5].id] and part[data[-1].id].id == data[-1].id
    np.testing.assert_array_equal(part[0].mixture, data[5].mixture)
    assert part.demo and part.has_near and part.split == "train"
    assert ids(part.varied("sir_db", 0)) == ids(part) and data[np.ones(len(data), bool)] is data


def test_a_bad_choice_is_refused(data):
    with pytest.raises(KeyError, match="has no item 'nobody'"):
        data[["nobody"]]
    with pytest.raises(IndexError, match="mask has 2 values"):
        data[[True, False]]
    with pytest.raises(RealssaError, match="has no scene 'moon'"):
        data.of_scenes(["cafe", "moon"])


def test_a_part_by_scene_mixes_fresh_examples_from_its_own_scene_and_clips(data):
    cafe = data.of_scenes(["Cafe"])
    assert ids(cafe) == [example.id for example in data if example.recipe.scene == "medium_indoor"]
    assert cafe.name == "set (medium_indoor)" and data.of_scenes([]) is data
    fresh = [example.recipe for example in cafe.fresh(0, 12)]
    assert {recipe.scene for recipe in fresh} == {"medium_indoor"}
    assert {recipe.target.clip.key for recipe in fresh} <= set(cafe.table.target_clip)


def test_seen_items_of_a_generated_set_are_those_of_its_table(data):
    first = data[range(20)]
    seen = seen_items(data, Digests.from_text(trained_on(first).to_text()))
    assert list(seen.clips) == list(data.table.target_clip.isin(first.table.target_clip))
    assert list(seen.speakers) == list(data.table.target_speaker.isin(first.table.target_speaker))
    assert trained_on(first) | trained_on(data[range(20, len(data))]) == trained_on(data)


def test_the_sim_sets_own_overlap_is_found_and_reported(sim):
    seen = seen_items(realssa.load(sim, "test"), trained_on(realssa.load(sim, "train")))
    assert (list(seen.clips), list(seen.speakers)) == ([1, 1, 0, 0], [1, 1, 1, 0])
    with pytest.raises(RealssaError, match=r"1 problem:\n.*4 test items, 2 have a target clip and 3 a target speaker"):
        run("verify", sim, "--jobs", 1)
    assert "all 4 items of RealSSA-Sim can be read" in run("verify", sim / "test", "--jobs", 1)


def test_a_published_clip_is_the_same_in_every_format(sim, tmp_path):
    b.two_mix(tmp_path / "2mix", b.LRS3, splits=["tt"])  # its targets: 0VJ…1, t2g…4, t2g…4, aB3…50001
    assert seen_items(realssa.load(tmp_path / "2mix"), trained_on(realssa.load(sim, "train"))).clips.all()
    assert not seen_items(realssa.load(tmp_path / "2mix"), trained_on(realssa.load(sim, "val"))).speakers.any()
    path, _ = b.clearervoice(tmp_path / "list")
    assert list(seen_items(realssa.load(path, "test"), trained_on(realssa.load(sim, "train"))).clips) == [1, 0]
    generated = TargetClip.of("lrs3", "any", Clip("test/0VJqrlH9cdI/00001.mp4", "0VJqrlH9cdI", "d", 1, "", ""))
    assert generated[:3] == realssa.load(sim, "train").target_clips()[0][:3]


def test_private_corpora_share_their_content_but_not_their_names(tmp_path):
    b.videos(tmp_path / "one", ["ann/1.mkv", "bob/1.mkv"])
    b.videos(tmp_path / "other", ["ann/x.mkv", "ann/y.mkv", "ann/1.mkv", "cat/1.mkv"])
    (tmp_path / "other/ann/x.mkv").unlink()
    (tmp_path / "other/ann/y.mkv").unlink()
    shutil.copy(tmp_path / "one/bob/1.mkv", tmp_path / "other/cat/2.mkv")
    one, other = realssa.load(tmp_path / "one"), realssa.load(tmp_path / "other")
    seen = seen_items(other, trained_on(one))
    assert (ids(other), list(seen.clips), list(seen.speakers)) == (["ann/1", "cat/1", "cat/2"], [0, 0, 1], [0, 1, 1])
    indexed = open_corpus(tmp_path / "one", "target").clips["digest"].to_pylist()
    assert [target.content for target in one.target_clips()] == indexed


def test_verify_names_overlap_and_unreadable_items_of_a_2mix_set(tmp_path):
    b.two_mix(tmp_path, splits=["tr", "tt"])
    min(tmp_path.glob("audio/*/*/tt/s1/*.wav")).write_bytes(b"no sound")
    with pytest.raises(RealssaError, match=r"(?s)3 problems.*4 test items, 4 have a target clip.*is unreadable"):
        run("verify", tmp_path, "--jobs", 1)
