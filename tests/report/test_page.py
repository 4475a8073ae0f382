"""The leaderboard's page, in a real browser."""

import itertools

import numpy as np
import pandas as pd
import pytest

from realssa.report import publish
from tests.benchmark.toy_sets import ToySet, add_result
from tests.conftest import ROOT
from tests.report.boards import AT, HOSTILE, add, failing, trained

DESK, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 740}
COSTS = pd.read_csv(ROOT / "eval" / "efficiency.csv").sort_values("macs", kind="stable")
SECRETS = ("data:audio", "data:image/jpeg", "a private remark")


def page_of(*places, out=None, **options):
    return publish(places, out or places[0], **options)[-1]


@pytest.fixture(scope="module")
def all_models(tmp_path_factory):
    """A crowded board: every model with its measured cost, and made-up scores that fall with its size."""
    folder, rng = tmp_path_factory.mktemp("site"), np.random.default_rng(0)
    scenes = np.array(["small_meeting", "medium_indoor", "large_public", "outdoor"])[AT % 4]
    items = {"scene": scenes, "n_near": 1 + AT % 5, "n_events": AT % 3, "rt60_s": AT / 12, "sir_db": AT - 6.0}
    for place, cost in enumerate(COSTS.replace({np.nan: None}).to_dict("records")):
        model = cost.pop("model")
        scores = {"si_snri": 6 - place / 2 + rng.normal(0, 0.1, 24), "pesq": 2 - place / 30}
        scores["wrong_speaker"] = 1.0 * (place > AT)
        run = trained(steps=2400 // (place + 1), still_improving=True, trained_s=120, device="cpu")
        add(folder, model, scores, items=items, profile=cost, command=f"realssa bench --model {model}", **run)
    for name, pesq in {"mixture": 1.1, "ideal-ratio-mask": 3, "clean-target": 4.6}.items():
        add(folder, name, {"si_snri": 0, "pesq": pesq, "wrong_speaker": 0}, items=items, kind="reference")
    return page_of(folder)


@pytest.fixture(scope="module")
def with_media(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    dataset = ToySet(demo=True, text=f"</q><script>alert(2)</script>{HOSTILE}", prefix="=<b>")
    profile = {"seconds": 2, "causal": False, "macs_with_lips": 4e9, "audio_lookahead_ms": None}
    add_result(folder, HOSTILE, lambda index: index, dataset, place="hostile", profile=profile, command=HOSTILE)
    add_result(folder, "second", lambda index: 9 - index, dataset)
    return page_of(folder)


def names(table):
    return table.locator("tbody .name").all_inner_texts()


def texts(table):
    """Model → the text of its line."""
    lines = [" ".join(text.split()) for text in table.locator("tbody tr").all_inner_texts()]
    return dict(zip(names(table), lines, strict=True))


def test_each_breakdown_is_one_whole_shaded_table_of_every_model(all_models, visit):
    page = visit(all_models)
    page.set_viewport_size(DESK)
    assert page.locator(".breakdown").count() == 5
    for table in page.locator(".breakdown").all():
        assert len(names(table)) == 27
        assert table.evaluate("card => card.scrollWidth - card.clientWidth") == 0
        assert table.bounding_box()["width"] > 1150 and table.bounding_box()["height"] < 900
    value_and_red = "cell => [+cell.dataset.order, +getComputedStyle(cell).backgroundColor.match(/[0-9]+/)[0]]"
    cells = page.locator(".breakdown").first.locator("td[style]").evaluate_all(f"cells => cells.map({value_and_red})")
    reds = [red for _, red in sorted(cells)]
    assert len(cells) == 24 * 4 and reds == sorted(reds, reverse=True) and reds[0] - reds[-1] > 80


@pytest.mark.parametrize("screen", [DESK, PHONE], ids=["desk", "phone"])
def test_headings_and_names_stay_in_view_while_scrolling(all_models, visit, screen):
    page = visit(all_models)
    page.set_viewport_size(screen)
    seen_on_top = """async card => {
        const frames = () => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)));
        await frames();
        card.scrollTo(9999, 9999);
        scrollBy(0, card.getBoundingClientRect().top + 200);
        await frames();
        const lastHeading = [...card.querySelectorAll("thead th")].findLast(heading => heading.offsetWidth);
        return [lastHeading, card.querySelector("tbody tr:last-child .name")].map(cell => {
            const box = cell.getBoundingClientRect();
            return cell.contains(document.elementFromPoint(box.right - 4, box.bottom - 4));
        });
    }"""
    for table in page.locator(".ranking, .breakdown, .details").all():
        assert table.evaluate(seen_on_top) == [True, True], table.get_attribute("aria-label")
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]


@pytest.mark.parametrize(("screen", "kind"), [(DESK, "desk"), (PHONE, "phone")], ids=["desk", "phone"])
def test_every_mark_of_the_cost_charts_has_a_label_that_nothing_covers(all_models, visit, screen, kind):
    page = visit(all_models)
    page.set_viewport_size(screen)
    ranked = [name for name, text in texts(page.locator(".ranking")).items() if not text.startswith("ref.")]
    assert page.locator(".cost:visible").count() == 2
    for chart in page.locator(f".{kind}").all():
        labels = chart.locator(".mark text")
        key = [f"{rank} {name}" for rank, name in enumerate(ranked, 1)]
        assert labels.all_text_contents() == ranked or chart.locator(".key span").all_text_contents() == key
        boxes = labels.evaluate_all("labels => labels.map(label => label.getBoundingClientRect().toJSON())")
        assert len(boxes) == 24 and all(0 < box["left"] < box["right"] < screen["width"] for box in boxes)
        for one, other in itertools.combinations(boxes, 2):
            across = min(one["right"], other["right"]) - max(one["left"], other["left"])
            down = min(one["bottom"], other["bottom"]) - max(one["top"], other["top"])
            assert min(across, down) < 2


def test_the_budget_stands_beside_the_score_and_the_marks_are_explained(all_models, visit):
    page = visit(all_models)
    assert "] still falling 2,400 2 min" in texts(page.locator(".ranking"))["tiny"]
    assert "100 to 2,400 steps" in page.locator(".warning").inner_text()
    notes = " ".join(page.locator(".note").all_inner_texts())
    for explained in ("ref. marks", "#1 is", "The real-time factor is", "“still falling” marks", "x86_64 CPU"):
        assert explained in notes


def test_sorting_puts_the_best_first(all_models, visit):
    page = visit(all_models)
    ranking, scores, cost = (page.get_by_role("region", name=name) for name in ("Ranking", "All scores", "Cost"))

    def sorted_by(table, heading):
        table.get_by_role("button", name=heading).click()
        return names(table)

    best_first, causal = list(COSTS.model), list(COSTS.model[COSTS.causal])
    assert sorted_by(ranking, "Causal")[: len(causal)] == causal
    assert sorted_by(scores, "Gap to best")[:2] == best_first[:2]
    assert sorted_by(scores, "Gap to best")[:2] == best_first[::-1][:2]
    assert sorted_by(ranking, "PESQ")[0] == "clean-target"
    assert sorted_by(ranking, "Wrong speaker")[-1] == best_first[-1]
    assert sorted_by(cost, "Latency")[:2] == list(COSTS.sort_values("latency_ms").model[:2])


def test_a_command_is_in_fixed_width_type_and_can_be_copied(all_models, visit):
    page = visit(all_models)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_label("To make the row of").select_option("falcon")
    assert "monospace" in page.locator("pre:visible").evaluate("text => getComputedStyle(text).fontFamily")
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == "realssa bench --model falcon"


def test_ties_failures_leaks_seeds_and_several_groups_are_shown(tmp_path, visit):
    noise = np.random.default_rng(0).normal(0, 1, 24)
    add(tmp_path, "best", AT, **trained())
    add(tmp_path, "level", AT + noise - noise.mean() - 0.1)
    add(tmp_path, "fails", np.where(AT < 3, np.nan, 6), items=failing(AT < 3))
    add(tmp_path, "leaky", 30, record={"seen_clips": 0.8})
    add(tmp_path, "best", {"dnsmos_ovrl": 3}, test="real", **trained())
    for seed in (0, 1):
        add(tmp_path, "twice", {"dnsmos_ovrl": 2 + seed / 10}, test="real", **trained(seed=seed, series="s"))
    page = visit(page_of(tmp_path))
    assert page.locator("h2").all_inner_texts() == ["Training set by test set", "toy, test split", "real, test split"]
    assert "stands alone" in page.locator(".warning").inner_text()
    toy, real = (texts(table) for table in page.locator(".ranking").all())
    assert [text.split()[:2] for text in toy.values()] == [["1", "≈"], ["2", "≈"], ["3", "fails"], ["–", "leaky"]]
    assert toy["fails"].startswith("3 fails -1.00 ") and toy["fails"].endswith(" 3")
    assert list(toy)[-1] == "leaky seen in training"
    assert real["twice"].startswith("2 twice 2.05 ± 0.07")
    assert texts(page.locator(".across"))["best"] == "best toy 11.50 3.00"
    assert names(page.get_by_role("region", name="Each seed")) == ["twice", "twice"]
    assert "counts as each metric's worst value" in page.locator("#set-1 ul.note").first.inner_text()


def test_users_text_stays_text(with_media, visit):
    page = visit(with_media)
    assert names(page.locator(".ranking")) == [HOSTILE, "second"]
    assert page.locator("q").first.text_content().startswith("</q><script>alert(2)")
    assert page.locator("pre").text_content() == HOSTILE
    assert page.locator(".mark title").first.text_content().startswith(HOSTILE)
    assert page.get_by_text("whole clip").count() == 2
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_a_mouth_moves_only_while_its_sound_plays(with_media, visit):
    page = visit(with_media)
    shown = page.locator(".examples > :visible")
    assert shown.locator("code").all_text_contents() == ["=<b>23", "=<b>11", "=<b>00"]
    first = shown.locator(".item").first
    assert first.locator(".track span").all_text_contents() == ["mixture", "estimate", "reference"]
    first.locator(".spectrogram").first.click()
    duration = first.locator("audio").first.evaluate(
        "audio => audio.ended ? audio.duration : new Promise(done => audio.onended = () => done(audio.duration))"
    )
    assert duration == pytest.approx(1)
    first.locator(".mouth img[style*='-96%']").wait_for(state="attached")  # the last of 25 frames
    moves = page.locator(".mouth img").evaluate_all("mouths => mouths.map(mouth => getComputedStyle(mouth).transform)")
    assert moves[1:] == ["none"] * 5 and page.evaluate("document.getAnimations().length") == 0
    page.get_by_label("Model").select_option("second")
    assert shown.locator("code").all_text_contents()[0] == "=<b>00"


def test_media_that_may_not_be_redistributed_stay_out_unless_asked_for(tmp_path, visit):
    add_result(tmp_path, "m", lambda index: index, ToySet(4, redistributable=False, text="a private remark"))
    page = visit(page_of(tmp_path))
    assert page.locator(".item").count() == 3 and page.locator("audio, .item img, q").count() == 0
    assert page.get_by_text("--restricted-media").is_visible()
    assert {path.suffix for path in tmp_path.rglob("*.*")} == {".csv", ".json", ".md", ".html"}
    everything = "".join(path.read_text("utf-8") for path in tmp_path.rglob("*.*"))
    assert not any(secret in everything for secret in SECRETS)
    page = visit(page_of(tmp_path, restricted_media=True))
    assert page.locator("audio").count() == 9 and page.get_by_text("Do not publish").is_visible()
    assert all(secret in page.content() for secret in SECRETS)


def test_a_system_that_always_fails_and_a_single_item_still_get_a_page(tmp_path, visit):
    add_result(tmp_path, "mute", lambda _: None, ToySet(1))
    assert texts(visit(page_of(tmp_path)).locator(".ranking"))["mute"] == "1 mute -50.00 100.0 1"
