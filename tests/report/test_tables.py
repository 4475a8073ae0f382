"""The leaderboard in the terminal, as CSV and as Markdown."""

import html
import re
import warnings

import markdown_it
import matplotlib.image
import numpy as np
import pandas as pd
import pytest

from realssa.benchmark.results import ABLATIONS, ablation_column, sweep_column
from realssa.cli.leaderboard import leaderboard
from realssa.datasets.rows import Rows
from realssa.errors import RealssaError
from realssa.metrics import METRICS
from realssa.report import publish
from tests.conftest import ROOT
from tests.report.boards import AT, HOSTILE, add, published, trained


def add_everything(folder, **run):
    """A row with every metric, ablation and kind of sweep."""
    scores = {name: 0.5 + at / 100 for at, name in enumerate(METRICS)}
    items = {ablation_column(lips): scores["si_snri"] - at - 1.25 for at, lips in enumerate(ABLATIONS)}
    items |= {"wer_errors": 1, "wer_words": 8, "silent_s": 1, "scene": np.where(AT % 2, "cafe", "street")}
    items |= {sweep_column("si_snri", "sir_db", value): AT + value for value in (0, 5)}
    add(folder, "m", scores, items=items, record={"sweeps": {"sir_db": {"si_snri": (0, 5)}}}, **run)


def test_names_stay_text_in_csv_markdown_and_the_terminal(tmp_path, capsys):
    for test in (HOSTILE, "other"):
        add(tmp_path, HOSTILE, AT, test=test, items={"scene": np.where(AT % 2, HOSTILE, "\x1b[2Jb")})
    published(tmp_path)
    for file in tmp_path.glob("*.csv"):
        cells = pd.read_csv(file, header=None, dtype=str)
        assert cells.iloc[1, 0] == f"'{HOSTILE}"
        assert not cells.stack().dropna().str.startswith("=").any()
    text = (tmp_path / "leaderboard.md").read_text("utf-8")
    rendered = markdown_it.MarkdownIt("commonmark").enable("table").render(text)
    assert f">{html.escape(HOSTILE)}</td>" in rendered and f">{html.escape(HOSTILE)} (12 items)</th>" in rendered
    assert not re.search("<(img|em|a) ", rendered)
    printed = capsys.readouterr().out
    assert HOSTILE in printed and "\x1b" not in printed + text


def test_every_row_says_that_its_data_are_the_demo(tmp_path):
    add_everything(tmp_path, data={"demo": True})
    published(tmp_path, latex=True)
    for file in (*tmp_path.glob("*board*"), tmp_path / "breakdowns.csv"):
        rows = re.findall(r"^(?:m,|m &|\| m |\| 1 \| m ).*", file.read_text("utf-8"), re.MULTILINE)
        assert rows and all("demo" in row for row in rows), file


def test_the_terminal_shows_every_metric_and_ablation_within_its_width(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    add_everything(tmp_path)
    published(tmp_path)
    printed = capsys.readouterr().out
    rows = [line for line in printed.splitlines() if line.startswith("1 ")]
    assert len(rows) > 1 and max(map(len, rows)) <= 100
    estoi = f"{0.5 + list(METRICS).index('estoi') / 100:.3f}"
    figures = [word for row in rows for word in row.split()[2:] if word[0].isdigit() and word[-1].isdigit()]
    assert {estoi, "12.5", "1.25", "2.25", "3.25", "4.25"} <= set(figures)
    assert len(figures) == len(METRICS) + len(ABLATIONS)
    assert all(word in printed for word in ("ESTOI", "frozen", "near talker's", "Suppression"))


def test_an_ablation_that_applies_to_no_item_is_not_dropped_without_a_word(tmp_path, capsys):
    add(tmp_path, "m", 3, items={ablation_column("swapped"): np.nan})
    published(tmp_path)
    assert "no near talker in these items has video" in capsys.readouterr().out


def test_every_column_of_every_csv_is_defined(tmp_path):
    for test in ("toy", "other"):
        add_everything(tmp_path, test=test, **trained())
    published(tmp_path)
    page = (ROOT / "docs" / "columns.md").read_text("utf-8")
    first_cells = re.findall(r"^\| (.*?) \|", page, re.MULTILINE)
    defined = {name for cell in first_cells for name in re.findall(r"`(\w+)`", cell)}
    written = set()
    for file in tmp_path.glob("*.csv"):
        written |= {name.partition(" on ")[0] for name in pd.read_csv(file).columns}
    written = {"CONDITION" if name == "sir_db" else re.sub("_(low|high|n|sd)$", r"", name) for name in written}
    assert written | {"NAME", "NAME_low", "NAME_high", "NAME_n", "NAME_sd"} == defined


def test_the_short_csv_has_no_empty_column_and_agrees_with_the_whole(tmp_path):
    add(tmp_path, "m", {"si_snri": AT, "pesq": 2}, **trained())
    whole = published(tmp_path)
    short = pd.read_csv(tmp_path / "leaderboard-short.csv").set_index("model")
    assert {"rank", "si_snri", "si_snri_low", "pesq", "steps"} <= set(short) and len(short.columns) < 16
    assert short.notna().all(axis=None) and short.equals(whole[short.columns])


def test_columns_chooses_and_orders_but_leaves_the_csv_whole(tmp_path):
    add(tmp_path, "m", {"si_snri": 3, "pesq": 2, "stoi": 0.5}, profile={"parameters": 1_500_000})
    before = published(tmp_path)
    assert published(tmp_path, columns="parameters, stoi").equals(before)
    table = "| Rank | Model | Parameters (M) | STOI |\n| --: | :-- | --: | --: |\n| 1 | m | 1.50 | 0.500 |"
    assert table in (tmp_path / "leaderboard.md").read_text("utf-8")
    assert list(pd.read_csv(tmp_path / "leaderboard-short.csv"))[-2:] == ["parameters", "stoi"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "SI-SNRi"}, "Did you mean si_snri"),
        ({"columns": "wer"}, "no row has a value for 'wer'. The metrics here are si_snri"),
        ({"columns": ","}, "--columns"),
        ({"restricted_media": True}, "Add --html"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options, message):
    add(tmp_path, "m", 3)
    with pytest.raises(RealssaError, match=message):
        leaderboard([tmp_path], **options)
    assert not list(tmp_path.glob("*.*"))


