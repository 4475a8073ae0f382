"""Ranking, intervals, ties and the files that hold them."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from realssa import models
from realssa.benchmark import statistics, tables
from realssa.benchmark.leaderboard import build_leaderboard
from realssa.benchmark.results import read_result
from realssa.datasets.manifest import open_manifest
from realssa.errors import RealssaError
from realssa.metrics import FAMILIES, METRICS
from realssa.report import publish
from tests.benchmark.toy_sets import ToySet, add_result, improving
from tests.conftest import ROOT


def board(folder):
    return tables.flat_scores(build_leaderboard([folder])).set_index("model")


def test_intervals_agree_with_students_t_and_respect_speakers():
    by_speaker = np.random.default_rng(0).normal(5, 2, 12)
    expected = scipy.stats.ttest_1samp(by_speaker, 0).confidence_interval()
    (mean,) = statistics.means([statistics.plain_terms(by_speaker.repeat(50))], np.arange(12).repeat(50))
    assert (mean.value, mean.count) == (pytest.approx(by_speaker.mean()), 600)
    assert (mean.low, mean.high) == pytest.approx(expected, abs=0.12 * (expected.high - expected.low))


def test_with_few_speakers_the_clips_are_resampled():
    items = pd.DataFrame({"id": list("abcd"), "target_speaker": "s1", "target_clip": list("xyxz")})
    name, unit = statistics.units(items)
    assert (name, unit.tolist()) == ("clip", [0, 1, 0, 2])


def test_wer_is_errors_over_words_not_a_mean_of_clips():
    items = pd.DataFrame({"wer_errors": [1, 0, np.nan], "wer_words": [1, 9, np.nan]})
    (mean,) = statistics.means([statistics.terms(items, "wer")], np.arange(3))
    assert (mean.value, mean.count) == (pytest.approx(0.1), 2)


@given(
    st.sampled_from(sorted(set(METRICS) - {"wer"})),
    st.lists(st.tuples(st.floats(-200, 200), st.booleans()), min_size=1),
)
def test_withholding_estimates_never_improves_a_mean(metric, scored):
    honest = pd.DataFrame({metric: [value for value, _ in scored], "failure": ""})
    muted = honest.copy()
    muted.loc[[mute for _, mute in scored], [metric, "failure"]] = np.nan, "the estimate is silent"
    assert (METRICS[metric].sign * (statistics.charged(honest, metric) - statistics.charged(muted, metric)) >= 0).all()


def test_muting_the_hard_items_ranks_lower(tmp_path):
    add_result(tmp_path, "honest", lambda index: -20 if index < 6 else 10)
    add_result(tmp_path, "a-muted", lambda index: None if index < 6 else 10)
    rows = board(tmp_path)
    assert rows[["rank", "failed", "si_snri_n"]].to_numpy().tolist() == [[1, 0, 24], [2, 6, 24]]
    assert rows["si_snri"].to_dict() == pytest.approx({"honest": 2.5, "a-muted": -5})
    assert rows["wrong_speaker"].tolist() == [0.25, 0.25]


def test_ties_come_from_the_paired_difference(tmp_path):
    jitter = np.random.default_rng(0).normal(0, 1, 24)
    add_result(tmp_path, "oracle", lambda index: 40, kind="reference")
    add_result(tmp_path, "best", lambda index: index)
    add_result(tmp_path, "level", lambda index: index + jitter[index] - jitter.mean() - 0.1)
    add_result(tmp_path, "always a little worse", lambda index: index - 0.2)
    rows = board(tmp_path)
    assert rows["rank"].tolist() == [None, 1, 2, 3]
    assert rows["tied_with_best"].tolist() == [None, True, True, False]
    assert rows["si_snri_high"].iloc[3] > rows["si_snri"].iloc[1]  # although the plain intervals overlap
    assert rows["resampled"].iloc[0] == "12 speakers"


def test_only_equal_data_and_metric_versions_share_a_ranking(tmp_path, monkeypatch):
    add_result(tmp_path, "a", lambda _: 1)
    add_result(tmp_path, "b", lambda _: 2, metrics="sdri")
    add_result(tmp_path, "c", lambda _: 3, ToySet(fingerprint="other"))
    add_result(tmp_path, "d", lambda _: 4, ToySet(count=6))
    monkeypatch.setitem(FAMILIES, "si_snr", dataclasses.replace(FAMILIES["si_snr"], revision=99))
    add_result(tmp_path, "e", lambda _: 5)
    groups = build_leaderboard([tmp_path, tmp_path / "a" / "scores.csv"])
    assert [[row.name for row in group.rows] for group in groups] == [["b", "a"], ["c"], ["d"], ["e"]]


def test_breakdowns_lip_losses_and_measured_causality(tmp_path):
    def swapped(example):
        return improving(lambda _: -3)(example) if example.index < 2 else None

    ablations = {"blank": improving(lambda index: index - 4), "swapped": swapped}
    add_result(tmp_path, "m", lambda index: index, None, ablations, place="one", profile={"causal": True, "macs": 5})
    add_result(tmp_path, "m", lambda index: 30, place="two", profile={"causal": False}, settings={"causal": True})
    rows = board(tmp_path)
    assert rows["causal_rank"].to_dict() == {"m (two)": None, "m (one)": 1}
    row = rows.loc["m (one)"]
    assert row[["loss_blank_lips", "loss_swapped_lips", "loss_swapped_lips_n", "macs"]].tolist() == [4, 3.5, 2, 5]

    bins = tables.flat_breakdowns(build_leaderboard([tmp_path / "one"])).set_index("bin")["mean"]
    assert bins[["cafe", "street", "under 0.3 s", "under 0 dB", "5 to 10 dB"]].tolist() == [11, 12, 2.5, 2.5, 17]


def test_an_edited_or_newer_result_is_refused(tmp_path):
    result = add_result(tmp_path, "m", lambda _: 3)
    table, record = result.path.read_text(), result.path.with_suffix(".result.json")
    result.path.write_bytes(table.replace("\n", "\r\n").encode())
    assert read_result(result.path).items["target_speaker"][0] == "000"
    result.path.write_text(table.replace("item00,", "item00,1"))
    with pytest.raises(RealssaError, match="has changed since it was scored"):
        read_result(result.path)
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 2}))
    with pytest.raises(RealssaError, match="format version 2"):
        read_result(result.path)
    with pytest.raises(RealssaError, match="does not exist"):
        build_leaderboard([tmp_path / "nowhere"])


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


def test_the_papers_figures_are_marked_and_never_ranked():
    folder = ROOT / "eval" / "published"
    statuses = [pd.read_csv(path)["status"] for path in folder.glob("*.csv")]
    assert set(pd.concat(statuses)) == {"published"}
    with pytest.raises(RealssaError, match="holds no results"):
        build_leaderboard([folder])


def test_the_published_leaderboard_follows_from_its_stored_results(tmp_path):
    folder = ROOT / "eval" / "leaderboard"
    publish([folder], tmp_path, html=False)
    for name in ("leaderboard.csv", "breakdowns.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), pd.read_csv(folder / name), atol=2e-4)
    board = pd.read_csv(folder / "leaderboard.csv")
    ranked = board[board.kind == "model"]
    assert sorted(ranked.model) == models.names() and set(ranked.budget) == {"2m"} and not board.failed.any()
    assert set(board.fingerprint) == {open_manifest(ROOT / "manifests" / "demo.parquet")[1].fingerprint}
