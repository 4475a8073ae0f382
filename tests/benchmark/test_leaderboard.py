"""Which results become which rows, and how those are named and ranked."""

import numpy as np
import pandas as pd
import pytest

from realssa.benchmark.conditions import CONDITIONS
from realssa.benchmark.leaderboard import build_leaderboard
from realssa.benchmark.results import SUPERSEDED_SUFFIX
from realssa.errors import RealssaError
from realssa.metrics import Metric
from tests.benchmark.toy_sets import add_result
from tests.report.boards import AT, add, failing, published, trained

JITTER = np.random.default_rng(0).normal(0, 1, 24)


def names(folder):
    return [[row.name for row in group.rows] for group in build_leaderboard([folder]).groups]


def test_muting_the_hard_items_ranks_lower(tmp_path):
    add_result(tmp_path, "honest", lambda index: -20 if index < 6 else 10)
    add_result(tmp_path, "a-muted", lambda index: None if index < 6 else 10)
    rows = published(tmp_path)
    assert rows[["rank", "failed", "si_snri_n"]].to_numpy().tolist() == [[1, 0, 24], [2, 6, 24]]
    assert rows["si_snri"].to_dict() == pytest.approx({"honest": 2.5, "a-muted": -5})
    assert rows["wrong_speaker"].tolist() == [0.25, 0.25]


def test_ties_come_from_the_paired_difference(tmp_path):
    add(tmp_path, "oracle", 40, kind="reference")
    add(tmp_path, "best", AT)
    add(tmp_path, "level", AT + JITTER - JITTER.mean() - 0.1)
    add(tmp_path, "always a little worse", AT - 0.2)
    rows = published(tmp_path)
    assert rows["rank"].fillna(0).tolist() == [0, 1, 2, 3]
    assert rows["tied_with_best"].tolist()[1:] == [True, True, False]
    assert rows["si_snri_high"].iloc[3] > rows["si_snri"].iloc[1]  # although the plain intervals overlap
    assert rows["resampled"].iloc[0] == "12 speakers"


def test_one_speaker_gives_intervals_over_clips_and_says_so(tmp_path, capsys):
    add(tmp_path, "m", AT, items={"target_speaker": "ann", "target_clip": [f"clip{at % 6}" for at in AT]})
    assert published(tmp_path)["resampled"].tolist() == ["6 clips"]
    assert "over 6 clips, not over speakers" in capsys.readouterr().out


def test_only_equal_data_and_metric_versions_share_a_ranking(tmp_path):
    add(tmp_path, "a", 1)
    add(tmp_path, "b", {"si_snri": 2, "sdri": 2})
    add(tmp_path, "c", 3, data={"fingerprint": "other"})
    add(tmp_path, "d", 4, items={"id": [f"other{at}" for at in AT]})
    add(tmp_path, "e", 5, record={"metrics": {"si_snri": "99"}})
    assert names(tmp_path) == [["b", "a"], ["c"], ["d"], ["e"]]
    assert len({group.name for group in build_leaderboard([tmp_path]).groups}) == 4


def test_seeds_are_one_row_and_each_run_stays_in_view(tmp_path, capsys):
    for seed, shift in enumerate([1, 2, 6]):
        add(tmp_path, "falcon", AT + shift, place=f"run{seed}", **trained(seed=seed, series="s"))
    add(tmp_path, "tiny", AT + 2.5, **trained(series="t"))
    rows = published(tmp_path)
    assert rows.index.tolist() == ["falcon", "tiny"]
    assert rows.loc["falcon", ["si_snri", "si_snri_sd", "seeds"]].tolist() == pytest.approx([14.5, 7**0.5, 3], abs=1e-4)
    assert rows["tied_with_best"].all()  # 0.5 dB on every item, which other seeds could undo
    assert "14.50 ± 2.65" in capsys.readouterr().out
    runs = pd.read_csv(tmp_path / "leaderboard-runs.csv").query("model == 'falcon'")
    assert runs[["result", "seed", "si_snri"]].to_numpy().tolist() == [
        ["run0", 0, 12.5],
        ["run1", 1, 13.5],
        ["run2", 2, 17.5],
    ]


def test_a_metric_that_only_some_seeds_have_says_so(tmp_path, capsys):
    add(tmp_path, "m", {"si_snri": 1, "pesq": 2.5}, **trained(seed=0, series="s"))
    add(tmp_path, "m", 2, **trained(seed=1, series="s"))
    published(tmp_path)
    assert "2.50 1 of 2 seeds" in capsys.readouterr().out


def test_a_seed_that_was_run_twice_does_not_count_twice(tmp_path):
    add(tmp_path, "m", 1, **trained(series="s", steps=90))
    add(tmp_path, "m", 2, **trained(series="s", steps=110))
    rows = published(tmp_path)
    assert rows["seeds"].tolist() == [1, 1] and rows.index.is_unique