def test_a_result_is_never_replaced_by_a_table(tmp_path):
    result = add(tmp_path, "m", 3)
    scores = result.path.rename(tmp_path / "breakdowns.csv").read_bytes()
    result.path.with_suffix(".result.json").rename(tmp_path / "breakdowns.result.json")
    with pytest.raises(RealssaError, match="holds a result's scores"):
        published(tmp_path)
    assert (tmp_path / "breakdowns.csv").read_bytes() == scores


def test_training_sets_by_test_sets_are_one_table_with_names(tmp_path, capsys):
    for on, sim, real in (("sim", 10, 3.0), ("2mix", 4, 2.0)):
        for seed in (0, 1):
            run = trained(on, seed, series=on)
            add(tmp_path, "falcon", sim + 2 * seed, test="sim", **run)
            add(tmp_path, "falcon", {"dnsmos_ovrl": real}, test="real", record={"seen_clips": on == "2mix"}, **run)
    rows = published(tmp_path)
    assert rows.index.tolist() == ["falcon, trained on sim", "falcon, trained on 2mix"] * 2
    table = pd.read_csv(tmp_path / "train-by-test.csv").set_index(["model", "trained_on_name"])
    assert table[["si_snri on sim", "dnsmos_ovrl on real", "seen_clips on real"]].T.to_dict("list") == {
        ("falcon", "2mix"): [5, 2, 1],
        ("falcon", "sim"): [11, 3, 0],
    }
    assert "falcon 2mix 5.00 ± 1.41 2.00 ± 0.00 (seen in training)" in " ".join(capsys.readouterr().out.split())
    text = (tmp_path / "leaderboard.md").read_text("utf-8")
    assert "| Model | Trained on | sim: SI-SNRi (dB) | real: DNSMOS OVRL |" in text
    assert "| falcon | sim | 11.00 ± 1.41 | 3.00 ± 0.00 |" in text


def test_sweep_curves_are_paired_and_averaged_over_seeds(tmp_path):
    for seed in (0, 1):
        items = {sweep_column("si_snri", "sir_db", -5): AT + seed}
        items[sweep_column("si_snri", "sir_db", 5)] = np.where(AT < 4, np.nan, AT + seed + 2)
        sweeps = {"sweeps": {"sir_db": {"si_snri": (-5, 5)}}}
        add(tmp_path, HOSTILE, AT, items=items, record=sweeps, **trained(seed=seed, series="s"))
    with warnings.catch_warnings(action="error"):  # as of a glyph that the font lacks
        published(tmp_path, html=True)
    table = pd.read_csv(tmp_path / "sweep-sir_db.csv")
    assert table[["sir_db", "si_snri", "items"]].to_numpy().tolist() == [[-5, 14, 20], [5, 16, 20]]
    assert table.loc[1, ["change_low", "change_high"]].tolist() == [2, 2]
    assert table["si_snri_high"][0] > 16
    assert matplotlib.image.imread(tmp_path / "sweep-sir_db.png").std() > 0


def test_the_papers_figures_are_marked_and_never_ranked(tmp_path):
    folder = ROOT / "eval" / "published"
    statuses = [pd.read_csv(path)["status"] for path in folder.glob("*.csv")]
    assert set(pd.concat(statuses)) == {"published"}
    with pytest.raises(RealssaError, match="holds no results"):
        publish([folder], tmp_path)


def test_the_published_leaderboard_follows_from_its_stored_results(tmp_path, monkeypatch):
    monkeypatch.setattr("realssa.benchmark.results.current_digests", lambda _: {})  # as when they were published
    folder = ROOT / "eval" / "leaderboard"
    for written in publish([folder], tmp_path, html=False, latex=True):
        if written.suffix == ".csv":
            pd.testing.assert_frame_equal(pd.read_csv(written), pd.read_csv(folder / written.name), atol=2e-4)
        else:
            assert written.read_text("utf-8") == (folder / written.name).read_text("utf-8")
    board = pd.read_csv(folder / "leaderboard.csv")
    ranked = board[board.kind == "model"]
    assert {"tiny", "falcon", "falcon-release", "av-dprnn", "av-convtasnet"} <= set(ranked.model)
    assert set(board.split) == {"test", "unseen"} and not board.failed.any() and not ranked.seen_clips.any()
    assert set(board.fingerprint) == {Rows(ROOT / "manifests" / "grid.parquet").header.fingerprint}
