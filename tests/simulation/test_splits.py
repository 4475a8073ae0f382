import pytest
from hypothesis import given
from hypothesis import strategies as st

from realssa import RealssaError
from realssa.simulation.splits import partition, split_counts
from tests.simulation.indexes import index


def groups(shares, role):
    return {split: set(share[role]["group"].to_pylist()) for split, share in shares.items()}


def test_the_papers_size_gives_the_papers_splits():
    assert split_counts(119_128) == {"train": 100_826, "val": 9_133, "test": 9_169}
    assert split_counts(3) == {"train": 1, "val": 1, "test": 1}


@given(st.integers(1, 20), st.integers(0, 300), st.sampled_from(["", "train", "test"]), st.integers(1, 9))
def test_every_split_gets_its_need_and_no_group_crosses(need, spare, label, every):
    clips = index("s", 3 * need + spare, 2, official=lambda group: label * (group % every == 0))
    found = groups(partition({"speech": clips}, {"speech": need}), "speech")
    assert min(map(len, found.values())) >= need
    assert sum(map(len, found.values())) == len(set.union(*found.values())) == 3 * need + spare


def test_an_official_test_split_is_kept_and_val_comes_out_of_train():
    clips = index("s", 130, official=lambda group: "test" if group < 30 else "train")
    found = groups(partition({"target": clips}, {"target": 6}), "target")
    assert found["test"] == {f"s{group}" for group in range(30)}
    assert (len(found["val"]), len(found["train"])) == (10, 90)


def test_a_corpus_in_two_roles_is_partitioned_once():
    shares = partition({"target": index("s", 9), "speech": index("s", 80)}, {"target": 1, "speech": 20})
    assert all(groups(shares, "target")[split] <= speakers for split, speakers in groups(shares, "speech").items())


def test_one_file_under_two_names_stays_in_one_split():
    noise, events = index("n", 12, 1), index("e", 12, 1)
    events = events.set_column(events.column_names.index("digest"), "digest", noise["digest"])
    for share in partition({"noise": noise, "events": events}, {"noise": 1, "events": 1}).values():
        assert share["noise"]["digest"] == share["events"]["digest"]


def test_too_few_speakers_says_how_many():
    with pytest.raises(RealssaError, match="19 in each of three splits, 57 in all; found 40"):
        partition({"speech": index("s", 40)}, {"speech": 19})
