import pytest
from hypothesis import given
from hypothesis import strategies as st

from realssa import RealssaError
from realssa.simulation.splits import narrow_test_note, share_out, split_counts
from tests.simulation.indexes import corpora, index


def groups(shares, role):
    return {split: set(share[role]["group"].to_pylist()) for split, share in shares.items()}


def test_the_papers_size_gives_the_papers_splits():
    assert split_counts(119_128) == {"train": 100_826, "val": 9_133, "test": 9_169}
    assert split_counts(3) == {"train": 1, "val": 1, "test": 1}


@given(st.integers(3, 400), st.sampled_from(["", "train", "val", "test"]), st.integers(2, 9))
def test_no_group_crosses_and_no_official_test_or_val_speaker_is_trained_on(count, label, every):
    held_out = {f"s{group}" for group in range(1, count, every)} if label in ("val", "test") else set()
    clips = index("s", count, 2, official=lambda group: label * (group % every == 1))
    found = groups(share_out({"speech": clips, "target": index("face", 3)}, "speaker"), "speech")
    assert sum(map(len, found.values())) == len(set.union(*found.values())) == count
    assert min(map(len, found.values())) >= min(count // 3, 20)
    assert not held_out & found["train"]


def test_a_large_corpus_gets_the_papers_shares_and_can_grow_without_anyone_changing_sides():
    small, large = (groups(share_out({"target": index("s", n, 1)}, "speaker"), "target") for n in (2000, 4000))
    assert all(small[split] < large[split] for split in small)
    assert [len(each) / 4000 for each in large.values()] == pytest.approx([0.846, 0.077, 0.077], abs=0.015)


@given(st.sets(st.sampled_from(["speech", "noise", "events"])), st.sampled_from(["speaker", "clip"]))
def test_a_role_is_shared_out_alike_whichever_others_the_scenes_use(roles, split_by):
    every = corpora()
    some, whole = share_out({role: every[role] for role in ("target", *roles)}, split_by), share_out(every, split_by)
    assert all(groups(some, role) == groups(whole, role) for role in ("target", *roles))


def test_the_users_own_splits_are_kept_and_val_comes_out_of_train():
    clips = index("s", 30, official=lambda group: "test" if group < 3 else "train")
    found = groups(share_out({"target": clips}, "speaker"), "target")
    assert found["test"] == {"s0", "s1", "s2"} and (len(found["val"]), len(found["train"])) == (6, 21)


def test_with_one_training_speaker_val_comes_out_of_test():
    found = groups(
        share_out({"target": index("s", 4, official=lambda g: "test" if g else "train")}, "speaker"), "target"
    )
    assert found["train"] == {"s0"} and (len(found["val"]), len(found["test"])) == (1, 2)


def test_the_users_test_split_stays_whole_while_training_can_spare_anyone():
    clips = index("s", 6, official=lambda group: "test" if group < 3 else "train")
    assert groups(share_out({"target": clips}, "speaker"), "target")["test"] == {"s0", "s1", "s2"}


def test_a_corpus_of_official_test_speakers_alone_is_only_for_testing():
    clips = {"target": index("s", 9, official=lambda group: "test")}
    with pytest.raises(RealssaError, match=r"never trained on.*--no-split"):
        share_out(clips, "speaker")
    assert share_out(clips, "none") == {"test": clips}


def test_a_speaker_in_two_official_splits_is_held_out_unless_the_split_is_by_clip():
    clips = index("s", 6, official=lambda group: "train")
    clips = clips.set_column(clips.column_names.index("split"), "split", [["test"] + ["train"] * 17])
    assert share_out({"target": clips}, "speaker")["test"]["target"]["key"].to_pylist() == ["s0/0", "s0/1", "s0/2"]
    assert share_out({"target": clips}, "clip")["test"]["target"]["key"].to_pylist() == ["s0/0"]


@pytest.mark.parametrize("split_by", ["speaker", "clip"])
def test_one_corpus_in_both_voice_roles_is_partitioned_once(split_by):
    shares = share_out(dict.fromkeys(("target", "speech"), index("s", 60)), split_by)
    assert groups(shares, "target") == groups(shares, "speech")
    assert split_by == "clip" or {len(each) for each in groups(shares, "speech").values()} == {20}


def test_targets_keep_their_split_in_a_larger_speech_corpus_that_never_trains_on_its_test_speakers():
    shares = share_out({"target": index("s", 9), "speech": index("s", 80)}, "speaker")
    assert all(groups(shares, "target")[split] <= speakers for split, speakers in groups(shares, "speech").items())
    official = index("s", 80, official=lambda group: "test" * (group < 9))
    found = groups(share_out({"target": index("s", 9), "speech": official}, "speaker"), "speech")
    assert not found["train"] & {f"s{group}" for group in range(9)}
    assert not (found["val"] | found["test"]) & groups(shares, "target")["train"]


def test_one_file_under_two_names_stays_in_one_split():
    noise, events = index("n", 12, 1), index("e", 12, 1)
    events = events.set_column(events.column_names.index("digest"), "digest", noise["digest"])
    for share in share_out({"noise": noise, "events": events}, "speaker").values():
        assert share["noise"]["digest"] == share["events"]["digest"]


def test_too_few_speakers_says_how_many():
    with pytest.raises(RealssaError, match="1 in each of three splits; found 2"):
        share_out({"target": index("s", 2)}, "speaker")


def test_a_narrow_test_split_gets_a_note():
    assert "only 1 target clip of 1 speaker in 29 mixtures" in narrow_test_note(29, 1, 1)
    assert "swapped lips are the same" in narrow_test_note(1, 1, 1)
    assert narrow_test_note(200, 6, 4) and narrow_test_note(200, 100, 2)
    assert narrow_test_note(6, 6, 4) is narrow_test_note(9000, 32, 8) is narrow_test_note(0, 0, 0) is None
