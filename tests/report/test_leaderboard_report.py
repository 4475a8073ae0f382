"""The leaderboard's files, and its page in a real browser."""

import html

import markdown_it
import matplotlib.image
import pandas as pd
import pytest

from realssa.benchmark.scoring import score_dataset
from realssa.metrics import choose_metrics
from realssa.report import plot_sweep, publish
from tests.benchmark.toy_sets import ToySet, add_result, improving

HOSTILE = "=1+1 <img src=x onerror=alert(1)> $\\frac$ | *a* _b_ [c](d) [/red]"
PROFILE = {"seconds": 2, "causal": True, "macs_with_lips": 4e9, "audio_lookahead_ms": None}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    dataset = ToySet(demo=True, text=f"</q><script>alert(2)</script>{HOSTILE}", prefix="=<b>")
    add_result(folder, HOSTILE, lambda index: index, dataset, place="hostile", profile=PROFILE)
    add_result(folder, "second", lambda index: 9, dataset, profile=PROFILE | {"macs_with_lips": 1e8})
    add_result(folder, "mixture", lambda index: 0, dataset, kind="reference")
    publish([folder], folder)
    return folder


def test_names_stay_text_in_csv_markdown_and_the_terminal(published, tmp_path, capsys):
    table = pd.read_csv(published / "leaderboard.csv")
    assert table["model"][0] == pd.read_csv(published / "breakdowns.csv")["model"][0] == f"'{HOSTILE}"
    assert pd.read_csv(published / "hostile" / "scores.csv")["id"][0] == "'=<b>00"
    rendered = (
        markdown_it.MarkdownIt("commonmark").enable("table").render((published / "leaderboard.md").read_text("utf-8"))
    )
    assert f">{html.escape(HOSTILE)}</td>" in rendered
    publish([published], tmp_path, html=False)
    assert HOSTILE in capsys.readouterr().out


def test_every_row_says_that_its_data_are_the_demo(published):
    assert pd.read_csv(published / "leaderboard.csv")["demo_data"].all()
    rows = [line for line in (published / "leaderboard.md").read_text("utf-8").splitlines() if "| second " in line]
    assert len(rows) > 4
    assert all("demo" in row for row in rows)


def test_the_page_shows_text_as_text_and_sorts_numbers_as_numbers(published, visit):
    page = visit(published / "leaderboard.html")
    names = page.locator(".ranking .name")
    assert names.all_text_contents() == [HOSTILE, "second", "mixture"]
    assert page.locator("q").first.text_content().startswith("</q><script>alert(2)")
    assert page.get_by_text("whole clip").count() == 2
    heading = page.locator(".ranking").get_by_role("button", name="SI-SNRi")
    heading.click()
    assert names.all_text_contents() == ["mixture", "second", HOSTILE]  # 0, 9, 11.5
    heading.click()
    assert names.all_text_contents() == [HOSTILE, "second", "mixture"]
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_examples_play_and_the_mouth_follows(published, visit):
    page = visit(published / "leaderboard.html")
    shown = page.locator("details[open]")
    assert shown.locator("code").all_text_contents() == ["=<b>23", "=<b>11", "=<b>00"]
    assert shown.locator(".item").first.locator(".track span").all_text_contents() == [
        "mixture",
        "estimate",
        "reference",
    ]
    shown.locator(".spectrogram").first.click()
    duration = shown.locator("audio").first.evaluate(
        "audio => audio.ended ? audio.duration : new Promise(done => audio.onended = () => done(audio.duration))"
    )
    assert duration == pytest.approx(1)
    shown.locator(".mouth img[style*='-96%']").wait_for(state="attached")  # the last of 25 frames


def test_media_that_may_not_be_redistributed_stay_out_unless_asked_for(tmp_path):
    add_result(tmp_path, "m", lambda index: index, ToySet(4, redistributable=False, text="a private remark"))
    page = publish([tmp_path], tmp_path)[-1]
    assert {path.suffix for path in tmp_path.rglob("*.*")} == {".csv", ".json", ".md", ".html"}
    everything = "".join(path.read_text("utf-8") for path in tmp_path.rglob("*.*"))
    secrets = ("data:audio", "data:image/jpeg", "a private remark")
    assert not any(secret in everything for secret in secrets)
    assert "--restricted-media" in everything
    publish([tmp_path], tmp_path, restricted_media=True)
    assert all(secret in page.read_text("utf-8") for secret in (*secrets, "Do not publish"))


def test_a_system_that_always_fails_and_a_single_item_still_get_a_page(tmp_path):
    add_result(tmp_path, "mute", lambda _: None, ToySet(1))
    publish([tmp_path], tmp_path)
    row = pd.read_csv(tmp_path / "leaderboard.csv").iloc[0]
    assert (row["si_snri"], row["failed"]) == (-50, 1)
    assert pd.isna(row["si_snri_low"])


def test_sweep_curves_are_paired(tmp_path):
    def scores(shift):
        return score_dataset(ToySet(), improving(lambda index: index + shift), choose_metrics("si_snri"))

    table = plot_sweep({HOSTILE: {-5: scores(0), 5: scores(2)}}, "sir_db", tmp_path / "sweep.png")
    assert table["si_snri"].tolist() == [11.5, 13.5]
    assert table.loc[1, ["change_low", "change_high"]].tolist() == [2, 2]
    assert table["si_snri_high"][0] > 13.5
    assert pd.read_csv(tmp_path / "sweep.csv")["sir_db"].tolist() == [-5, 5]
    assert matplotlib.image.imread(tmp_path / "sweep.png").std() > 0