def test_rows_are_named_by_what_differs(tmp_path):
    def settings(depth):
        return {"model": {"depth": depth, "width": 8}}

    add(tmp_path, "falcon", 9, **trained(settings=settings(6)))
    add(tmp_path, "falcon", 8, **trained(settings=settings(3), options={"depth": 3}))
    add(tmp_path, "tiny", 7, **trained(grid={"model.mask": True}, options={"model.mask": True}))
    add(tmp_path, "tiny", 6.5, **trained(options={"mask": False}))
    add(tmp_path, "tiny", 6, **trained(name="ours"))
    add(tmp_path, "dolphin", 5, **trained(budget="1h"))
    add(tmp_path, "dolphin", 4, **trained())
    add(tmp_path, "files", 3, kind="files", place="monday")
    add(tmp_path, "files", 2, kind="files", place="friday")
    assert names(tmp_path) == [
        [
            *("falcon, depth=6", "falcon, depth=3", "tiny, model.mask=true", "tiny, mask=false", "ours"),
            *("dolphin, budget=1h", "dolphin, budget=2m", "files, result=monday", "files, result=friday"),
        ]
    ]


def test_merged_boards_have_each_row_once_and_no_paths(tmp_path):
    for lab, metric in (("lab-one", "pesq"), ("lab-two", "stoi")):
        add(tmp_path / lab, "mixture", {"si_snri": 0, metric: 1}, kind="reference")
        add(tmp_path / lab, "shared", {"si_snri": 3, metric: 1}, **trained())
        add(tmp_path / lab, "m", len(metric + lab) + ord(metric[0]), place="m", **trained(steps=ord(metric[0])))
    rows = published(tmp_path / "lab-one", tmp_path / "lab-two", html=True, latex=True)
    assert len(rows) == 4 and rows.index.is_unique
    assert rows.loc[["mixture", "shared"], ["pesq", "stoi"]].eq(1).all(axis=None)
    for file in (tmp_path / "lab-one").glob("*.*"):
        assert "lab-" not in file.read_text("utf-8") and tmp_path.name not in file.read_text("utf-8")


def test_a_superseded_result_is_in_no_ranking(tmp_path, capsys):
    old = add(tmp_path, "m", 17.25, place="before", **trained(steps=1))
    add(tmp_path, "m", -39, **trained(steps=2))
    old.path.with_suffix(SUPERSEDED_SUFFIX).touch()
    assert published(tmp_path, html=True, latex=True)["si_snri"].to_dict() == {"m": -39}
    printed = capsys.readouterr().out
    assert "Superseded" in printed and "17.25" not in printed
    assert [file.name for file in tmp_path.glob("*.*") if "17.25" in file.read_text("utf-8")] == [
        "leaderboard-runs.csv"
    ]
    with pytest.raises(RealssaError, match="Every result there is superseded"):
        published(old.path.parent)


def test_a_row_whose_code_has_changed_says_so(tmp_path, capsys):
    add(tmp_path, "m", 1, code={"realssa.units": "an earlier digest"})
    assert published(tmp_path)["changed_code"].tolist() == ["realssa.units"]
    assert "m (code has changed since: realssa.units)" in capsys.readouterr().out


def test_a_row_with_seen_clips_is_marked_and_never_ranked(tmp_path, capsys):
    seen = {"items": {"seen_clip": (AT < 6) * 1}, "record": {"seen_clips": 0.25}}
    add(tmp_path, "leaky", np.where(AT < 6, 30, 10), profile={"causal": True}, **seen)
    add(tmp_path, "fair", 5, profile={"causal": True}, record={"seen_clips": 0.0, "seen_speakers": 0.5})
    rows = published(tmp_path)
    assert rows.index.tolist() == ["fair", "leaky"]
    assert rows.loc["fair", ["rank", "causal_rank"]].tolist() == [1, 1]
    assert rows.loc["leaky", ["rank", "causal_rank", "tied_with_best", "gap_to_best"]].isna().all()
    assert rows.loc["leaky", ["si_snri", "unseen_score", "seen_clips"]].tolist() == [15, 10, 0.25]
    assert "leaky (seen in training)" in capsys.readouterr().out


def test_the_released_sets_own_overlap_keeps_the_rank_beside_the_unseen_score(tmp_path, capsys):
    seen = {"items": {"seen_clip": AT % 2}, "record": {"seen_clips": 0.5, "own_overlap": True}}
    add(tmp_path, "m", np.where(AT % 2, 12, 8), **seen)
    row = published(tmp_path, columns="si_snri").loc["m"]
    assert row[["rank", "si_snri", "unseen_score", "unseen_score_n"]].tolist() == [1, 10, 8, 12]
    assert "m 10.00 [10.00, 10.00] 8.00" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(("higher_is_better", "order"), [(True, ["big", "small"]), (False, ["small", "big"])])
