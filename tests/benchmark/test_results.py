"""A result's files: both formats, true ids, and what is never replaced."""

import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import realssa
from realssa import RealssaError
from realssa.benchmark.results import Result, read_result, store
from tests.benchmark.toy_sets import ToySet, add_result

FORMAT_1 = Path(__file__).parent / "format_1"


def test_a_result_of_format_1_opens_whole_and_unchanged():
    before = {path: path.read_bytes() for path in FORMAT_1.iterdir()}
    old, result = json.loads(before[FORMAT_1 / "scores.result.json"]), read_result(FORMAT_1 / "scores.csv")
    new = result.record.model_dump(mode="json")
    assert old["format_version"] == 1 and "/home/ann/old-set" in old["run"]["command"]
    assert new["run"].pop("command") == old["run"].pop("command").replace("/home/ann/", "")
    assert old.pop("run").items() <= new["run"].items() and old.pop("data").items() <= new["data"].items()
    assert (old | {"format_version": 2}).items() <= new.items()
    table = pd.read_csv(FORMAT_1 / "scores.csv")
    assert result.items.select_dtypes("number").equals(table.drop(columns=["failure", "notes"]).select_dtypes("number"))

    run = result.record.run
    assert (run.trained_on_name, run.options["model.hidden"], result.record.seen_clips) == ("old-set", 8, None)
    assert (result.metric("si_snri").sign, result.metric("wrong_speaker").sign) == (1, -1)
    assert {path: path.read_bytes() for path in FORMAT_1.iterdir()} == before


def test_format_1_results_of_estimates_alone_share_no_fingerprint(tmp_path):
    ids = repr([(each, "") for each in pd.read_csv(FORMAT_1 / "scores.csv").id])
    record = json.loads((FORMAT_1 / "scores.result.json").read_text())
    record["data"]["fingerprint"] = hashlib.sha256(ids.encode()).hexdigest()
    (tmp_path / "scores.result.json").write_text(json.dumps(record))
    result = read_result(Path(shutil.copy(FORMAT_1 / "scores.csv", tmp_path)))
    assert result.record.data.fingerprint == record["scores_sha256"]


def test_the_reader_gives_true_ids(tmp_path):
    data = ToySet(4, prefix="-dQw4_")
    path = add_result(tmp_path, "m", lambda index: index, data, seed=7).path
    scores = realssa.read_results(str(tmp_path))
    assert "'-dQw4_00" in path.read_text() and scores.id.tolist() == data.table.id.tolist()
    assert scores.si_snri.tolist() == pytest.approx([0, 1, 2, 3], abs=1e-3)
    assert scores[["row", "seed", "test_set"]].drop_duplicates().values.tolist() == [["m", 7, "toy"]]


@given(st.lists(st.text("'=-+@\", a1N", min_size=1, max_size=4), min_size=1, max_size=5))
def test_any_id_comes_back_and_none_is_a_formula(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("ids") / "scores.csv"
    store(Result(path, read_result(FORMAT_1 / "scores.csv").record, pd.DataFrame({"id": ids, "snri": 1.0})), None)
    assert read_result(path).items.id.tolist() == ids
    assert not pd.read_csv(path, dtype=str, keep_default_na=False).id.str.startswith(tuple("=-+@")).any()


def test_a_csv_that_is_not_ours_is_never_replaced(tmp_path):
    path = add_result(tmp_path, "m", lambda _: 3).path
    add_result(tmp_path, "m", lambda _: 4)
    for with_record in (True, False):
        path.write_text("name,phone\n")
        with pytest.raises(RealssaError, match="It is kept"):
            add_result(tmp_path, "m", lambda _: 5)
        assert path.read_text() == "name,phone\n"
        path.with_suffix(".result.json").unlink(missing_ok=not with_record)


def test_an_edited_or_newer_result_is_refused(tmp_path):
    result = add_result(tmp_path, "m", lambda _: 3)
    table, record = result.path.read_text(), result.path.with_suffix(".result.json")
    result.path.write_bytes(table.replace("\n", "\r\n").encode())
    assert read_result(result.path).items["target_speaker"][0] == "000"
    result.path.write_text(table.replace("item00,", "item00,1"))
    with pytest.raises(RealssaError, match="has changed since it was scored"):
        read_result(result.path)
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 3}))
    with pytest.raises(RealssaError, match="format version 3"):
        read_result(result.path)
    with pytest.raises(RealssaError, match="does not exist"):
        realssa.read_results(tmp_path / "nowhere")


def test_a_full_disk_leaves_the_old_result_whole(tmp_path, monkeypatch):
    path = add_result(tmp_path, "m", lambda _: 3).path
    before = {each.name: each.read_bytes() for each in path.parent.iterdir()}
    write_bytes = type(path).write_bytes

    def full_at_the_last_file(file, content):
        if file.suffix == ".json":
            raise OSError(28, "No space left on device")
        return write_bytes(file, content)

    monkeypatch.setattr(type(path), "write_bytes", full_at_the_last_file)
    with pytest.raises(OSError, match="No space"):
        add_result(tmp_path, "m", lambda _: 9)
    assert {each.name: each.read_bytes() for each in path.parent.iterdir()} == before
