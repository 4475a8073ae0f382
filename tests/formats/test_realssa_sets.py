import json
import os
import shutil

import numpy as np
import pytest

import realssa
from realssa import RealssaError
from tests.formats import builders as b


@pytest.fixture(scope="module")
def sim(tmp_path_factory):
    root = tmp_path_factory.mktemp("sim") / "RealSSA-Sim"
    return root, b.sim(root)


def one_item(**changes):
    rng = np.random.default_rng(0)
    return b.sim_members("a", b.voice(rng, 4, 16000), b.voice(rng, 4, 16000), b.lips(rng, 25)) | changes


def test_sim_gives_four_channels_grey_lips_and_its_conditions(sim, capsys):
    root, truth = sim
    whole, test = realssa.load(root), realssa.load(root, "test")
    b.assert_holds(whole, truth)
    assert whole.splits == ("train", "val", "test") and (len(whole), len(test)) == (10, 4)
    assert whole.trainable and not whole.has_near and not whole.redistributable
    row = test.table.iloc[0]
    assert (row.scene, row.rt60_s, row.n_near, row.n_far, row.n_events) == ("large_public", 0.45, 2, 1, 0)
    assert list(row.near_sir_db) == [9.98, 14.63] and test[0].text == f"WORDS OF {row.id}"
    assert list(test.table.target_speaker) == ["0VJqrlH9cdI", "t2gbcVaZ448", "aB3_1_2-xyz", "testtest-01"]
    assert (test.name, test.microphones, test.splits_overlap_as_published) == ("RealSSA-Sim", 4, True)
    assert "published set has 9,169" in capsys.readouterr().err
    with pytest.raises(RealssaError, match="no near stem"):
        _ = test[0].near


def test_a_test_split_downloaded_alone_is_the_same_test_set(sim, tmp_path):
    shutil.copytree(sim[0] / "test", tmp_path / "elsewhere")
    alone = realssa.load(tmp_path / "elsewhere")
    assert alone.splits == ("test",) and alone.fingerprint == realssa.load(sim[0], "test").fingerprint
    assert alone.fingerprint != realssa.load(sim[0], "train").fingerprint
    assert len(realssa.load(tmp_path / "elsewhere" / "test-000001.tar")) == 2
    with pytest.raises(RealssaError, match="has no split 'train'"):
        realssa.load(tmp_path / "elsewhere", "train")


@pytest.mark.parametrize("kept", [0, 100, 512, 129_024, 300_000])
def test_a_cut_shard_is_refused(tmp_path, kept):
    path = tmp_path / "test-000000.tar"
    b.shard(path, one_item())
    os.truncate(path, kept)
    with pytest.raises(RealssaError, match=r"test-000000\.tar is cut short"):
        realssa.load(tmp_path)


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_among_the_mouths_is_not_run(tmp_path):
    b.shard(tmp_path / "set/test-000000.tar", one_item(**{"a.mouths.pt": b.pt(Planted(tmp_path / "ran"))}))
    with pytest.raises(RealssaError, match=r"a\.mouths\.pt is unreadable"):
        _ = realssa.load(tmp_path / "set")[0].mouth
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("member", "message"), [("a.json", "a.json is not valid JSON"), ("a.mix.wav", "a.mix.wav is unreadable")]
)
def test_a_damaged_member_is_named(tmp_path, member, message):
    b.shard(tmp_path / "test-000000.tar", one_item(**{member: b"{oops"}))
    with pytest.raises(RealssaError, match=message):
        realssa.load(tmp_path)


def test_real_averages_channels_and_orders_the_parts_of_a_recording(tmp_path):
    truth = b.real(tmp_path / "RealSSA-Real")
    data = realssa.load(tmp_path, "test")
    b.assert_holds(data, truth)
    assert not (data.trainable or data.has_reference) and data.splits == ("test",)
    first = "small_indoor/study_room/2-3"
    assert {e.id: (e.recording, e.text, e.speaker) for e in data} == {
        first: ((first, 1), "one two three four", "p2"),
        "small_indoor/study_room/2-10": ((first, 2), "one two three four", "p2"),
        "outdoor/street/2-3": (("outdoor/street/2-3", 1), "five six", "p7"),
    }
    with pytest.raises(RealssaError, match="real recording"):
        _ = data[0].target


def test_real_metadata_may_have_the_authors_paths_and_a_text_file_as_reference(tmp_path):
    truth = b.real(tmp_path)
    lines = [
        line
        | {"mouthroi": f"/home/them/{line['mouthroi']}", "recording_reference_file": "said.txt"}
        | {"part_order": float(line["part_order"]), "text": "a decoy", "id": 7}
        for line in b.REAL
    ]
    b.put(tmp_path / "metadata.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)))
    data = realssa.load(tmp_path)
    b.assert_holds(data, truth)
    assert data.table["recording"].nunique() == 2 and {e.text for e in data} == {"one two three four", "five six"}


def test_one_script_read_twice_is_two_recordings(tmp_path):
    parts = [("x", 1), ("y", 1), ("y", 2), ("x", 2)]
    b.real(tmp_path, [b.real_line(f"a/b/{n}", key, "p2", part, "same") for n, (key, part) in enumerate(parts)])
    assert [e.recording for e in realssa.load(tmp_path)] == [("a/b/0", 1), ("a/b/1", 1), ("a/b/1", 2), ("a/b/0", 2)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recording_key": None}, "line 2, has no recording_key"),
        ({"part_order": "second"}, "line 2, has a part_order that is not"),
        ({"part_order": 1}, "repeats a part_order"),
        ({"recording_reference_file": "references/p9.wav"}, "p9.wav, which is missing"),
    ],
)
def test_bad_real_metadata_is_refused(tmp_path, change, message):
    b.real(tmp_path, [b.REAL[0], b.REAL[1] | change])
    with pytest.raises(RealssaError, match=message):
        realssa.load(tmp_path)


@pytest.mark.parametrize(
    "gone", ["mouth/outdoor/street/2-3.npz", "metadata.jsonl", "audio/inference/outdoor/street/2-3.wav"]
)
def test_an_incomplete_real_set_is_refused(tmp_path, gone):
    b.real(tmp_path)
    (tmp_path / gone).unlink()
    with pytest.raises(RealssaError, match="Download the data set again"):
        realssa.load(tmp_path)