def test_a_users_metric_gives_the_direction(tmp_path, higher_is_better, order):
    described = {"mine": Metric(label="mine", higher_is_better=higher_is_better)}
    add(tmp_path, "small", {"mine": 1.0}, described=described)
    add(tmp_path, "big", {"mine": 2.0}, described=described)
    assert published(tmp_path).index.tolist() == order


def test_a_failure_in_a_users_metric_costs_the_worst_that_any_row_scored(tmp_path):
    described = {"error": Metric(label="error", higher_is_better=False)}
    add(tmp_path, "honest", {"error": np.where(AT < 12, 9.0, 1.0)}, described=described)
    add(tmp_path, "muted", {"error": np.where(AT < 12, np.nan, 2.0)}, described=described, items=failing(AT < 12))
    assert published(tmp_path)["error"].to_dict() == {"honest": 5, "muted": 5.5}


def test_absent_targets_count_only_in_suppression_and_muting_everything_ranks_last(tmp_path):
    absent = AT % 4 == 0

    def system(name, si_snri, suppression, failed=False):
        scores = {"si_snri": np.where(absent, np.nan, si_snri), "suppression": np.where(absent, suppression, np.nan)}
        add(
            tmp_path,
            name,
            scores,
            items={"target_absent": absent * 1, "silent_s": absent * 2.0} | failing(failed & (AT >= 0)),
        )

    system("good", 10, 20)
    system("poor", -8, 1)
    system("mute", np.nan, 60, failed=~absent)
    system("crashes where absent", 9, np.nan, failed=absent)
    rows = published(tmp_path)
    assert rows["si_snri"].to_dict() == {"good": 10, "crashes where absent": 9, "poor": -8, "mute": -50}
    assert rows["gap_to_best"].tolist() == [0, -1, -18, -60]
    assert rows["suppression"].iloc[1] <= 0 and rows["suppression"].iloc[[0, 2, 3]].tolist() == [20, 1, 60]
    assert set(rows["si_snri_n"]) == set(rows["gap_to_best_n"]) == {18} and set(rows["suppression_n"]) == {6}
    bins = pd.read_csv(tmp_path / "breakdowns.csv").query("model == 'good'")
    assert bins[["metric", "bin", "mean"]].to_numpy().tolist() == [
        ["si_snri", "present", 10],
        ["suppression", "absent", 20],
    ]


def test_suppression_alone_ranks_nobody(tmp_path):
    add(tmp_path, "mute", {"suppression": 60.0}, items={"silent_s": 2.0})
    assert published(tmp_path, html=True)["rank"].isna().all()


@pytest.mark.parametrize(
    ("column", "values", "labels"),
    [
        ("scene", ("cafe", "street"), ["cafe", "street"]),
        ("rt60_s", (0.29, 0.3), ["under 0.3 s", "0.3 to 0.6 s"]),
        ("overlap", (0.0, 1.0), ["none", "full"]),
        ("target_speed_m_per_s", (0.0, 0.4), ["still", "under 1 m/s"]),
        ("near_speed_m_per_s", (0.0, 1.0), ["still", "1 m/s or more"]),
        ("occlusion", (0.0, 0.3), ["none", "25 to 50 %"]),
        ("resolution_px", (24, 96), ["24 to 47 px", "full"]),
        ("dropped", (0.0, 0.05), ["none", "under 10 %"]),
        ("offset_ms", (-40.0, 0.0), ["−100 to 0 ms", "none"]),
        ("n_mics", (2, 16), ["2", "16"]),
    ],
)
def test_scores_are_broken_down_by_each_condition_that_varies(tmp_path, column, values, labels):
    add(tmp_path, "m", AT, items={column: np.where(AT < 8, *values), "n_near": 2})
    (group,) = build_leaderboard([tmp_path]).groups
    assert list(group.breakdowns) == [column] and column in CONDITIONS
    found = [(each.label, each.means[0].value, each.means[0].count) for each in group.breakdowns[column]]
    assert found == [(labels[0], 3.5, 8), (labels[1], 15.5, 16)]


def test_lip_losses_are_paired_and_causality_is_the_measured_one(tmp_path):
    ablated = {"si_snri_blank_lips": AT - 4, "si_snri_swapped_lips": np.where(AT < 2, -3, np.nan)}
    add(tmp_path, "measured", AT, items=ablated, profile={"causal": True})
    add(tmp_path, "claimed", 30, profile={"causal": False}, settings={"model": {"causal": True}})
    rows = published(tmp_path)
    assert rows["causal_rank"].fillna(0).to_dict() == {"claimed": 0, "measured": 1}
    assert rows.loc["measured", ["loss_blank_lips", "loss_swapped_lips", "loss_swapped_lips_n"]].tolist() == [4, 3.5, 2]
